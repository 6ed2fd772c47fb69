"""Sequential minimal optimisation on a block of variables whose kernel rows fit in memory.

Each step raises β[i] and lowers β[j] by the same amount. i has the largest residual that may rise;
j promises the largest decrease, (rᵢ − rⱼ)² / (Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ), as in LIBSVM.
Kernel rows are computed when first needed, a few at a time.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dualfit.kernels.matrix import Source
from dualfit.kernels.tiles import Sink, sweep
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.runtime.lanes import (
    full,
    if_greater,
    lane_numbers,
    largest,
    load,
    maximum,
    store,
    width,
)
from dualfit.solvers.svm.problem import Problem

# The lines of `Block.work`. Each group has two masks, 0 where β may move that way and −∞ elsewhere.
RESIDUAL, DIAGONAL, SCORE, MAY_RISE, MAY_FALL = range(5)
SNAP = 1e-12  # a step that ends this close to a bound ends on it
FLAT = 1e-30  # stands in for curvature that is zero or negative


class Block(NamedTuple):
    problem: Problem
    start_residual: Array
    diagonal: Array
    beta: Array
    residual: Array
    gram: Array  # gram[slots[i]] is row i of K, padded to whole vectors
    slots: Array  # negative for a row that has not been computed
    work: Array
    batch: Array  # room for the rows of one fetch, and for their slots


@leaf
def _position(best: Any, top: float, starts: Any, work: Array) -> int:
    """Find `top`, given each lane's `best` value and the start of the vector that held it."""
    return int(largest(if_greater(full(work, top), best, 0.0, starts + lane_numbers(work))))


@leaf
def _extreme(work: Array, sign: float, mask: int) -> tuple[float, int]:
    """Return the largest of sign · residual + mask, and where it is."""
    best = full(work, -math.inf)
    starts = full(work, 0.0)
    for t in range(0, work.shape[1], width(work)):
        value = sign * load(work, RESIDUAL, t) + load(work, mask, t)
        starts = if_greater(value, best, t, starts)
        best = maximum(value, best)
    top = largest(best)
    return top, _position(best, top, starts, work)


@leaf
def _best_partner(block: Block, i: int, top: float, may_fall: int) -> tuple[float, int]:
    """Return the violation, and the j that gains most together with i."""
    work = block.work
    row_i = block.slots[i]
    diagonal_i = block.work[DIAGONAL, i]
    best = violation = full(work, -math.inf)
    starts = full(work, 0.0)
    for t in range(0, work.shape[1], width(work)):
        excess = top - load(work, RESIDUAL, t) + load(work, may_fall, t)
        curvature = diagonal_i + load(work, DIAGONAL, t) - 2.0 * load(block.gram, row_i, t)
        gain = excess * abs(excess) / maximum(curvature, FLAT)
        starts = if_greater(gain, best, t, starts)
        best = maximum(gain, best)
        violation = maximum(excess, violation)
    return largest(violation), _position(best, largest(best), starts, work)


@leaf
def _update(block: Block, i: int, j: int, step: float, may_rise: int) -> tuple[float, int]:
    """Subtract step · (Kᵢ − Kⱼ) from the residual, and in the same pass find the next i."""
    work = block.work
    gram = block.gram
    row_i = block.slots[i]
    row_j = block.slots[j]
    best = full(work, -math.inf)
    starts = full(work, 0.0)
    for t in range(0, work.shape[1], width(work)):
        residual = load(work, RESIDUAL, t) - step * (load(gram, row_i, t) - load(gram, row_j, t))
        store(work, RESIDUAL, t, residual)
        value = residual + load(work, may_rise, t)
        starts = if_greater(value, best, t, starts)
        best = maximum(value, best)
    top = largest(best)
    return top, _position(best, top, starts, work)


@leaf
def _set_masks(block: Block, group: int, i: int) -> None:
    beta = block.beta[i]
    problem = block.problem
    block.work[MAY_RISE + 2 * group, i] = 0.0 if beta < problem.upper[i] else -math.inf
    block.work[MAY_FALL + 2 * group, i] = 0.0 if beta > problem.lower[i] else -math.inf


