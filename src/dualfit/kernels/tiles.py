"""Kernel values, one cache-sized tile at a time.

To evaluate K[columns, rows], a vector's worth of `rows` is transposed into a *panel*, one vector
for each feature. Each of the `columns` then meets the whole panel at once: a multiply-add for each
of its stored features, whether it is dense or sparse. The tile is used while still in the cache.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualfit.data.layout import with_layout
from dualfit.data.rows import Rows, span
from dualfit.kernels.functions import (
    EXP2,
    LOG2_E,
    PRODUCT,
    SQUARED_DIFFERENCE,
    TANH,
    Form,
)
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.jit import inlined, jit
from dualfit.runtime.lanes import (
    aligned,
    exp2,
    full,
    lane_count,
    load,
    load_two,
    maximum,
    store,
    total,
    width,
)
from dualfit.runtime.threads import split

TILE_COLUMNS = 48  # a tile and a narrow panel share the first-level cache
COLUMN_CHUNK = 960  # these columns stay in the second-level cache while the panels go by
SATURATED = 40.0  # its tanh is 1 to the last bit
_ONE: int = np.uint64(1)  # type: ignore[assignment]  # as `span` gives


class Points(NamedTuple):
    """Rows of data, with the kernel's offset for each."""

    rows: Rows
    offsets: Array


