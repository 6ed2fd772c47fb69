"""One sheet of a workbook from Excel or LibreOffice. Calamine reads the cells."""

import itertools
import statistics
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

import python_calamine as calamine

from dualfit.files import typed_rows
from dualfit.files.delimited import Dialect, without_filler
from dualfit.files.delimited_layout import TITLE_ROWS, are_data, header_row, told_apart
from dualfit.runtime import memory
from dualfit.tabular.table import Header, Table, listed, name_key, quoted

CELL_BYTES = 64  # a Python number and its place in a row, beside Calamine's own copy

Rows = list[list[object]]


class Workbook:
    def __init__(self, plain: Path, name: str, dialect: Dialect, wanted: Collection[str]) -> None:
        """Read the sheet that the dialect names, or else the one with the `wanted` columns."""
        keys = set(map(name_key, wanted))
        try:
            with plain.open("rb") as file, calamine.load_workbook(file) as book:
                sheet = _chosen_sheet(book, name, dialect.sheet, keys, _knows_merges(plain))
        except calamine.PasswordError:
            raise ValueError(f"{name}: the workbook has a password. Save it without.") from None
        except calamine.CalamineError as error:
            raise ValueError(f"{name}: it cannot be read as a workbook: {error}.") from None
        if sheet.start is None:
            raise ValueError(f"{name}: the sheet {quoted(sheet.name)} is empty.")
        size = CELL_BYTES * sheet.height * sheet.width
        memory.require(size, f"{name}: reading the sheet", "Save it as CSV.")
        rows = _values(sheet, _knows_merges(plain))
        names = [""] * sheet.width
        start = 0
        if dialect.has_header:
            names, start = _names(rows, keys)
            if keys.isdisjoint(map(name_key, names)) and are_data(names):
                raise ValueError(
                    f"{name}: its first row holds numbers, not names. Pass --no-header."
                )
        self._rows = rows[start:]
        self._first_number = sheet.start[0] + start + 1
        place = f"sheet {quoted(sheet.name)}, row "
        spelling = typed_rows.spelling(self._rows, dialect)
        self.header = Header(name, names, spelling, lambda row: f"{place}{row}")
        if not dialect.has_header:
            self.header.unnamed.clear()
        self.blank_rows = 0

    def batches(self) -> Iterator[Table]:
        self.blank_rows = 0
        for whole in typed_rows.batches(self.header, enumerate(self._rows, self._first_number)):
            table = without_filler(whole)
            self.blank_rows += len(whole.rows) - len(table.rows)
            if len(table.rows):
                yield table


def _knows_merges(plain: Path) -> bool:
    """Tell whether Calamine can list the merged cells. It cannot in OpenDocument's format."""
    if not zipfile.is_zipfile(plain):
        return True
    with zipfile.ZipFile(plain) as archive:
        return "mimetype" not in archive.namelist()


def _chosen_sheet(
    book: calamine.CalamineWorkbook, name: str, choice: str | None, keys: set[str], merges: bool
) -> calamine.CalamineSheet:
    listing = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
    if choice is not None:
        title = _title([sheet.name for sheet in listing], name, choice)
        return book.get_sheet_by_name(title, load_merged_cells=merges)
    best = None
    most = -1
    titles: list[str] = []
    for entry in listing:
        if entry.visible != calamine.SheetVisibleEnum.Visible:
            continue
        sheet = book.get_sheet_by_name(entry.name, load_merged_cells=merges)
        if sheet.height < 2:
            continue
        names, _ = _names(_values(sheet, merges, TITLE_ROWS), keys)
        matches = len(keys.intersection(map(name_key, names)))
        if matches > most:
            best = sheet
            most = matches
            titles = []
        if matches == most:
            titles.append(entry.name)
    if best is None:
        raise ValueError(f"{name}: no visible sheet of the workbook holds a table.")
    if len(titles) > 1:
        how_many = "none" if keys and not most else "more than one"
        columns = "the columns that are needed" if keys else "a table"
        raise ValueError(
            f"{name}: {how_many} of the sheets {listed(titles)} has {columns}. "
            "Choose one with --sheet."
        )
    return best


def _title(titles: list[str], name: str, choice: str) -> str:
    """Find the sheet of this name, or else at this position."""
    if choice in titles:
        return choice
    alike = [title for title in titles if name_key(title) == name_key(choice)]
    if len(alike) == 1:
        return alike[0]
    if choice.isdecimal() and 1 <= int(choice) <= len(titles):
        return titles[int(choice) - 1]
    raise ValueError(f"{name}: there is no sheet {quoted(choice)}. It has {listed(titles)}.")


def _values(sheet: calamine.CalamineSheet, merges: bool, count: int | None = None) -> Rows:
    """Return the first rows. A cell that is merged over several rows belongs to each of them."""
    cells = sheet.to_python(nrows=count, preserve_errors=True, empty_as_none=True)
    rows: Rows = [[c.value if type(c) is calamine.CellError else c for c in row] for row in cells]
    top, left = sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges if merges else ():
        if first >= top and 0 <= column - left < sheet.width:
            for above, below in itertools.pairwise(rows[first - top : last - top + 1]):
                below[column - left] = above[column - left]
    return rows


def _names(rows: Rows, keys: set[str]) -> tuple[list[str], int]:
    """Return the header's cells, and the position of the row below it."""
    texts = [[typed_rows.as_text(value) or "" for value in row] for row in rows[:TITLE_ROWS]]
    # A title or a note may lie to the side of the table, so the table's width is the usual one.
    widths = [len(list(filter(None, row))) for row in texts if any(row)]
    width = statistics.median_high(widths or [0])
    top = header_row(texts, width, keys)
    return told_apart(texts[top], texts[:top]), top + 1
