"""Dual coordinate descent on the machines of sixteen classes at once, as a start for each.

A feature's sixteen weights fill one cache line in float32. So one visit to a row, which takes
little longer than for a single machine, moves that row's multiplier in all of them. The step is
that of `coordinate_descent.py`. Nothing here is certified: it only shows which rows matter.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.data.rows import Rows, prefetch_row, span
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.jit import inlined, jit
from dualfit.runtime.lanes import (
    CACHE_LINE,
    aligned,
    if_greater,
    largest,
    load_line,
    maximum,
    prefetch,
    store,
)
from dualfit.runtime.threads import split
from dualfit.solvers.svm.linear.coordinate_descent import AHEAD, MOST_VALUES, STIFFNESS
from dualfit.solvers.svm.linear.task import Loss

LANES = CACHE_LINE // 4
MOST_EPOCHS = 6  # later ones move few rows, and are quicker on each machine's own working set
CLEAR_VIOLATION = 0.3  # margins: by then the rows near each margin are known

# The lines of `_State.machines`.
CLASS, BIAS, EXCESS, VIOLATION = LINES = range(4)


class Sketch(NamedTuple):
    """A rough fit of one machine."""

    point: Array  # (w, b)
    alpha: Array  # |β|, for each row
    shortfalls: Array  # from each row's margin, when it was last visited
    violation: float


class _Prices(NamedTuple):
    """What is the same in every machine, for each row."""

    labels: Array
    upper: Array
    softness: Array
    step_sizes: Array
    stiffness: float


class _State(NamedTuple):
    """Each array has a lane for each machine."""

    W: Array
    alpha: Array
    shortfalls: Array
    machines: Array


@inlined
def _feature(features: Array, p: int) -> Any:
    """Return the feature at place p of a row. A dense row lists no `features`."""
    return np.uint64(features[np.uint64(p)] if len(features) else p)


@inlined
def _visit(
    prices: _Prices, state: _State, i: int, values: Array, features: Array, following: Array
) -> None:
    """Step along the multipliers of row i, and meanwhile fetch the `following` row."""
    W = state.W
    machines = state.machines
    score = load_line(machines, BIAS, 0)
    second = third = fourth = 0.0 * score  # so that no sum waits for its last addition
    whole = len(values) // 4 * 4
    for p in range(0, whole, 4):
        prefetch(following, p)
        score = score + values[np.uint64(p)] * load_line(W, _feature(features, p), 0)
        second = second + values[np.uint64(p + 1)] * load_line(W, _feature(features, p + 1), 0)
        third = third + values[np.uint64(p + 2)] * load_line(W, _feature(features, p + 2), 0)
        fourth = fourth + values[np.uint64(p + 3)] * load_line(W, _feature(features, p + 3), 0)
    for p in range(whole, len(values)):
        score = score + values[p] * load_line(W, _feature(features, p), 0)
    score = (score + second) + (third + fourth)

    sign = if_greater(abs(load_line(machines, CLASS, 0) - prices.labels[i]), 0.5, -1.0, 1.0)
    shortfall = 1.0 - sign * score
    store(state.shortfalls, i, 0, shortfall)
    alpha = load_line(state.alpha, i, 0)
    moved = maximum(alpha + prices.step_sizes[i] * (shortfall - prices.softness[i] * alpha), 0.0)
    moved = if_greater(moved, prices.upper[i], prices.upper[i], moved)
    change = sign * (moved - alpha)
    if not largest(abs(change)) > 0:
        return
    store(state.alpha, i, 0, moved)
    for p in range(len(values)):
        j = _feature(features, p)
        store(W, j, 0, load_line(W, j, 0) + values[p] * change)
    store(machines, EXCESS, 0, load_line(machines, EXCESS, 0) + change)
    store(machines, BIAS, 0, load_line(machines, BIAS, 0) + prices.stiffness * change)
    violation = 2.0 * abs(change) / prices.step_sizes[i]
    store(machines, VIOLATION, 0, maximum(load_line(machines, VIOLATION, 0), violation))


@jit
def _sweep(
    rows: Rows,
    origin: Array,
    prices: _Prices,
    state: _State,
    order: Array,
    values: Array,
) -> None:
    """Visit the rows in this `order`. `values` has room for one."""
    for k in range(len(order)):
        if k + AHEAD < len(order):
            prefetch_row(rows, order[k + AHEAD])
            prefetch(state.alpha[order[k + AHEAD]], 0)
            prefetch(state.shortfalls[order[k + AHEAD]], 0)
        i = order[k]
        following = rows.values[rows.starts[order[min(k + 1, len(order) - 1)]] :]
        start, stop = span(rows, i)
        row = rows.values[start:stop]
        if rows.is_sparse:
            for p in range(len(row)):
                values[p] = row[p]
            _visit(prices, state, i, values[: len(row)], rows.features[start:stop], following)
        else:
            for p in range(len(row)):
                values[p] = row[p] - origin[p]
            _visit(prices, state, i, values, rows.features[:0], following)


class SimultaneousDescent:
    """It takes each row's class, and the price of a unit of its loss."""

    def __init__(self, matrix: LocalMatrix, labels: Array, price: Array, loss: Loss) -> None:
        self._matrix = matrix
        self._has_bias = loss.has_bias
        self._priced = np.flatnonzero(price)
        squares = matrix.row_squares
        stiffness = STIFFNESS * float(squares[self._priced].mean()) if loss.has_bias else 0.0
        with np.errstate(divide="ignore", over="ignore"):
            softness = 0.5 / price if loss.is_squared else np.zeros(len(price))
            step_sizes = 1 / (squares + softness + stiffness)
        upper = np.full(len(price), math.inf) if loss.is_squared else price
        self._prices = _Prices(labels.astype(np.float64), upper, softness, step_sizes, stiffness)

    def sketches(self, classes: Sequence[int], budget: Budget) -> list[Sketch]:
        """Fit at most `LANES` classes against the rest. Huge units may give NaN."""
        n = self._matrix.n_rows
        d = self._matrix.n_columns
        state = _State(*(aligned(height, LANES, np.float32) for height in (d, n, n, len(LINES))))
        for array in state:
            array[:] = 0
        machines = state.machines
        machines[CLASS] = np.resize(classes, LANES)
        if self._has_bias:
            machines[BIAS] = -1  # most rows are of other classes
        rows, origin, row_length = self._matrix.compiled_rows
        values = np.empty(d, np.float32)
        generator = np.random.default_rng(0)
        for _ in range(MOST_EPOCHS):
            with np.errstate(all="ignore"):
                machines[BIAS] += self._prices.stiffness * machines[EXCESS]
            machines[VIOLATION] = 0
            order = generator.permutation(self._priced)
            for part in split(len(order), math.ceil(len(order) * row_length / MOST_VALUES)):
                if not budget.expired():
                    _sweep(rows, origin, self._prices, state, order[part], values)
            if not machines[VIOLATION].max() > CLEAR_VIOLATION:
                break
        points = np.vstack([state.W, machines[BIAS]]) if self._has_bias else state.W
        lanes = (points.T, state.alpha.T, state.shortfalls.T)
        by_machine = (np.array(array[: len(classes)], np.float64, order="C") for array in lanes)
        return list(map(Sketch, *by_machine, machines[VIOLATION].tolist()))
