"""The options of every command that reads a table."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from dualfit.files.delimited import Dialect

Json = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
Separator = Annotated[
    str | None,
    typer.Option(metavar="CHAR", help="Between cells. By default, a comma, semicolon, tab or bar."),
]
Decimal = Annotated[
    str | None,
    typer.Option(metavar=".|,", help="The decimal mark, if the file leaves it in doubt."),
]
Encoding = Annotated[
    str, typer.Option(metavar="NAME", help="Of the text, such as cp1252 or gb18030.")
]
NoHeader = Annotated[
    bool,
    typer.Option(
        "--no-header", help="There is no header: the columns are column1, column2 and so on."
    ),
]
Missing = Annotated[
    list[str] | None, typer.Option(metavar="TEXT", help="One more marker of a missing value.")
]
DayFirst = Annotated[
    bool | None,
    typer.Option(
        "--day-first/--month-first", show_default=False, help="How to read a date like 01/02/2024."
    ),
]


def dialect(
    separator: str | None,
    decimal: str | None,
    encoding: str,
    no_header: bool,
    missing: list[str] | None,
    day_first: bool | None,
) -> "Dialect":
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and not (
        len(separator) == 1 and separator.isascii() and separator not in '"\r\n\0'
    ):
        raise ValueError(f"--separator must be one ASCII character, or tab. Got {separator!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be a point or a comma. Got {decimal!r}.")
    from dualfit.files.delimited import Dialect

    markers = tuple(dict.fromkeys(marker.strip() for marker in missing or ()))
    return Dialect(separator, decimal, encoding, not no_header, markers, day_first)
