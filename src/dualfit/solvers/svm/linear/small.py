"""The Newton loop of `stage.py` in one compiled call, where Python's share would dominate.

B holds a line for each variable: its row of A, then its group's indicator.
"""

import math

from dualfit.linalg.vectors import backward, dot, forward, subtract
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.solvers.svm.linear.smoothed import UNFINISHED, Iterate, Smoothed, advance


@leaf
def _factorise(B: Array, d: int, slopes: Array, free: Array, columns: Array, L: Array) -> bool:
    """LLᵀ is the matrix of `newton.py`. False if rounding breaks it."""
    count, size = 0, len(L)
    for i in range(len(B)):
        if free[i]:
            root = math.sqrt(slopes[i])
            for j in range(size):
                columns[j, count] = root * B[i, j]
            count += 1
    for j in range(size):
        column, row = columns[j][:count], L[j]
        for k in range(j):
            row[k] = dot(column, columns[k])
        diagonal = dot(column, column) + (j < d)
        forward(L, row, integer(0), j)
        pivot = (diagonal or slopes[0]) * (1 + 4 * EPS * size) - dot(row[:j], row)
        if not pivot > 0:
            return False
        row[j] = math.sqrt(pivot)
    return True


@jit
def minimise(
    B: Array,
    loss: Smoothed,
    now: Iterate,
    accuracy: float,
    leash: float,
    most_steps: int,
    room: tuple[Array, Array, Array, Array],
) -> tuple[int, int]:
    """Return the number of steps, and the outcome of the last."""
    (columns, L, step, change), pull = room, now.pull
    for steps in range(most_steps):
        if not _factorise(B, now.n_features, loss.slope, now.free, columns, L):
            return steps, UNFINISHED
        for j in range(len(step)):
            step[j] = pull[j]
        forward(L, step, integer(0), len(step))
        backward(L, step, len(step))
        for i in range(len(B)):
            change[i] = dot(step, B[i])
        outcome = advance(loss, now, step, change, accuracy, leash)
        if outcome != UNFINISHED:
            return steps + 1, outcome
        for i in range(len(B)):
            if change[i] != 0:
                subtract(pull, -change[i], B[i])
    return most_steps, UNFINISHED
