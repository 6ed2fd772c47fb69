"""Write to the terminal. Users' text passes through here, so it is made printable."""

import itertools
import json
import math
import sys
import unicodedata
from collections.abc import Sequence

from dualfit.runtime.text import printable

COLUMNS = (
    80  # of every line for a person, whatever the terminal, so that a saved report reads alike
)
GAP = "  "  # between the columns of a table, and before the later lines of a paragraph


def say(*lines: str, error: bool = False) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr if error else sys.stdout, flush=True)


def tell(*paragraphs: str, error: bool = False) -> None:
    """Say them in lines that fit. A paragraph's later lines are indented further than its first."""
    say(*itertools.chain.from_iterable(map(_paragraph_lines, paragraphs)), error=error)


def _paragraph_lines(text: str) -> list[str]:
    text = printable(text)
    if _width(text) <= COLUMNS:
        return [text]
    words = text.lstrip(" ")
    indent = text[: len(text) - len(words)][: COLUMNS // 2]
    first, *later = _wrapped(words, COLUMNS - len(indent + GAP))
    return [indent + first, *(indent + GAP + line for line in later)]


def _wrapped(text: str, width: int) -> list[str]:
    """Break at spaces, and within a word only if no line could hold it.

    `textwrap` counts characters, but a Chinese one takes two columns.
    """
    lines: list[str] = []
    for word in text.split(" "):
        if lines and _width(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
            continue
        lines.append("")
        used = 0
        for letter in word:
            used += _width(letter)
            if used > width:
                lines.append("")
                used = _width(letter)
            lines[-1] += letter
    return lines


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


def aligned(rows: Sequence[Sequence[str]], indent: str = GAP) -> list[str]:
    """Lay the rows out as a table. If it is too wide, the cells of its widest columns wrap."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    room = COLUMNS - len(indent) - len(GAP) * (len(widths) - 1)
    limit = next(cap for cap in range(COLUMNS, 0, -1) if sum(min(w, cap) for w in widths) <= room)
    widths = [min(width, limit) for width in widths]
    return [
        (indent + GAP.join(map(_padded, line, widths))).rstrip()
        for row in cells
        for line in itertools.zip_longest(*map(_wrapped, row, widths), fillvalue="")
    ]


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - _width(cell))
