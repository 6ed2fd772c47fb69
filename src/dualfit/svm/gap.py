"""The duality gap of the quadratic programme, at the best bias and the best rescaling of w.

Let f = Kβ and q = βᵀf = ‖w‖². The dual objective is tᵀβ − ½q. The primal objective of the model
s·w with bias b exceeds it by

    ½ q (s − 1)²  +  Σᵢ (upperᵢ − βᵢ) max(eᵢ, 0) + (βᵢ − lowerᵢ) max(−eᵢ, 0),   e = t − s f − b.

No term is negative, so nothing cancels, and a settled variable adds nothing. The best b is a
weighted quantile. The sum is then convex and piecewise linear in s, so cutting planes find the
best s.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.certificate import relative_gap
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.svm.problem import Problem

MOST_CUTS = 40
CUT_ACCURACY = 1e-6  # of the gap
# An infinite bound counts as this many times q: an exact penalty for every rescaling up to 100.
HARD_PENALTY = 1e4
LARGEST_RESCALING = 100.0


class Optimality(NamedTuple):
    violation: float
    gap: float
    dual: float
    bias: Array

    @property
    def relative_gap(self) -> float:
        return relative_gap(self.dual, self.gap)


def optimality(
    problem: Problem,
    beta: Array,
    residual: Array,
    *,
    whole: tuple[float, float] | None = None,
    primal: tuple[Array, Array] | None = None,
) -> Optimality:
    """If the problem is the unsettled part of a larger one, `whole` is that one's (dual, q).

    If the residual is that of a w found in the primal, `primal` is (w, w − Aᵀβ). That mismatch m
    adds (s − 1) wᵀm + ½‖m‖² to the gap.
    """
    bias, tilt, extra = np.empty(len(problem.groups) - 1), 0.0, 0.0
    violation, dual, q = conditions(problem, beta, residual, bias)
    dual, q = whole or (dual, q)
    if primal is not None:
        w, mismatch = primal
        q, tilt, extra = float(w @ w), float(w @ mismatch), float(mismatch @ mismatch) / 2
        dual = float((problem.target * beta).sum() - (w - mismatch) @ (w - mismatch) / 2)
    gap = least_gap(problem, beta, residual, max(q, 0.0), tilt, np.empty((3, len(beta))))
    return Optimality(violation, max(gap + extra, 0.0), dual, bias)


@leaf
def _interval(problem: Problem, beta: Array, e: Array, group: int) -> tuple[float, float]:
    """The smallest e that may fall, and the largest that may rise."""
    bottom, top = math.inf, -math.inf
    for i in range(np.uint64(problem.groups[group]), np.uint64(problem.groups[group + 1])):
        falling = e[i] if beta[i] > problem.lower[i] else math.inf
        rising = e[i] if beta[i] < problem.upper[i] else -math.inf
        bottom, top = falling if falling < bottom else bottom, rising if rising > top else top
    return bottom, top


@jit
def conditions(
    problem: Problem, beta: Array, residual: Array, bias: Array
) -> tuple[float, float, float]:
    """The violation, the dual and q. The bias is the free variables' mean residual, if any."""
    violation = linear = q = 0.0
    for group in range(len(bias)):
        bottom, top = _interval(problem, beta, residual, group)
        violation = top - bottom if top - bottom > violation else violation
        total = count = 0.0
        for i in range(np.uint64(problem.groups[group]), np.uint64(problem.groups[group + 1])):
            free = (problem.lower[i] < beta[i]) & (beta[i] < problem.upper[i])
            total, count = total + free * residual[i], count + free
            linear += beta[i] * problem.target[i]
            q += beta[i] * (problem.target[i] - residual[i])
        middle = top if bottom == math.inf else bottom if top == -math.inf else (top + bottom) / 2
        bias[group] = total / count if count else middle if abs(middle) < math.inf else 0.0
    return violation, linear - q / 2, q


