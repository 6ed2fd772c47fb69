"""The exact solution on a Gram matrix, by an active-set method.

On a support with fixed signs the problem is a linear system. Step towards its solution, dropping
each coefficient that reaches zero on the way; then admit the columns that violate the KKT
conditions most, and repeat. The Cholesky factor of the support is updated rather than rebuilt, and
serves the next penalty of a path as well.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.linalg.vectors import dot, subtract
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.jit import jit, leaf
from dualfit.solvers.lasso.gap import Penalty, certify, excess, rounding

DEPENDENT = 1e-14  # a pivot this small, relative to its column, is rounding
PATIENCE = 3
WORKING, SETTLED, FULL, DESCENDING = range(4)


class Support(NamedTuple):
    """RᵀR = G + diag(l2) on the columns `order[:size[0]]`, whose signs are `signs`."""

    R: Array
    order: Array
    signs: Array
    size: Array
    vectors: Array
    scores: Array  # for each column of G; −1 marks those in the support
    score_bits: Array  # the same memory, as integers

    @classmethod
    def empty(cls, capacity: int, columns: int) -> "Support":
        R, order = np.empty((capacity, capacity | 1)), np.empty(capacity, np.int64)
        size, vectors = np.zeros(1, np.int64), np.empty((3, capacity + 1))
        scores = np.empty(columns)
        return cls(R, order, np.empty(capacity), size, vectors, scores, scores.view(np.int64))


@leaf
def _forward(R: Array, x: Array) -> None:
    """x ← R⁻ᵀx."""
    for k in range(len(x)):
        x[k] /= R[k, k]
        subtract(x[k + 1 :], x[k], R[k][k + 1 :])


@leaf
def _admit(support: Support, G: Array, penalty: Penalty, j: int, sign: float) -> bool:
    """Append column j. If it depends on the others, its pivot is faked, and False is returned.

    The next step then runs along the dependence until some coefficient drops out.
    """
    size, R = support.size[0], support.R
    column = support.vectors[2][:size]
    for k in range(size):
        column[k] = G[j, support.order[k]]
    _forward(R, column)
    for k in range(size):
        R[k, size] = column[k]
    diagonal = G[j, j] + penalty.l2 * penalty.factors[j]
    pivot, least = diagonal - dot(column, column), DEPENDENT * diagonal
    R[size, size] = math.sqrt(pivot if pivot > least else least)
    is_free = penalty.l1 * penalty.factors[j] == 0 and not penalty.positive
    support.order[size], support.signs[size] = j, 0.0 if is_free else sign
    support.size[0] += 1
    return pivot > 1e3 * least


@leaf
def _drop(support: Support, position: int, right: Array) -> None:
    """Delete a column of R, and rotate the rows below it back to a triangle."""
    R, size = support.R, support.size[0] - 1
    for k in range(position):
        row = R[k][position : size + 1]
        for m in range(len(row) - 1):
            row[m] = row[m + 1]
    for k in range(position, size):
        upper, lower = R[k][k : size + 1], R[k + 1][k + 1 : size + 1]
        length = math.sqrt(upper[1] * upper[1] + lower[0] * lower[0])
        cos, sin = upper[1] / length, lower[0] / length
        for m in range(len(lower)):
            a, b = upper[m + 1], lower[m]
            upper[m], lower[m] = cos * a + sin * b, cos * b - sin * a
        support.order[k], support.signs[k] = support.order[k + 1], support.signs[k + 1]
        right[k] = right[k + 1]
    support.size[0] = size


@leaf
def _descend(
    support: Support, h: Array, most_drops: float, is_dependent: bool
) -> tuple[float, int]:
    """Minimise on the support, whose negated gradient is in `vectors[0]`. Return gain and drops.

    If its last column `is_dependent` and displaces none, the pull on it was only rounding.
    """
    R, order, right = support.R, support.order, support.vectors[0]
    gain, drops = 0.0, 0
    while drops <= most_drops:
        size = support.size[0]
        step = support.vectors[1][:size]
        for k in range(size):
            step[k] = right[k]
        _forward(R, step)
        decrement = dot(step, step)
        for k in range(size - 1, -1, -1):
            step[k] = (step[k] - dot(step[k + 1 :], R[k][k + 1 :])) / R[k, k]
        length, blocking = 1.0, -1
        for k in range(size):
            if support.signs[k] * step[k] < 0 and abs(h[order[k]]) <= length * abs(step[k]):
                length, blocking = abs(h[order[k]] / step[k]), k
        if is_dependent and blocking < 0:
            _drop(support, size - 1, right)
            is_dependent = False
            continue
        is_dependent = False
        for k in range(size):
            h[order[k]] += length * step[k]
            right[k] *= 1 - length
        gain += length * decrement / 2
        if blocking < 0:
            break
        h[order[blocking]] = 0.0
        for k in range(size - 1, -1, -1):  # newcomers that point the wrong way go together
            if support.signs[k] * step[k] < 0 and support.signs[k] * h[order[k]] <= 0:
                h[order[k]] = 0.0
                _drop(support, k, right)
                drops += 1
    return gain, drops


@jit
def update_pull(G: Array, cross: Array, h: Array, pull: Array) -> None:
    """pull = cross − Gh."""
    for j in range(len(h)):
        pull[j] = cross[j]
    for j in range(len(h)):
        if h[j] != 0:
            subtract(pull, h[j], G[j])


@leaf
def _batch(size: int) -> int:
    """How many columns to admit together. Many are soon dropped again if the batch is large."""
    return 1 + size // 3 if size < 50 else 16 + size // 32


@leaf
def _worst(bits: Array) -> int:
    """Positive floats order as their bits do, and a maximum of integers vectorises."""
    best = 0
    for j in range(len(bits)):
        tagged = bits[j] >> 24 << 24 | j
        best = tagged if tagged > best else best
    return best & (2**24 - 1) if best >= 2**24 else -1


@jit
def settle(
    support: Support,
    gram: tuple[Array, Array, Array, float],
    penalty: Penalty,
    h: Array,
    pull: Array,
    most_steps: int,
    most_work: float,
    resume: bool,
) -> tuple[int, int]:
    """Improve h. `gram` is (G, Aᵀb, the columns' norms, ‖b‖²). Return the steps and the state."""
    G, cross, norms, total_squares = gram
    scores, right, capacity = support.scores[: len(h)], support.vectors[0], len(support.order)
    bits = support.score_bits[: len(h)]
    for j in range(len(h)):
        scores[j] = 0.0
    for j in support.order[: support.size[0]]:
        scores[j] = -1.0
    for j in range(len(h)):
        if h[j] != 0 and scores[j] == 0:
            if support.size[0] == capacity:
                return 0, FULL
            if not _admit(support, G, penalty, j, 1.0 if h[j] > 0 else -1.0):
                h[j] = 0.0
                support.size[0] -= 1

    steps, idle, work, is_descending = 0, 0, 0.0, resume
    while True:
        update_pull(G, cross, h, pull)
        noise, size = rounding(h, norms, total_squares) / 2, support.size[0]
        if idle == PATIENCE:
            return steps, SETTLED
        for j in range(len(h)):
            scores[j] = excess(penalty, j, pull[j]) / (norms[j] + 1e-300) - noise
        for j in support.order[:size]:
            scores[j] = -1.0
        is_dependent = False
        if steps < most_steps and work < most_work and not is_descending:
            for _ in range(_batch(size)):
                j = _worst(bits)
                if j < 0:
                    break
                if support.size[0] == capacity:
                    return steps, FULL
                scores[j], work = -1.0, work + size * size
                is_dependent = not _admit(support, G, penalty, j, 1.0 if pull[j] > 0 else -1.0)
                if is_dependent or work > most_work:
                    break
        is_settled = support.size[0] == size and _worst(bits) < 0
        for k in range(support.size[0]):
            j = support.order[k]
            cost = penalty.l1 * support.signs[k] + penalty.l2 * h[j]
            right[k] = pull[j] - penalty.factors[j] * cost
            is_settled &= abs(right[k]) <= noise * norms[j] + 4 * EPS * abs(pull[j])
        if is_settled:
            return steps, SETTLED
        if support.size[0] == size and (steps >= most_steps or work >= most_work):
            return steps, DESCENDING if is_descending else WORKING
        most_drops = most_work / (3 * size * size + 1)
        gain, drops = _descend(support, h, most_drops, is_dependent)
        is_descending = drops > most_drops  # admit nothing until this descent has ended
        idle = 0 if gain > noise * noise else idle + 1
        steps, work = steps + 1, work + size * (len(h) + 3 * size * (drops + 1))


@jit
def settle_each(
    support: Support,
    gram: tuple[Array, Array, Array, Array],
    penalty: Penalty,
    H: Array,
    pull: Array,
    most_steps: int,
    report: Array,
) -> None:
    """For many targets, each a row of H. `report` gets ‖r‖², `certify`'s results and the steps."""
    G, crosses, norms, totals = gram
    resume = len(H) < 0  # False, but not as a literal, for which `settle` would compile again
    for target in range(len(H)):
        support.size[0] = 0
        h, cross, total = H[target], crosses[target], totals[target]
        one = (G, cross, norms, total)
        steps, _ = settle(support, one, penalty, h, pull, most_steps, math.inf, resume)
        squares = abs(total - dot(h, cross) - dot(h, pull))
        line = report[target]
        line[1], line[2], line[3] = certify(penalty, h, pull, norms, squares, total)
        line[0], line[4] = squares, steps
