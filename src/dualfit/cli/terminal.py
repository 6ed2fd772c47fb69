"""Write to the terminal. Users' text passes through here, so it is made printable."""

import json
import math
import sys
import unicodedata
from collections.abc import Sequence

from dualfit.runtime.text import printable


def say(*lines: str, error: bool = False) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr if error else sys.stdout, flush=True)


def _json_safe(value: object) -> object:
    """Replace NaN by null and infinity by text, since JSON has neither."""
    if isinstance(value, dict):
        return {key: _json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_safe(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def say_json(value: object, *, error: bool = False) -> None:
    say(*json.dumps(_json_safe(value), indent=2, default=repr).splitlines(), error=error)


def _width(text: str) -> int:
    """Count the terminal's columns that the text takes."""
    wide = sum(1 for letter in text if unicodedata.east_asian_width(letter) in "WF")
    combining = sum(1 for letter in text if unicodedata.combining(letter))
    return len(text) + wide - combining


def aligned(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """Lay the rows out as lines, with each column as wide as its widest cell."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(_padded, row, widths)).rstrip() for row in cells]


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - _width(cell))