@leaf
def _quantile(values: Array, weights: Array, count: int, wanted: float) -> float:
    """The least value at which the weights up to it reach `wanted`. Overwrites both arrays."""
    pivot = 0.0
    while count:
        pivot, below, equal = values[count // 2], 0.0, 0.0
        for k in range(count):
            below += weights[k] if values[k] < pivot else 0.0
            equal += weights[k] if values[k] == pivot else 0.0
        if below <= wanted <= below + equal:
            break
        side, kept = -1.0 if wanted < below else 1.0, 0
        wanted -= 0.0 if wanted < below else below + equal
        for k in range(count):
            value = values[kept] = values[k]
            weights[kept] = weights[k]
            kept += side * (value - pivot) > 0
        count = kept
    return pivot


@leaf
def _room(distance: float, penalty: float) -> float:
    return distance if distance < math.inf else penalty


@leaf
def _slack(
    problem: Problem, beta: Array, residual: Array, s: float, penalty: float, work: Array
) -> tuple[float, float]:
    """The sum above at the best biases, and its slope in s."""
    e, values, weights = work[0], work[1], work[2]
    for i in range(len(beta)):
        e[i] = residual[i] - (s - 1) * (problem.target[i] - residual[i])
    slack = slope = 0.0
    for group in range(len(problem.groups) - 1):
        members = range(np.uint64(problem.groups[group]), np.uint64(problem.groups[group + 1]))
        bottom, top = _interval(problem, beta, e, group)
        if top <= bottom:
            continue
        count, wanted = integer(0), 0.0
        for i in members:
            if bottom <= e[i] <= top:  # the best bias is in this interval
                rise = _room(problem.upper[i] - beta[i], penalty)
                fall = _room(beta[i] - problem.lower[i], penalty)
                values[count], weights[count] = e[i], rise + fall
                count, wanted = count + 1, wanted + rise
        bias = _quantile(values, weights, count, wanted)
        net = tied = tied_f = 0.0
        for i in members:
            if bottom <= e[i] <= top:
                f = problem.target[i] - residual[i]
                rise = _room(problem.upper[i] - beta[i], penalty)
                fall = _room(beta[i] - problem.lower[i], penalty)
                pull = rise if e[i] > bias else -fall
                slack, slope, net = slack + pull * (e[i] - bias), slope - pull * f, net + pull
                if e[i] == bias:
                    tied, tied_f = tied + rise + fall, tied_f + (rise + fall) * f
        if tied > 0:  # the variables at the bias share what keeps the sum fixed
            slope += net * tied_f / tied
    return slack, slope


@jit
def least_gap(
    problem: Problem, beta: Array, residual: Array, q: float, tilt: float, work: Array
) -> float:
    penalty, hard = HARD_PENALTY * q if q > 0 else 1.0, False
    for i in range(len(beta)):
        hard |= problem.upper[i] - problem.lower[i] == math.inf
    # Two lines under the sum, left and right of the best s, as (value, slope) in u = s − 1.
    left = right = (0.0, tilt)
    best, u = math.inf, 0.0
    for _ in range(MOST_CUTS):
        slack, slope = _slack(problem, beta, residual, 1 + u, penalty, work)
        slack, slope = slack + tilt * u, slope + tilt
        gap = q * u * u / 2 + slack
        best = gap if gap < best else best
        if q == 0:
            break
        if q * u + slope < 0:
            left = (slack - slope * u, slope)
        else:
            right = (slack - slope * u, slope)
        if left[1] == right[1]:
            break
        crossing = (left[0] - right[0]) / (right[1] - left[1])
        least = -right[1] / q
        most = -left[1] / q
        previous, u = u, least if crossing < least else most if crossing > most else crossing
        line = left if u < crossing else right
        if best - (q * u * u / 2 + line[0] + line[1] * u) <= CUT_ACCURACY * abs(best):
            break
        if abs(u - previous) < 4 * EPS:  # on a kink: step off it, to the gentler side
            u += 8 * EPS if abs(left[1]) > abs(right[1]) else -8 * EPS
    if hard and best > q * (LARGEST_RESCALING - 1) ** 2 / 2:
        return math.inf
    return best
