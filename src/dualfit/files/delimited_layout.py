"""Tell from the first lines of delimited text how its cells are split, and where its header is."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

from dualfit.tabular import date_forms
from dualfit.tabular.numbers import ABSENT, is_amount, is_plain
from dualfit.tabular.table import ROW_NAMES, name_key

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ",;\t|"
TITLE_ROWS = 30
SAMPLE_CELLS = 200

Row = list[str]


class Splitting(NamedTuple):
    """How lines become cells."""

    separator: str
    has_quotes: bool
    # Spaces after a separator are padding: a quote may follow them, and many spaces count as one.
    is_padded: bool = False

    def rows(self, lines: Iterable[str]) -> "Reader":
        if self.is_padded and self.separator == " ":
            lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            skipinitialspace=self.is_padded,
        )

    def is_filler(self, cells: Row) -> bool:
        """Whether the row holds no data, whatever its width."""
        if not "".join(cells).strip():
            return True
        return cells[0].startswith("#") and (len(cells) == 1 or self.separator == " ")


class Rank(NamedTuple):
    """How well a layout fits. The earlier fields count for more."""

    wanted_names: int
    has_columns: bool
    regular_share: float  # of the rows, that are as wide as the header
    number_share: float  # of the cells
    width: int


class Layout(NamedTuple):
    rank: Rank
    splitting: Splitting
    names: list[str]
    lines: int  # that come before the data
    titles: list[Row]  # the rows above the header, or above the data if there is no header
    rows: list[Row]  # the first ones of the data


def find_layout(
    lines: list[str],
    wanted: Collection[str],
    separator: str | None,
    has_header: bool,
    has_quotes: bool,
) -> Layout:
    """`wanted` are names that the header is expected to have."""
    keys = set(map(name_key, wanted))
    may_be_padded = has_quotes and any(' "' in line for line in lines)

    def split_by(mark: str, is_padded: bool = False) -> Layout:
        return _layout(lines, Splitting(mark, has_quotes, is_padded), keys, has_header)

    def marked(mark: str) -> Layout:
        layout = split_by(mark)
        cells = (cell for row in [layout.names, *layout.rows] for cell in row)
        has_late_quotes = may_be_padded and any(re.match(' +"', cell) for cell in cells)
        return split_by(mark, is_padded=True) if has_late_quotes else layout

    def spaced() -> Layout:
        """Two spaces enclose an empty cell only if that makes the rows more regular."""
        single = split_by(" ")
        aligned = split_by(" ", is_padded=True)
        has_gaps = single.rank.width != aligned.rank.width
        fits_better = single.rank[:3] > aligned.rank[:3]
        return single if fits_better or (single.rows == aligned.rows and not has_gaps) else aligned

    if separator == " ":
        return spaced()
    best = max(map(marked, separator or SEPARATORS), key=lambda layout: layout.rank)
    is_settled = best.rank.has_columns and best.rank.regular_share == 1
    if separator or (is_settled and best.rank.wanted_names == len(keys)):
        return best
    other = spaced()
    return other if _spaces_fit_better(other, best) else best


def _spaces_fit_better(spaced: Layout, marked: Layout) -> bool:
    """Spaces occur within cells too, so they separate cells only on good evidence."""
    if not spaced.rank.has_columns or (marked.rank.has_columns and spaced.rank.regular_share < 0.5):
        return False
    if spaced.rank.wanted_names != marked.rank.wanted_names:
        return spaced.rank.wanted_names > marked.rank.wanted_names
    if marked.splitting.separator == "\t" and marked.rank.has_columns:  # aligned by runs of tabs
        return spaced.rank.regular_share == 1 > marked.rank.regular_share
    if marked.rank.has_columns or (any(spaced.names) and spaced.rank.wanted_names):
        return False
    # No name can settle it, so the lines must hold several numbers, not one such as "1 200 €".
    lines = [row[0].strip() for row in marked.rows]
    are_single_values = all(is_amount(line) or date_forms.fields(line) for line in lines)
    return spaced.rank.number_share > 0.5 and not are_single_values


def _layout(lines: list[str], splitting: Splitting, wanted: set[str], has_header: bool) -> Layout:
    reader = splitting.rows(lines)
    ends, rows = zip(*[(reader.line_num, row) for row in reader], strict=True)
    widths = Counter(len(row) for row in rows if not splitting.is_filler(row))
    width = max(widths, key=lambda size: (widths[size], size), default=1)
    if has_header:
        top = _header_row(rows[:TITLE_ROWS], width, wanted, splitting)
        start = top + 1
    else:
        top = start = _first_data_row(rows[:TITLE_ROWS], width, splitting)
    below = [row for row in rows[start:] if not splitting.is_filler(row)]
    if has_header:
        starts_quoted = "".join(lines[ends[top] :][:2]).lstrip().startswith('"')
        names = _names(rows[top], below, splitting.separator, starts_quoted)
        known = names
    else:
        names = [""] * width
        known = [f"column{k + 1}" for k in range(width)]
    sample = [cell.strip() for row in below[:5] for cell in row[:SAMPLE_CELLS] if cell.strip()]
    rank = Rank(
        _matches(known, wanted),
        len(names) > 1,
        sum(len(row) == len(names) for row in below) / len(below) if below else 1.0,
        sum(map(is_plain, sample)) / max(len(sample), 1),
        len(names),
    )
    titles = [row for row in rows[:top] if not splitting.is_filler(row)]
    return Layout(rank, splitting, names, ends[start - 1] if start else 0, titles, below)


def _matches(cells: Row, wanted: set[str]) -> int:
    return len(wanted.intersection(name_key(cell.strip(' "')) for cell in cells))


def is_full(cells: Row, width: int) -> bool:
    return 2 * sum(bool(cell.strip(' "-\t')) for cell in cells) > width


def _header_row(rows: tuple[Row, ...], width: int, wanted: set[str], splitting: Splitting) -> int:
    """The row with most of the `wanted` names, or else the first that is full."""

    def merit(k: int) -> tuple[int, bool, bool, int]:
        matches = _matches(rows[k], wanted)
        # A title that is split at its spaces may hold a column's name as one of its words.
        is_as_wide = matches > 0 and len(rows[k]) == width
        return matches, is_as_wide, is_full(rows[k], width) and not splitting.is_filler(rows[k]), -k

    return max(range(len(rows)), key=merit)


def _first_data_row(rows: tuple[Row, ...], width: int, splitting: Splitting) -> int:
    """Only words in a row of another width are a title. Any other row may be data with gaps."""
    start = 0
    for k, row in enumerate(rows):
        if splitting.is_filler(row):
            continue
        if len(row) == width or (splitting.separator != " " and any(map(is_plain, row))):
            break
        if all(map(is_plain, row)):
            break
        start = k + 1
    return start


def _names(header: Row, below: list[Row], separator: str, starts_quoted: bool) -> list[str]:
    """Give the header as many cells as the rows have, if the reason why it differs is plain."""
    names = [name.strip().strip('"') for name in header]
    widths = set(map(len, below))
    if names[:1] == ["#"] and widths == {len(names) - 1}:  # as NumPy's savetxt writes it
        return names[1:]
    if widths == {len(names) + 1}:
        if not any(row[-1].strip() for row in below):
            return [*names, ""]  # every row but the header ends with a separator
        if _have_row_names(below, separator, starts_quoted):
            return [ROW_NAMES, *names]
    return names


def _have_row_names(rows: list[Row], separator: str, starts_quoted: bool) -> bool:
    """R's row names all differ. But a comma or a space within each row adds a cell too."""
    names = [row[0].strip() for row in rows]
    if len(set(names)) < len(names):
        return False
    if starts_quoted:
        return True
    pairs = map(separator.join, itertools.pairwise(rows[0]))
    if separator == " " and any("hour" in date_forms.fields(pair) for pair in pairs):
        return False
    if not all(map(is_plain, names)):
        return True
    if not all(map(str.isdigit, names)):
        return False
    return separator not in ", " or names == sorted(names, key=int)


def are_data(names: Row) -> bool:
    """Whether a row holds only numbers and gaps. pandas may name columns 0, 1, 2 and so on."""
    given = [name.strip() for name in names if name.strip() not in (*ABSENT, ROW_NAMES)]
    counts_up = len(given) > 1 and given == list(map(str, range(len(given))))
    return bool(given) and not counts_up and all(re.fullmatch(r"[-+\d.,eE]*\d", n) for n in given)