class Scratch(NamedTuple):
    """One thread's working memory."""

    panels: Array  # each a line for each feature, then a line of offsets
    packed: Array  # which panels still hold their rows; empty if there is one panel for all
    line_of: Array  # sparse rows: each feature's line of the panel. Line 0 is zero.
    spread: Array  # sparse rows: one column, laid out as the panel is
    tile: Array
    sums: Array

    @classmethod
    def fitting(cls, rows: Rows, outputs: int = 1, keep: int = 0) -> "Scratch":
        """Make room for any of `rows`. If they are dense, the first `keep` can stay packed."""
        dtype = rows.values.dtype
        lanes = lane_count(dtype)
        lines = rows.n_features + 1
        mapped = 0
        if rows.is_sparse:
            most_stored = int(np.sort(np.diff(rows.starts))[-lanes:].sum())
            lines = min(rows.n_features, most_stored) + 2
            mapped = rows.n_features
            keep = 0
        kept = -(-keep // lanes)
        memory = aligned(TILE_COLUMNS + outputs + lines * max(kept, 1), lanes, dtype)
        panels = memory[TILE_COLUMNS + outputs :].reshape(-1, lines, lanes)
        panels[0, 0] = 0
        return cls(
            panels,
            np.zeros(kept, bool),
            np.zeros(mapped, np.uint32),
            np.zeros(lines if mapped else 0, dtype),
            memory[:TILE_COLUMNS],
            memory[TILE_COLUMNS : TILE_COLUMNS + outputs],
        )


@inlined
def pack(points: Points, index: Array, panel: Array, line_of: Array) -> int:
    """Transpose the rows `index` into the panel, and return how many sparse lines it has."""
    rows = points.rows
    lines = 1
    for lane in range(width(panel)):
        i = index[lane if lane < len(index) else 0]  # spare lanes repeat a row
        start, stop = span(rows, i)
        panel[-1, lane] = points.offsets[i]
        if not rows.is_sparse:
            for k in range(np.uint64(rows.n_features)):
                panel[k, lane] = rows.values[start + k]
        elif lane < len(index):
            for p in range(start, stop):
                if line_of[rows.features[p]] == 0:
                    line_of[rows.features[p]] = lines
                    store(panel, lines, 0, 0.0)
                    lines += 1
                panel[line_of[rows.features[p]], lane] = rows.values[p]
    return lines


@inlined
def _forget_lines(rows: Rows, index: Array, line_of: Array) -> None:
    for i in index:
        start, stop = span(rows, i)
        for p in range(start, stop):
            line_of[rows.features[p]] = 0


@inlined
def _pair(pairing: int, x: Any, z: Any) -> Any:
    if pairing == PRODUCT:
        return x * z
    difference = z - x
    return difference * difference if pairing == SQUARED_DIFFERENCE else abs(difference)


@inlined
def _column(columns: Array, j: int) -> int:
    """Return column j, or the last one beyond the end. Being unsigned spares tests of its sign."""
    last = len(columns) - 1
    return np.uint64(columns[np.uint64(j if j < last else last)])  # type: ignore[return-value]


@inlined
def _dense_arguments(form: Form, points: Points, columns: Array, panel: Array, tile: Array) -> None:
    """Sum over the features for four columns at a time, so that each load serves all four."""
    rows = points.rows
    x = rows.values
    pairing = form.pairing
    scale = full(tile, form.scale)
    offsets = load(panel, len(panel) - 1, 0)
    for j in range(0, len(columns), 4):
        four = (
            _column(columns, j),
            _column(columns, j + 1),
            _column(columns, j + 2),
            _column(columns, j + 3),
        )
        a = np.uint64(rows.starts[four[0]])
        b = np.uint64(rows.starts[four[1]])
        c = np.uint64(rows.starts[four[2]])
        d = np.uint64(rows.starts[four[3]])
        sum_a = sum_b = sum_c = sum_d = full(tile, 0.0)
        if pairing == PRODUCT:
            for k in range(np.uint64(rows.n_features)):
                z = load(panel, k, 0)
                sum_a = sum_a + x[a + k] * z
                sum_b = sum_b + x[b + k] * z
                sum_c = sum_c + x[c + k] * z
                sum_d = sum_d + x[d + k] * z
        else:
            for k in range(np.uint64(rows.n_features)):
                z = load(panel, k, 0)
                sum_a = sum_a + _pair(pairing, x[a + k], z)
                sum_b = sum_b + _pair(pairing, x[b + k], z)
                sum_c = sum_c + _pair(pairing, x[c + k], z)
                sum_d = sum_d + _pair(pairing, x[d + k], z)
        store(tile, j, 0, scale * sum_a + (offsets + points.offsets[four[0]]))
        store(tile, j + 1, 0, scale * sum_b + (offsets + points.offsets[four[1]]))
        store(tile, j + 2, 0, scale * sum_c + (offsets + points.offsets[four[2]]))
        store(tile, j + 3, 0, scale * sum_d + (offsets + points.offsets[four[3]]))


@inlined
def _sparse_product(rows: Rows, column: int, panel: Array, line_of: Array) -> Any:
    """Keep two sums, so that neither waits for its last addition."""
    p, stop = span(rows, column)
    even = odd = full(panel, 0.0)
    while p + _ONE < stop:
        even = even + rows.values[p] * load(panel, line_of[rows.features[p]], 0)
        odd = odd + rows.values[p + _ONE] * load(panel, line_of[rows.features[p + _ONE]], 0)
        p += _ONE + _ONE
    if p < stop:
        even = even + rows.values[p] * load(panel, line_of[rows.features[p]], 0)
    return even + odd


@inlined
def _sparse_arguments(
    form: Form, points: Points, columns: Array, panel: Array, lines: int, scratch: Scratch
) -> None:
    rows = points.rows
    line_of = scratch.line_of
    spread = scratch.spread
    scale = full(panel, form.scale)
    offsets = load(panel, len(panel) - 1, 0)
    for j in range(len(columns)):
        column = _column(columns, j)
        sums = zero = full(panel, 0.0)
        if form.pairing == PRODUCT:
            sums = _sparse_product(rows, column, panel, line_of)
        else:  # a difference is not zero where just one side is, so every line counts
            start, stop = span(rows, column)
            for p in range(start, stop):
                spread[line_of[rows.features[p]]] = rows.values[p]
                if line_of[rows.features[p]] == 0:
                    sums = sums + _pair(form.pairing, rows.values[p], zero)
            for line in range(1, lines):
                sums = sums + _pair(form.pairing, spread[line], load(panel, line, 0))
                spread[line] = 0
        store(scratch.tile, j, 0, scale * sums + (offsets + points.offsets[column]))
    if len(columns) % 2:
        store(scratch.tile, len(columns), 0, 0.0)


@inlined
def _apply_profile(form: Form, tile: Array, count: int) -> None:
    """Turn the first `count` lines of arguments into kernel values."""
    if form.profile == EXP2:
        for j in range(0, count, 2):  # one line's chain of multiply-adds would leave units idle
            store(tile, j, 0, exp2(load_two(tile, j, 0)))
    elif form.profile == TANH:
        for j in range(count):
            decay = exp2(maximum(load(tile, j, 0), -SATURATED) * (-2 * LOG2_E))
            store(tile, j, 0, (1.0 - decay) / (1.0 + decay))
    elif form.degree != 1:
        for j in range(count):
            power = load(tile, j, 0)
            value = full(tile, 1.0)
            degree = form.degree
            while degree:
                value = value * power if degree & 1 else value
                power = power * power
                degree >>= 1
            store(tile, j, 0, value)


@inlined
def fill_tile(
    form: Form, points: Points, columns: Array, panel: Array, lines: int, scratch: Scratch
) -> None:
    """Set tile[j] to K(points[columns[j]], the rows in the panel)."""
    if points.rows.is_sparse:
        _sparse_arguments(form, points, columns, panel, lines, scratch)
    else:
        _dense_arguments(form, points, columns, panel, scratch.tile)
    _apply_profile(form, scratch.tile, len(columns))


class Weights(NamedTuple):
    """A sparse matrix: column j adds `values[e]` times its kernel value to output `outputs[e]`,
    for e in `starts[j]:starts[j + 1]`. With one output, `values[j]` is all that is read."""

    values: Array
    outputs: Array
    starts: Array

    @classmethod
    def of(cls, vector: Array, dtype: np.dtype) -> "Weights":
        unused = np.empty(0, np.int64)
        return cls(vector.astype(dtype), unused, unused)

    @classmethod
    def of_matrix(cls, matrix: Matrix) -> "Weights":
        """Take the non-zeros of a table like that of `of_table`, which may be sparse."""
        if matrix.shape[1] == 1:
            return cls.of(with_layout(matrix, False)[:, 0], np.dtype(np.float64))
        table = sparse.csr_array(matrix)
        return cls(table.data.copy(), table.indices.astype(np.int64), table.indptr.astype(np.int64))

    @classmethod
    def of_table(cls, table: Array, dtype: np.dtype) -> "Weights":
        """Take a table with a row for each column of K, and a column for each output."""
        every = np.arange(table.size + 1)
        outputs = table.shape[1]
        return cls(table.astype(dtype).ravel(), every[:-1] % outputs, every[::outputs].copy())


class Sink(NamedTuple):
    """What to do with K[columns, rows]. Each part is skipped if it is empty."""

    weights: Weights
    sums: Array  # sums[:, i] += Σⱼ weights[j] K[j, i]
    matrix: Array  # matrix[slots[j], i] = K[j, i], unless the slot is negative
    slots: Array
    row_weights: Array  # column_sums[j] += Σᵢ row_weights[i] K[j, i]
    column_sums: Array

    @staticmethod
    @cache
    def nothing(dtype: np.dtype) -> "Sink":
        index = np.empty(0, np.int64)
        matrix = np.empty((0, 0), dtype)
        return Sink(Weights.of(index, dtype), np.empty((0, 0)), matrix, index, matrix, np.empty(0))


@inlined
def drain_tile(sink: Sink, first: int, count: int, row: int, scratch: Scratch) -> None:
    tile = scratch.tile
    weights = sink.weights
    sums = scratch.sums
    if len(sink.sums) == 1:
        own = weights.values[first : first + count]
        even = odd = full(tile, 0.0)  # short sums round less, and two need not wait for each other
        for j in range(count // 2):
            even = even + own[2 * j] * load(tile, 2 * j, 0)
            odd = odd + own[2 * j + 1] * load(tile, 2 * j + 1, 0)
        if count % 2:
            even = even + own[count - 1] * load(tile, count - 1, 0)
        store(sums, 0, 0, load(sums, 0, 0) + (even + odd))
    elif len(sink.sums):
        for j in range(count):
            value = load(tile, j, 0)
            for e in range(weights.starts[first + j], weights.starts[first + j + 1]):
                output = weights.outputs[e]
                store(sums, output, 0, load(sums, output, 0) + weights.values[e] * value)
    if len(sink.slots):
        for j in range(count):
            if sink.slots[first + j] >= 0:
                store(sink.matrix, sink.slots[first + j], row, load(tile, j, 0))
    if len(sink.column_sums):
        row_weights = load(sink.row_weights, 0, row)
        for j in range(count):
            sink.column_sums[first + j] += total(row_weights * load(tile, j, 0))


@inlined
def clear_sums(sink: Sink, scratch: Scratch) -> None:
    for output in range(len(sink.sums)):
        store(scratch.sums, output, 0, 0.0)


@inlined
def add_sums(sink: Sink, row: int, count: int, scratch: Scratch) -> None:
    """Add a panel's sums to those of the sink, from this `row` on."""
    for output in range(len(sink.sums)):
        for lane in range(count):
            sink.sums[output, row + lane] += scratch.sums[output, lane]


@jit
def sweep(
    form: Form,
    column_points: Points,
    columns: Array,
    row_points: Points,
    rows: Array,
    start: int,
    stop: int,
    sink: Sink,
    scratch: Scratch,
) -> None:
    """Pass K[columns, rows[start:stop]] to the sink. `start` is a multiple of the lane count."""
    lanes = width(scratch.tile)
    for chunk in range(0, len(columns), COLUMN_CHUNK):
        chunk_stop = chunk + len(columns[chunk : chunk + COLUMN_CHUNK])
        for row in range(start, stop, lanes):
            index = rows[row : row + lanes if row + lanes < stop else stop]
            kept = len(scratch.packed) > 0
            lines = 0
            panel = scratch.panels[row // lanes if kept else 0]
            if not (kept and scratch.packed[row // lanes]):
                lines = pack(row_points, index, panel, scratch.line_of)
            if kept:
                scratch.packed[row // lanes] = True
            clear_sums(sink, scratch)
            for first in range(chunk, chunk_stop, TILE_COLUMNS):
                tiled = columns[first : first + TILE_COLUMNS]
                fill_tile(form, column_points, tiled, panel, lines, scratch)
                drain_tile(sink, first, len(tiled), row, scratch)
            add_sums(sink, row, len(index), scratch)
            if row_points.rows.is_sparse:
                _forget_lines(row_points.rows, index, scratch.line_of)


def sweep_all(form: Form, columns: Points, points: Points, rows: Array, sink: Sink) -> None:
    """Sweep every one of the `columns` against these `rows` of the `points`."""
    every = np.arange(len(columns.offsets))
    scratch = Scratch.fitting(points.rows, len(sink.sums))
    sweep(form, columns, every, points, rows, 0, len(rows), sink, scratch)


# Work is counted in multiply-adds of float64 lanes, of which a core does 20 to 50 a nanosecond.
PROFILE_WORK = 16
SPARSE_WORK = 4  # each stored feature needs its own load from the panel
LEAST_TASK_WORK = 5e6  # less does not repay waking a thread
MOST_TASK_WORK = 5e8  # more would keep Ctrl-C waiting
TASKS_PER_THREAD = 2


def entry_work(form: Form, rows: Rows) -> float:
    """Return the work of one kernel value."""
    stored = len(rows.values) / max(len(rows.starts) - 1, 1)
    if not rows.is_sparse:
        return PROFILE_WORK + stored
    if form.pairing != PRODUCT:
        stored = min(rows.n_features, stored * lane_count(np.float64))
    return PROFILE_WORK + SPARSE_WORK * stored


def row_tasks(n_rows: int, work: float, threads: int) -> list[slice]:
    """Cut a sweep of that much work into tasks."""
    parts = threads * TASKS_PER_THREAD if threads > 1 else 1
    parts = max(min(parts, int(work / LEAST_TASK_WORK)), int(work / MOST_TASK_WORK))
    return split(n_rows, parts, lane_count(np.float32))
