"""The options of every command that reads a table."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from dualfit.files.delimited import Dialect
    from dualfit.tabular.schema import Schema

Json = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
Separator = Annotated[
    str | None,
    typer.Option(
        metavar="CHAR", help="Between cells. By default, a comma, semicolon, tab, bar or spaces."
    ),
]
Decimal = Annotated[
    str | None,
    typer.Option(metavar=".|,", help="The decimal mark, if the file leaves it in doubt."),
]
Encoding = Annotated[
    str, typer.Option(metavar="NAME", help="Of the text, such as cp1252 or gb18030.")
]
Sheet = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of a workbook: its name, or 1 for the first.")
]
NoHeader = Annotated[
    bool,
    typer.Option(
        "--no-header", help="There is no header: the columns are column1, column2 and so on."
    ),
]
NoQuotes = Annotated[bool, typer.Option("--no-quotes", help="Quotation marks are ordinary text.")]
Missing = Annotated[
    list[str] | None, typer.Option(metavar="TEXT", help="One more marker of a missing value.")
]
KeepTotals = Annotated[
    bool, typer.Option("--keep-totals", help="Rows that look like totals are observations.")
]
DayFirst = Annotated[
    bool | None,
    typer.Option(
        "--day-first/--month-first", show_default=False, help="How to read a date like 01/02/2024."
    ),
]


def dialect(context: typer.Context, usual: "Schema | None" = None) -> "Dialect":
    """Build the dialect from the options above. `usual` is the schema of the table's model."""
    given = context.params
    separator = "\t" if given["separator"] in ("tab", "\\t") else given["separator"]
    if separator is not None and not re.fullmatch(r"[\t !#-~]", separator):
        raise ValueError(f"--separator must be one ASCII character, or tab. Got {separator!r}.")
    if given["decimal"] not in (None, ".", ","):
        raise ValueError(f"--decimal must be a point or a comma. Got {given['decimal']!r}.")
    from dualfit.files.delimited import Dialect
    from dualfit.tabular.table import MISSING

    markers = [*(usual.markers if usual else MISSING), *map(str.strip, given["missing"] or ())]
    not_missing = given.get("not_missing") or ()
    return Dialect(
        separator=separator,
        decimal=given["decimal"],
        encoding=given["encoding"],
        has_header=not given["no_header"],
        has_quotes=not given["no_quotes"],
        missing=tuple(dict.fromkeys(marker for marker in markers if marker not in not_missing)),
        day_first=given["day_first"],
        usual_decimal=usual.decimal if usual else None,
        sheet=given["sheet"],
    )