@leaf
def _move(block: Block, group: int, i: int, j: int) -> float:
    """Take the best step along (i, j) that the box allows, and return its length."""
    work = block.work
    beta = block.beta
    lower = block.problem.lower
    upper = block.problem.upper
    between = np.float64(block.gram[block.slots[i], j])
    curvature = block.diagonal[i] + block.diagonal[j] - 2 * between
    step = (work[RESIDUAL, i] - work[RESIDUAL, j]) / (curvature if curvature > FLAT else FLAT)
    room_i = upper[i] - beta[i]
    room_j = beta[j] - lower[j]
    step = room_i if room_i < step else step
    step = room_j if room_j < step else step
    beta[i] = upper[i] if room_i - step <= SNAP * (abs(beta[i]) + step) else beta[i] + step
    beta[j] = lower[j] if room_j - step <= SNAP * (abs(beta[j]) + step) else beta[j] - step
    _set_masks(block, group, i)
    _set_masks(block, group, j)
    return step


@leaf
def compute_rows(block: Block, source: Source, columns: Array, slots: Array) -> None:
    none = source.nothing
    points = source.points
    rows = block.problem.rows
    sink = Sink(none.weights, none.sums, block.gram, slots, none.row_weights, none.column_sums)
    sweep(source.form, points, columns, points, rows, integer(0), len(rows), sink, source.scratch)


@leaf
def _fetch(block: Block, source: Source, group: int, wanted: int, known: int) -> int:
    """Compute row `wanted`, and with it the missing rows that violate most. Count them."""
    work = block.work
    rows = block.problem.rows
    slots = block.slots
    columns = block.batch[0]
    new_slots = block.batch[1]
    columns[0] = rows[wanted]
    slots[wanted] = known
    count = 1
    for side in range(2):
        is_rising = side == 1
        sign = 1.0 if is_rising else -1.0
        own = MAY_RISE if is_rising else MAY_FALL
        other = MAY_FALL if is_rising else MAY_RISE
        most = len(columns) if is_rising else len(columns) // 2
        opposite, _ = _extreme(work, -sign, other + 2 * group)
        for i in range(len(slots)):
            work[SCORE, i] = work[own + 2 * group, i] if slots[i] < 0 else -math.inf
        while count < most:
            value, i = _extreme(work, sign, integer(SCORE))
            if not value + opposite > 0:
                break
            columns[count] = rows[i]
            slots[i] = known + count
            work[SCORE, i] = -math.inf
            count += 1
    for k in range(count):
        new_slots[k] = known + k
    compute_rows(block, source, columns[:count], new_slots)
    return count


@jit
def synchronise(block: Block) -> None:
    """Recompute the residual from the start, which sheds the rounding of the steps between."""
    residual = block.residual
    for i in range(len(residual)):
        residual[i] = block.start_residual[i]
    for j in range(len(residual)):
        change = block.beta[j] - block.problem.start[j]
        if change != 0:
            row = block.gram[block.slots[j]]
            for i in range(len(residual)):
                residual[i] -= change * row[i]


@leaf
def _load_work(block: Block) -> int:
    """Fill `work` from β and the residual, and count the rows already computed."""
    work = block.work
    groups = block.problem.groups
    known = 0
    for line in range(len(work)):
        for t in range(0, work.shape[1], width(work)):
            store(work, line, t, 0.0 if line < SCORE else -math.inf)
    for group in range(len(groups) - 1):
        for i in range(groups[group], groups[group + 1]):
            work[RESIDUAL, i] = block.residual[i]
            work[DIAGONAL, i] = block.diagonal[i]
            _set_masks(block, group, i)
            known += block.slots[i] >= 0
    return known


@jit
def take_steps(
    block: Block, source: Source, tol: float, most_steps: int, most_rows: int
) -> tuple[int, bool]:
    """Step until the violation is within `tol`, or an allowance of steps or new rows is spent.

    Return the number of steps, and whether `tol` was reached. Groups take turns.
    """
    known = _load_work(block)
    most_known = known + most_rows
    n_groups = len(block.problem.groups) - 1
    steps = group = settled = integer(0)
    top, i = _extreme(block.work, 1.0, MAY_RISE + 2 * group)
    while settled < n_groups and steps < most_steps and known < most_known:
        following = group + 1 if group + 1 < n_groups else 0
        violation = -math.inf
        j = i
        if top > -math.inf:
            if block.slots[i] < 0:
                known += _fetch(block, source, group, i, known)
            violation, j = _best_partner(block, i, top, MAY_FALL + 2 * group)
        if violation > tol:
            if block.slots[j] < 0:
                known += _fetch(block, source, group, j, known)
            top, i = _update(block, i, j, _move(block, group, i, j), MAY_RISE + 2 * following)
            steps = steps + 1
            settled = 0
        else:
            top, i = _extreme(block.work, 1.0, MAY_RISE + 2 * following)
            settled += 1
        group = following
    return steps, settled == n_groups
