"""CSV and its kin: find the separator and the header, then read the cells as text, in batches."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dualfit.tabular.numbers import marks_shown
from dualfit.tabular.table import MISSING, Header, Spelling, Table, as_numpy, name_key, quoted

SEPARATORS = ",;\t|"
HEAD_LINES, HEAD_CHARACTERS, TITLE_ROWS = 1000, 2**20, 30
LONGEST_LINE = 2**25
BLOCK_BYTES, BLOCK_LINES = 2**22, 64

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


class Dialect(NamedTuple):
    """What the user says of a file. None is to be found out."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    has_header: bool = True
    has_quotes: bool = True
    missing: tuple[str, ...] = MISSING
    day_first: bool | None = None
    usual_decimal: str | None = None  # that of the table that the model was fitted on

    def spelling(self) -> Spelling:
        """Before anything has been seen of the cells."""
        spelling = Spelling.after(self.usual_decimal, self.missing)
        return replace(spelling, decimal=self.decimal or spelling.decimal, day_first=self.day_first)

    def rows(self, lines: Iterable[str], separator: str) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=separator, quoting=quoting)


class _Layout(NamedTuple):
    rank: tuple[int, bool, float, int]
    separator: str
    names: list[str]
    lines: int  # up to the end of the header
    rows: list[list[str]]  # the first ones below it


def _is_filler(cells: list[str]) -> bool:
    """A row that holds no data, whatever its width."""
    return not "".join(cells).strip() or (len(cells) == 1 and cells[0].startswith("#"))


def _layout(lines: list[str], separator: str, wanted: set[str], dialect: Dialect) -> _Layout:
    """The header is the row with most of the `wanted` names, or else the first that is full."""
    reader, has_header = dialect.rows(lines, separator), dialect.has_header
    ends, rows = zip(*[(reader.line_num, row) for row in reader], strict=True)
    widths = Counter(len(row) for row in rows if not _is_filler(row))
    width = max(widths, key=lambda size: (widths[size], size), default=1)

    def merit(k: int) -> tuple[int, bool, int]:
        cells = [name_key(cell.strip(' "')) for cell in rows[k]]
        is_full = 2 * sum(map(bool, cells)) > width and not _is_filler(rows[k])
        return len(wanted.intersection(cells)) * has_header, is_full, -k

    top = max(range(min(len(rows), TITLE_ROWS)), key=merit)
    names = [name.strip().strip('"') for name in rows[top]]
    if not has_header:
        names, top = [""] * len(names), top - 1
    below = [row for row in rows[top + 1 :] if not _is_filler(row)]
    if below and all(len(row) == len(names) + 1 and not row[-1].strip() for row in below):
        names.append("")  # every row but the header ends with a separator
    regular = sum(len(row) == len(names) for row in below) / len(below) if below else 1.0
    rank = (merit(max(top, 0))[0], len(names) > 1, regular, len(names))
    return _Layout(rank, separator, names, ends[top] if top >= 0 else 0, below)


def _are_data(names: list[str]) -> bool:
    """pandas may have named its columns 0, 1, 2 and so on."""
    given = list(filter(None, names))
    counts_up = len(given) > 1 and given == list(map(str, range(len(given))))
    return bool(given) and not counts_up and all(re.fullmatch(r"[-+\d.,eE]*\d", n) for n in given)


def _spelling(layout: _Layout, dialect: Dialect) -> Spelling:
    """One decimal mark for the file, if its number columns agree on one."""
    separator = layout.separator if len(layout.names) > 1 else ""
    marks = set().union(*map(marks_shown, itertools.zip_longest(*layout.rows, fillvalue="")))
    doubts_points = separator == ";" or "," in marks or dialect.usual_decimal == ","
    if "." in marks or (separator == "," and not doubts_points):
        decimal: str | None = "."
    elif "," in marks:  # between commas, a point that is not quoted is likely to be a decimal one
        decimal = None if separator == "," and "?" in marks else ","
    else:
        decimal = "," if separator == ";" and dialect.usual_decimal == "," else None
    return Spelling(dialect.decimal or decimal, dialect.missing, dialect.day_first, doubts_points)


