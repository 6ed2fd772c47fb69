"""Tell from the first lines of delimited text how its cells are split, and where its header is."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from dualfit.tabular import date_forms
from dualfit.tabular.numbers import ABSENT, is_amount, is_plain
from dualfit.tabular.table import ROW_NAMES, RowNames, name_key

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ",;\t|"
TITLE_ROWS = 30  # that may stand above the header: more than any usual preamble
SAMPLE_ROWS = 5  # these, and so many cells of each, are enough to tell numbers from words
SAMPLE_CELLS = 200
FEW_ROWS = 5  # so few may all end alike by chance
# A writer that quotes would have doubled the second mark, or put a backslash before it.
_PARTLY_QUOTED = re.compile(r'(^|\t)"[^"\t\\]+" *[^"\s]')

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
        """Tell whether the row holds no data, whatever its width."""
        if not "".join(cells).strip():
            return True
        return cells[0].startswith(("#", "```")) and (len(cells) == 1 or self.separator == " ")


_CELLS = Splitting(",", has_quotes=False)  # for rows that come already split, as a sheet's do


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
    row_names: RowNames


def find_layout(
    lines: list[str],
    wanted: Collection[str],
    separator: str | None,
    has_header: bool,
    has_quotes: bool,
) -> Layout:
    """Choose the best layout. `wanted` are names that the header is expected to have."""
    keys = set(map(name_key, wanted))
    may_be_padded = has_quotes and any(' "' in line for line in lines)

    def split_by(mark: str, is_padded: bool = False) -> Layout:
        are_text = mark == "\t" and _quotes_are_text(lines)
        splitting = Splitting(mark, has_quotes and not are_text, is_padded)
        return _layout(lines, splitting, keys, has_header)

    def marked(mark: str) -> Layout:
        layout = split_by(mark)
        cells = (cell for row in [layout.names, *layout.rows] for cell in row)
        has_late_quotes = may_be_padded and any(re.match(' +"', cell) for cell in cells)
        return split_by(mark, is_padded=True) if has_late_quotes else layout

    def spaced() -> Layout:
        """Split at spaces. Two enclose an empty cell only if that makes the rows more regular."""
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


def _quotes_are_text(lines: list[str]) -> bool:
    """Tell whether cells between tabs are written bare, as one such as `"Hi" she said` proves."""
    if not any(map(_PARTLY_QUOTED.search, lines)):
        return False
    return len({line.count("\t") for line in lines if line.strip()}) == 1


def _spaces_fit_better(spaced: Layout, marked: Layout) -> bool:
    """Tell whether spaces separate the cells. That needs good evidence: cells hold them too."""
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
        top = header_row(rows[:TITLE_ROWS], width, wanted, splitting)
        start = top + 1
    else:
        top = start = _first_data_row(rows[:TITLE_ROWS], width, splitting)
    below = [row for row in rows[start:] if not splitting.is_filler(row)]
    if has_header:
        names = told_apart(_names(rows[top], below), rows[:top])
        first_line = next(filter(None, map(str.strip, lines[ends[top] :])), "")
        row_names = _row_names(below, len(names), splitting.separator, first_line)
        if row_names is not RowNames.NONE:
            names = [ROW_NAMES, *names]
        known = names
    else:
        row_names = RowNames.NONE
        names = [""] * width
        known = [f"column{k + 1}" for k in range(width)]
    sample = [cell.strip() for row in below[:SAMPLE_ROWS] for cell in row[:SAMPLE_CELLS]]
    sample = list(filter(None, sample))
    rank = Rank(
        wanted_names=_matches(known, wanted),
        has_columns=len(names) > 1,
        regular_share=sum(len(row) == len(names) for row in below) / len(below) if below else 1.0,
        number_share=sum(map(is_plain, sample)) / max(len(sample), 1),
        width=len(names),
    )
    titles = [row for row in rows[:top] if not splitting.is_filler(row)]
    lines_above = ends[start - 1] if start else 0
    return Layout(rank, splitting, names, lines_above, titles, below, row_names)


def _matches(cells: Row, wanted: set[str]) -> int:
    return len(wanted.intersection(name_key(cell.strip(' "')) for cell in cells))


def is_full(cells: Row, width: int) -> bool:
    """Tell whether the row has text in more than half of `width` cells."""
    return 2 * sum(bool(cell.strip(' "-\t')) for cell in cells) > width


def header_row(
    rows: Sequence[Row], width: int, wanted: set[str], splitting: Splitting = _CELLS
) -> int:
    """Find the row with most of the `wanted` names, or else the first that is full."""

    def merit(k: int) -> tuple[int, bool, bool, int]:
        matches = _matches(rows[k], wanted)
        # A title that is split at its spaces may hold a column's name as one of its words.
        is_as_wide = matches > 0 and len(rows[k]) == width
        return matches, is_as_wide, is_full(rows[k], width) and not splitting.is_filler(rows[k]), -k

    return max(range(len(rows)), key=merit)


def _first_data_row(rows: tuple[Row, ...], width: int, splitting: Splitting) -> int:
    """Skip the titles: words in a row of another width. Other rows may be data with gaps."""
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


def _names(header: Row, below: list[Row]) -> list[str]:
    """Give the header as many cells as the rows have, if the reason why it differs is plain."""
    names = [name.strip().strip('"') for name in header]
    widths = set(map(len, below))
    if names[:1] == ["#"] and widths == {len(names) - 1}:  # as NumPy's savetxt writes it
        return names[1:]
    if widths == {len(names) + 1} and not any(row[-1].strip() for row in below):
        return [*names, ""]  # every row but the header ends with a separator
    return names


def told_apart(names: Row, titles: Sequence[Row]) -> Row:
    """Add to each repeated name the heading of its group, if the row above has such headings."""
    counts = Counter(filter(None, map(str.strip, names)))
    if not titles or len(titles[-1]) != len(names) or counts.total() == len(counts):
        return names
    written = [heading.strip() for heading in titles[-1]]
    headings: Iterable[str] = itertools.accumulate(written, lambda last, own: own or last)
    longer = [
        f"{name} ({heading})" if counts[name] > 1 and heading else name
        for name, heading in zip(map(str.strip, names), headings, strict=True)
    ]
    given = list(filter(None, longer))
    return longer if len(set(given)) == len(given) else names


def _row_names(rows: list[Row], width: int, separator: str, first_line: str) -> RowNames:
    """Weigh the evidence that rows with one cell too many start with a name.

    R's row names all differ. But a stray cell, or a comma or a space in each row, adds a cell too.
    `width` is that of the header, and `first_line` is the first of the `rows` as it was written.
    """
    if set(map(len, rows)) != {width + 1}:
        return RowNames.NONE
    names = [row[0].strip() for row in rows]
    if len(set(names)) < len(names):
        return RowNames.NONE
    is_quoted = first_line.startswith('"')
    has_bare_number = any(is_plain(cell.strip()) for cell in first_line.split(separator))
    if is_quoted and has_bare_number and all(map(_counts_rows, names)):
        return RowNames.SURE
    has_stray_end = len(rows) > FEW_ROWS and len({row[-1] for row in rows}) == 1
    if has_stray_end or _split_a_cell(rows, separator):
        return RowNames.NONE
    first = 0 if names[0] == "0" else 1
    is_count = names == [str(first + k) for k in range(len(names))]
    are_words = not any(map(is_amount, names))
    return RowNames.LIKELY if is_quoted or is_count or are_words else RowNames.NONE


def _counts_rows(name: str) -> bool:
    """Tell whether the name may be a row's number, unlike a code such as 007."""
    return name.isdigit() and not name.startswith("0")


def _split_a_cell(rows: list[Row], separator: str) -> bool:
    """Tell whether each row has neighbours that may be one cell, as 1,5 or 2024-01-31 10:00."""

    def is_one_cell(text: str) -> bool:
        if separator == " ":
            return "hour" in date_forms.fields(text)
        return separator == "," and is_amount(text.strip())

    return all(
        any(map(is_one_cell, map(separator.join, itertools.pairwise(row[:SAMPLE_CELLS]))))
        for row in rows
    )


def are_data(names: Row) -> bool:
    """Tell whether a row holds only numbers and gaps. pandas may name columns 0, 1, 2 and so on."""
    given = [name.strip() for name in names if name.strip() not in (*ABSENT, ROW_NAMES)]
    counts_up = len(given) > 1 and given == list(map(str, range(len(given))))
    return bool(given) and not counts_up and all(re.fullmatch(r"[-+\d.,eE]*\d", n) for n in given)
