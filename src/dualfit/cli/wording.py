"""Phrases and lists that all the parts of a report share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from dualfit.runtime.text import plural

SHOWN_ITEMS = 40  # of one list: about a screenful

Item = TypeVar("Item")


def count(number: int, noun: str) -> str:
    return f"{number:,} {plural(noun, number)}"


def shortened(
    items: Sequence[Item],
    noun: str,
    as_lines: Callable[[Sequence[Item]], list[str]],
    most: int = SHOWN_ITEMS,
) -> list[str]:
    more = len(items) - most
    if more <= 1:
        return as_lines(items)
    return [*as_lines(items[:most]), f"  … and {more:,} more {noun}; --json lists all."]


def settings(values: dict[str, object]) -> str:
    return ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, value in values.items()
    )