class DelimitedFile:
    def __init__(self, plain: Path, name: str, dialect: Dialect, wanted: Collection[str]) -> None:
        """`wanted` are names that the header is expected to have."""
        self._path, self._name, self._dialect = plain, name, dialect
        lines = self._first_lines()
        if not "".join(lines).strip():
            raise ValueError(f"{name}: the file is empty.")
        keys = set(map(name_key, wanted))
        layouts = (_layout(lines, s, keys, dialect) for s in dialect.separator or SEPARATORS)
        self._layout = layout = max(layouts, key=lambda found: found.rank)
        self._block_bytes = max(
            BLOCK_BYTES, min(BLOCK_LINES * max(map(len, lines)), 4 * LONGEST_LINE)
        )
        if dialect.has_header and not layout.rank[0] and _are_data(layout.names):
            raise ValueError(f"{name}: its first row holds numbers, not names. Pass --no-header.")
        self.header = Header(name, layout.names, _spelling(layout, dialect), self._locate)
        if not dialect.has_header:
            self.header.unnamed.clear()

    def _text(self, errors: str = "strict") -> io.TextIOWrapper:
        encoding = "utf-8-sig" if self._dialect.encoding == "utf-8" else self._dialect.encoding
        return self._path.open(encoding=encoding, errors=errors, newline="")

    def _first_lines(self) -> list[str]:
        lines, size = [], 0
        with self._text() as text:
            try:
                while line := text.readline(LONGEST_LINE):
                    if len(line) == LONGEST_LINE:
                        raise ValueError(
                            f"{self._name}: a line is past the limit of {LONGEST_LINE:,} letters."
                        )
                    lines.append(line)
                    size += len(line)
                    if len(lines) == HEAD_LINES or (len(lines) > 5 and size > HEAD_CHARACTERS):
                        break
            except UnicodeError:
                raise self._encoding_error() from None
        return lines

    def _encoding_error(self) -> ValueError:
        with self._text("replace") as text:
            line = next((k for k, line in enumerate(text, 1) if "\ufffd" in line), 1)
        return ValueError(
            f"{self._name}, line {line}: the text is not {self._dialect.encoding.upper()}. "
            "Save it as UTF-8, or pass --encoding, such as cp1252, gb18030 or utf-16."
        )

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row below the header, with its line. This is slow, and serves only messages."""
        with self._text("replace") as text:
            line = self._layout.lines
            reader = self._dialect.rows(itertools.islice(text, line, None), self._layout.separator)
            try:
                for row in reader:
                    yield line + 1, row
                    line = self._layout.lines + reader.line_num
            except csv.Error:
                raise self._unclosed(f"line {line + 1}") from None

    def _locate(self, row: int) -> str:
        width = len(self.header.names)
        lines = (
            line for line, cells in self._records() if len(cells or [""] * (width == 1)) == width
        )
        line = next(itertools.islice(lines, row, None), None)
        return f"row {row + 1}" if line is None else f"line {line}"

    def _unclosed(self, place: str) -> ValueError:
        return ValueError(
            f"{self._name}, {place}: a quotation mark opens a cell and is not closed. If such "
            "marks are ordinary text in this file, pass --no-quotes."
        )

    def _damage(self, error: Exception) -> ValueError:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            return self._encoding_error()
        width = len(self.header.names)
        for line, cells in self._records():
            if len(cells) != width and not _is_filler(cells):
                if any("\n" in cell for cell in cells):
                    return self._unclosed(f"line {line}")
                start = quoted(self._layout.separator.join(cells))
                return ValueError(
                    f"{self._name}, line {line}: the header has {width} cells, but this row has "
                    f"{len(cells)}: {start}."
                )
        return ValueError(f"{self._name}: it cannot be read as a table: {error}.")

    def _reader(self) -> Any:
        layout, names = self._layout, list(map(str, range(len(self.header.names))))

        def judge(row: Any) -> str:
            return "skip" if _is_filler(row.text.split(layout.separator)) else "error"

        return arrow_csv.open_csv(
            pa.OSFile(bytes(self._path)),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=self._block_bytes,
                skip_rows=layout.lines,
                column_names=names,
                encoding=self._dialect.encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=layout.separator,
                quote_char=self._dialect.has_quotes and '"',
                newlines_in_values=True,
                ignore_empty_lines=len(names) > 1,
                invalid_row_handler=judge,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=len(names) > 1,
            ),
        )

    def batches(self) -> Generator[Table, None, int]:
        """Returns the number of rows that were blank, or repeated the header."""
        first = blank_rows = 0
        if not self._layout.rows and all(_is_filler(cells) for _, cells in self._records()):
            return 0
        try:
            with self._reader() as reader:
                for batch in reader:
                    table = Table(self.header, batch.columns, first + np.arange(len(batch)))
                    self._check_quotes(table)
                    first, table = (
                        first + len(batch),
                        table.filter(~(_blank(table) | _repeats_header(table))),
                    )
                    blank_rows += len(batch) - len(table.rows)
                    if len(table.rows):
                        yield table
        except (pa.ArrowInvalid, UnicodeError) as error:
            raise self._damage(error) from None
        return blank_rows

    def _check_quotes(self, table: Table) -> None:
        """An open quote may swallow whole rows, and still leave the right number of cells."""
        separator, width = self._layout.separator, len(table.columns)
        for cells in table.columns if width > 1 else ():
            if (np.frombuffer(cells.buffers()[2] or b"", np.uint8) == ord("\n")).any():
                has_break = as_numpy(pc.match_substring(cells, "\n").fill_null(False))
                for row in has_break.nonzero()[0].tolist():
                    if _holds_rows(cells[row].as_py(), separator, width):
                        raise self._unclosed(self._locate(int(table.rows[row])))


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Whether the cell runs to the end of the file, or its lines would make rows of this width."""
    first, *middle, last = (line.count(separator) for line in cell.split("\n"))
    if cell.endswith("\n"):
        return bool(middle) and all(count == width - 1 for count in middle)
    is_regular = first + last == width - 1 and all(count == width - 1 for count in middle)
    # Text with commas of its own has a space after them, which a machine's rows seldom have.
    return is_regular and (bool(middle) or (width > 2 and f"{separator} " not in cell))


def _blank(table: Table) -> Any:
    """Rows of empty cells. In a single column, an empty cell in quotes is a missing value."""
    if len(table.columns) == 1:
        return as_numpy(table.columns[0].is_null())
    return _rows_of(table, [""] * len(table.columns))


def _repeats_header(table: Table) -> Any:
    """As where files have been joined. A single name might just as well be a value."""
    header = table.header
    names = ["" if name in header.unnamed else name for name in header.names]
    return _rows_of(table, names) & (len(names) > 1)


def _rows_of(table: Table, texts: list[str]) -> Any:
    is_equal = np.ones(len(table.rows), bool)
    for cells, text in zip(table.columns, texts, strict=True):
        if not is_equal.any():
            break
        is_equal &= as_numpy(pc.equal(pc.utf8_trim(cells, " \t\ufeff"), text).fill_null(not text))
    return is_equal
