"""The Newton steps of `semismooth_newton.py` in one compiled call.

On a tiny problem Python's share would dominate: without this, a fit on 200 × 10 takes two to three
times as long. B is the array [A E] of `plane.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.linalg.vectors import backward, dot, forward, subtract
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.solvers.svm.linear.smoothed import UNFINISHED, NewtonState, Smoothed, advance


class _Scratch(NamedTuple):
    columns: Array  # of the free rows of B, each scaled by the root of its slope
    L: Array
    step: Array
    change: Array


def minimise(
    B: Array, loss: Smoothed, now: NewtonState, accuracy: float, radius: float, most_steps: int
) -> tuple[int, int]:
    """Return the number of steps, and how the last one ended."""
    n, size = B.shape
    scratch = _Scratch(np.empty((size, n)), np.empty((size, size)), np.empty(size), np.empty(n))
    return _newton_steps(B, loss, now, accuracy, radius, most_steps, scratch)


@leaf
def _factorise(B: Array, d: int, slopes: Array, free: Array, columns: Array, L: Array) -> bool:
    """Make LLᵀ the matrix of `newton_system.py`. Return False if rounding breaks it."""
    size = len(L)
    count = 0
    for i in range(len(B)):
        if free[i]:
            root = math.sqrt(slopes[i])
            for j in range(size):
                columns[j, count] = root * B[i, j]
            count += 1
    for j in range(size):
        column = columns[j][:count]
        row = L[j]
        for k in range(j):
            row[k] = dot(column, columns[k])
        diagonal = dot(column, column)
        if j < d:
            diagonal += 1
        elif diagonal == 0:  # the bias of a group with no free row
            diagonal = slopes[0]
        forward(L, row, integer(0), j)
        pivot = diagonal * (1 + 4 * EPS * size) - dot(row[:j], row)
        if not pivot > 0:
            return False
        row[j] = math.sqrt(pivot)
    return True


@jit
def _newton_steps(
    B: Array,
    loss: Smoothed,
    now: NewtonState,
    accuracy: float,
    radius: float,
    most_steps: int,
    scratch: _Scratch,
) -> tuple[int, int]:
    columns, L, step, change = scratch
    gradient = now.gradient
    for steps in range(most_steps):
        if not _factorise(B, now.n_features, loss.slope, now.free, columns, L):
            return steps, UNFINISHED
        for j in range(len(step)):
            step[j] = -gradient[j]
        forward(L, step, integer(0), len(step))
        backward(L, step, len(step))
        for i in range(len(B)):
            change[i] = dot(step, B[i])
        outcome = advance(loss, now, step, change, accuracy, radius)
        if outcome != UNFINISHED:
            return steps + 1, outcome
        for i in range(len(B)):
            if change[i] != 0:
                subtract(gradient, change[i], B[i])
    return most_steps, UNFINISHED
