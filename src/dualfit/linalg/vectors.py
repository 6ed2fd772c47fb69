"""Vector and triangle operations for compiled code. The first operand sets the length."""

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import jit, leaf

TILE = 16  # a square of so many rows is read and written while its lines stay in the cache


@leaf
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@leaf
def subtract(a: Array, factor: float, b: Array) -> None:
    """Set a ← a − factor · b."""
    for k in range(len(a)):
        a[k] -= factor * b[k]


@leaf
def forward(L: Array, x: Array, start: int, count: int) -> None:
    """Set x ← L⁻¹x, for the first `count` rows of a lower triangle. x is zero before `start`."""
    for k in range(start, count):
        x[k] = (x[k] - dot(L[k][start:k], x[start:])) / L[k, k]


@leaf
def backward(L: Array, x: Array, count: int) -> None:
    """Set x ← L⁻ᵀx."""
    for k in range(count - 1, -1, -1):
        x[k] /= L[k, k]
        subtract(x[:k], x[k], L[k])


@jit
def mirror(matrix: Array, start: int, stop: int) -> None:
    """Copy the rows `start:stop`, left of the diagonal, to their places above it."""
    for top in range(0, stop, TILE):
        for left in range(start if start > top else top, stop, TILE):
            right = left + TILE if left + TILE < stop else stop
            for i in range(top, top + TILE):
                for j in range(left if left > i else i + 1, right):
                    matrix[np.uint64(i), np.uint64(j)] = matrix[np.uint64(j), np.uint64(i)]
