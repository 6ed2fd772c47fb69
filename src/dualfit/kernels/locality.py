"""Skip the tiles of a kernel that falls with distance, wherever a bound allows it.

The distance between the boxes of two cells bounds every value between them from above. Cells are
*far* if that bound is below the rounding of a value of 1. Features that are constant within most
cells are put last. Two near cells that agree in all of those are *alike*, and need only the others.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.data.layout import fastest_layout, with_layout
from dualfit.data.rows import Rows
from dualfit.kernels.cells import Cells
from dualfit.kernels.functions import SQUARED_DIFFERENCE, Form, Kernel
from dualfit.kernels.tiles import (
    COLUMN_CHUNK,
    PROFILE_WORK,
    TILE_COLUMNS,
    Points,
    Scratch,
    Sink,
    add_sums,
    clear_sums,
    drain_tile,
    entry_work,
    fill_tile,
    pack,
)
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix, read_only
from dualfit.runtime.jit import inlined, integer, jit, leaf
from dualfit.runtime.lanes import store, width
from dualfit.runtime.threads import split

FAR, NEAR, ALIKE = range(3)
ALL_FEATURES = -1  # the pattern with every bit set

FEWEST_ROWS = 4096  # fewer take too little time to be worth a tree
MOST_FEATURES = 256  # boxes of more are rarely far apart, and sparse rows are made dense here
SAMPLED_ROWS = 64
MOST_NEAR = 0.5  # of a sample's values, for a tree to be worth a try
MOST_WORK = 0.7  # of the usual. Tiles that are cut short, and the tree itself, cost the rest.
MOSTLY_CONSTANT = 0.9  # of the cells
COPY_BYTES = 20  # for each value: dense, in order, and in float32
COPIED_VALUES = 2**16  # at a time, so that they stay in the cache


def negligible(dtype: np.dtype | type) -> float:
    """Return the largest kernel value that may be skipped, at this precision."""
    return float(np.finfo(dtype).eps) / 4


class Layout(NamedTuple):
    """Rows in cells. The first `n_varying` of the `features` vary within cells."""

    X: Array  # cell by cell, so that neighbours share pages, and with the features in that order
    places: Array  # of each row in X
    features: Array
    n_varying: int
    cells: Cells

    @classmethod
    def of(cls, X: Array, like: "Layout | None" = None) -> "Layout":
        """Lay out X, with its features ordered `like` those of another layout, if one is given."""
        cells = Cells.of(Rows.of(X))
        if like is None:
            is_constant = (cells.low == cells.high).mean(axis=0) >= MOSTLY_CONSTANT
            features = np.argsort(is_constant, kind="stable")
            n_varying = int(np.count_nonzero(~is_constant))
        else:
            features = like.features
            n_varying = like.n_varying
        cells = cells.arranged(features, n_varying)
        order = np.argsort(cells.of_row, kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        arranged = np.empty(X.shape)
        for part in split(len(X), X.size // COPIED_VALUES):
            arranged[part] = X.take(order[part], 0).take(features, 1)
        return cls(arranged, places, features, n_varying, cells)

    def points(self) -> Points:
        """Return the rows under their own numbers. Only their starts say where each one is."""
        rows = Rows.of(self.X)
        starts = np.append(self.places * rows.n_features, self.X.size)
        return Points(rows._replace(starts=read_only(starts)), np.zeros(len(self.X), self.X.dtype))

    @property
    def entry_work(self) -> float:
        """Return the work of a value between cells that are alike."""
        return _difference_work(self.n_varying)

    def relations(self, other: "Layout", form: Form, dtype: np.dtype | type) -> Array:
        """Return FAR, NEAR or ALIKE for each of these cells, with each of the `other`'s."""
        table = np.empty((len(self.cells.low), len(other.cells.low)), np.uint8)
        reach = np.log2(negligible(dtype)) / form.scale
        corners = np.ascontiguousarray([other.cells.low.T, other.cells.high.T])
        is_squared = form.pairing == SQUARED_DIFFERENCE
        work = np.empty((4, table.shape[1]))
        _relate(self.cells, corners, self.n_varying, is_squared, reach, work, table)
        return table

    def runs(self) -> "Runs":
        """Return all the rows, cell by cell."""
        return Runs.of(np.argsort(self.cells.of_row, kind="stable"), self.cells)

    def mean_work(self, relations: Array) -> float:
        """Return the mean work of a value among these rows, the skipped ones included."""
        shares = np.bincount(self.cells.of_row) / len(self.X)
        near, alike = (
            np.einsum("i,ij,j", shares, relations == kind, shares) for kind in (NEAR, ALIKE)
        )
        return float(near * _difference_work(self.X.shape[1]) + alike * self.entry_work)


