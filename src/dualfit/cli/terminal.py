"""Write to the terminal. Users' text passes through here, so it is made printable."""

import json
import math
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any

from dualfit.runtime.text import printable


def say(*lines: str, error: bool = False) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr if error else sys.stdout, flush=True)


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def say_json(value: Any, *, error: bool = False) -> None:
    say(*json.dumps(_strict(value), indent=2, default=repr).splitlines(), error=error)


def _width(text: str) -> int:
    return sum(
        1 + (unicodedata.east_asian_width(c) in "WF") - bool(unicodedata.combining(c)) for c in text
    )


def aligned(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return [
        indent
        + "  ".join(c + " " * (w - _width(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]