def _difference_work(n_features: int) -> float:
    return PROFILE_WORK + 2 * n_features


def local_layout(kernel: Kernel, X: Matrix, dtype: type) -> Layout | None:
    """Lay out X, if that saves enough of the work of its kernel matrix at this precision."""
    n, d = X.shape
    if not kernel.falls_with_distance or n < FEWEST_ROWS or d > MOST_FEATURES:
        return None
    form = kernel.difference_form()
    sample = with_layout(X[:: n // SAMPLED_ROWS], False)
    usual_work = entry_work(kernel.form(0.0), Rows.of(fastest_layout(sample)))
    differences = abs(sample[:, None] - sample)
    distances = (differences**2 if form.pairing == SQUARED_DIFFERENCE else differences).sum(axis=2)
    near_share = np.mean(form.scale * distances >= np.log2(negligible(dtype)))
    if near_share > MOST_NEAR or near_share * _difference_work(d) > usual_work:
        return None  # boxes can only skip fewer
    if not memory.fits(COPY_BYTES * n * d):
        return None
    layout = Layout.of(with_layout(X, False))
    work = layout.mean_work(layout.relations(layout, form, dtype))
    return layout if work <= MOST_WORK * usual_work else None


@leaf
def _compare(
    cells: Cells, a: int, corners: Array, features: tuple[int, int], is_squared: bool, out: Array
) -> None:
    """Find the distances from cell a to the other cells, and whether their boxes are one point."""
    distances = out[0]
    differences = out[1]  # zero only if both boxes are the same point
    for b in range(len(distances)):
        distances[b] = differences[b] = 0.0
    for k in range(*features):
        other_low = corners[0, k]
        other_high = corners[1, k]
        low = cells.low[a, k]
        high = cells.high[a, k]
        for b in range(len(distances)):
            above = other_low[b] - high
            below = low - other_high[b]
            gap = above if above > below else below
            gap = gap if gap > 0 else 0.0
            distances[b] += gap * gap if is_squared else gap
            differences[b] += abs(above) + abs(below)


@jit
def _relate(
    cells: Cells,
    corners: Array,
    n_varying: int,
    is_squared: bool,
    reach: float,
    work: Array,
    table: Array,
) -> None:
    """Fill the table. `corners` holds the other cells' boxes, with a line for each feature."""
    varying = work[:2]
    constant = work[2:]
    n_features = corners.shape[1]
    for a in range(len(table)):
        is_like_the_last = a > 0
        for k in range(n_varying, n_features):
            is_like_the_last &= cells.low[a, k] == cells.low[a - 1, k]
            is_like_the_last &= cells.high[a, k] == cells.high[a - 1, k]
        if not is_like_the_last:
            _compare(cells, a, corners, (n_varying, n_features), is_squared, constant)
        _compare(cells, a, corners, (integer(0), n_varying), is_squared, varying)
        for b in range(table.shape[1]):
            closeness = ALIKE if constant[1, b] == 0 else NEAR
            table[a, b] = FAR if varying[0, b] + constant[0, b] > reach else closeness


class Runs(NamedTuple):
    """Some rows, of which `members[starts[r]:starts[r + 1]]` lie in the cell `cells[r]`."""

    members: Array
    starts: Array
    cells: Array

    @classmethod
    def of(cls, index: Array, cells: Cells) -> "Runs":
        own = cells.of_row[index]
        is_first = np.ones(len(own) + 1, bool)
        np.not_equal(own[1:], own[:-1], out=is_first[1:-1])
        starts = is_first.nonzero()[0]
        return cls(read_only(index), starts, own[starts[:-1]])


@inlined
def _run_at(runs: Runs, position: int, run: int) -> int:
    """Return the run that holds this position, searching from an earlier `run`."""
    while runs.starts[run + 1] <= position:
        run += 1
    return run


@inlined
def _narrowed(points: Points, n_features: int) -> Points:
    rows = points.rows
    return Points(Rows(rows.values, rows.features, rows.starts, n_features, False), points.offsets)


@inlined
def _pattern(relations: Array, row_cells: Array, column_cell: int, may_narrow: bool) -> int:
    """Return a bit for each of a panel's cells that is near this cell, or else ALL_FEATURES."""
    bits = 0
    for place in range(len(row_cells)):
        relation = relations[row_cells[place], column_cell]
        if relation != FAR:
            bits |= 1 << place if relation == ALIKE and may_narrow else ALL_FEATURES
    return bits


@inlined
def _mask_far_lanes(panel: Array, pattern: int, starts: Array, row: int) -> None:
    """Give far rows an offset of −∞, since the features that show their distance are left out."""
    for place in range(len(starts) - 1):
        offset = 0.0 if pattern >> place & 1 else -math.inf
        for lane in range(max(starts[place] - row, 0), min(starts[place + 1] - row, width(panel))):
            panel[-1, lane] = offset


@jit
def sweep_near(
    form: Form,
    column_points: Points,
    columns: Runs,
    row_points: Points,
    rows: Runs,
    start: int,
    stop: int,
    sink: Sink,
    scratch: Scratch,
    relations: Array,
    n_varying: int,
) -> None:
    """Do as `sweep` does for dense rows, but pass over the tiles of cells that are far apart."""
    lanes = width(scratch.tile)
    panel = scratch.panels[0]
    n_columns = len(columns.members)
    may_narrow = n_varying < row_points.rows.n_features
    first_row_run = _run_at(rows, start, integer(0))
    first_run = integer(0)
    for chunk in range(0, n_columns, COLUMN_CHUNK):
        chunk_stop = min(chunk + COLUMN_CHUNK, n_columns)
        first_run = _run_at(columns, chunk, first_run)
        column_cells = columns.cells[: _run_at(columns, chunk_stop - 1, first_run) + 1]
        row_run = first_row_run
        for row in range(start, stop, lanes):
            index = rows.members[row : min(row + lanes, stop)]
            row_run = _run_at(rows, row, row_run)
            row_stop = _run_at(rows, row + len(index) - 1, row_run) + 1
            row_cells = rows.cells[row_run:row_stop]
            packed = -1  # features
            run = first_run
            following = _pattern(relations, row_cells, column_cells[run], may_narrow)
            while run < len(column_cells):
                # The columns from left to right meet the panel in the same way.
                left = max(columns.starts[run], chunk)
                pattern = following
                while following == pattern and (run := run + 1) < len(column_cells):
                    following = _pattern(relations, row_cells, column_cells[run], may_narrow)
                right = min(columns.starts[run], chunk_stop)
                if not pattern:
                    for slot in sink.slots[left:right]:
                        if slot >= 0:
                            store(sink.matrix, slot, row, 0.0)
                    continue
                n_features = row_points.rows.n_features if pattern == ALL_FEATURES else n_varying
                if packed < 0:
                    clear_sums(sink, scratch)
                if packed < n_features:
                    pack(_narrowed(row_points, n_features), index, panel, scratch.line_of)
                    packed = n_features
                _mask_far_lanes(panel, pattern, rows.starts[row_run : row_stop + 1], row)
                points = _narrowed(column_points, n_features)
                for first in range(left, right, TILE_COLUMNS):
                    tiled = columns.members[first : min(first + TILE_COLUMNS, right)]
                    fill_tile(form, points, tiled, panel, integer(0), scratch)
                    drain_tile(sink, first, len(tiled), row, scratch)
            if packed >= 0:
                add_sums(sink, row, len(index), scratch)
