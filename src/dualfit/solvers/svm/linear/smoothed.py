"""The primal problem with its hinge rounded off, which Newton's method can minimise.

Add ½σ‖β − anchor‖² and the squared loss's ½ Σ Dᵢβᵢ² to the quadratic programme. For errors
e = t − Aw − b the best β is then

    β(e) = clip((σ·anchor + e) / (σ + D), lower, upper),

and the primal objective is piecewise quadratic in (w, b). Its gradient is (w − Aᵀβ, total − Σβ).
Its Hessian is the identity in w plus a Gram matrix of only those rows whose β is not clipped.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.linalg.vectors import dot, subtract
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.jit import jit, leaf

MOST_TRIALS = 60
SLOPE_REDUCTION = 0.05
UNFINISHED, DONE, LEASHED = range(3)


class Smoothed(NamedTuple):
    """β(e) = clip(offset + slope · e, lower, upper)."""

    offset: Array
    slope: Array
    lower: Array
    upper: Array


class Iterate(NamedTuple):
    point: Array  # (w, b)
    n_features: int
    pull: Array  # the negated gradient
    errors: Array
    beta: Array
    free: Array


def distances(loss: Smoothed, errors: Array) -> Array:
    """How far each error is from those at which β is not clipped."""
    values = loss.offset + loss.slope * errors
    return (
        np.maximum(loss.lower - values, values - loss.upper) / (loss.slope + 1e-300)
        + (loss.slope == 0) * 1e300
    )


@leaf
def _clip(value: float, low: float, high: float) -> tuple[float, bool]:
    above = value if value > low else low
    return above if above < high else high, (low < value) & (value < high)


@jit
def respond(loss: Smoothed, errors: Array, beta: Array, free: Array) -> tuple[int, float]:
    """Set β = β(errors), and mark which are `free`.

    Return how many passed from one piece of β(e) to another, and Σ (β − offset)² / slope.
    """
    offset, slope, lower, upper = loss
    switched, anchor_move = 0, 0.0
    for i in range(len(beta)):
        value, is_free = _clip(offset[i] + slope[i] * errors[i], lower[i], upper[i])
        switched += (value != beta[i]) & ((is_free & free[i]) == 0)
        anchor_move += (value - offset[i]) ** 2 / (slope[i] + 1e-300)
        beta[i], free[i] = value, is_free
    return switched, anchor_move


@leaf
def _derivatives(
    loss: Smoothed, errors: Array, change: Array, length: float
) -> tuple[float, float]:
    """At errors − length · change: how far the loss's slope has risen, and its rate of rise."""
    offset, slope, lower, upper = loss
    first = second = 0.0
    for i in range(len(errors)):
        start, rate = offset[i] + slope[i] * errors[i], slope[i] * change[i]
        value, is_free = _clip(start - length * rate, lower[i], upper[i])
        first += (_clip(start, lower[i], upper[i])[0] - value) * change[i]
        second += rate * change[i] * is_free
    return first, second


@jit
def next_trial(
    low: float, high: float, length: float, slope: float, bend: float
) -> tuple[float, float, float]:
    """The narrower bracket of the minimum, and Newton's guess if it lies within."""
    low, high = (length, high) if slope < 0 else (low, length)
    length -= slope / bend
    if not low < length < high:
        length = 16 * low if high == math.inf else np.sqrt(low * high) if low else high / 16
    return low, high, length


@leaf
def _line_search(
    loss: Smoothed, errors: Array, change: Array, decrement: float, curvature: float
) -> float:
    """Minimise along a direction whose slope starts at −decrement; `curvature` is its ‖dw‖²."""
    low, high, length = 0.0, math.inf, 1.0
    for _ in range(MOST_TRIALS):
        first, second = _derivatives(loss, errors, change, length)
        slope = first - decrement + length * curvature
        if abs(slope) <= SLOPE_REDUCTION * decrement:
            break
        low, high, length = next_trial(low, high, length, slope, second + curvature)
    return length


@leaf
def _largest(values: Array) -> float:
    top = 0.0
    for value in values:
        top = abs(value) if abs(value) > top else top
    return top


@jit
def advance(
    loss: Smoothed, now: Iterate, step: Array, change: Array, accuracy: float, leash: float
) -> int:
    """Move along a Newton `step`, which makes this `change` in the values, and say if that ends it.

    It is exact once a whole step leaves every β on the same piece. No error may move beyond the
    `leash`. `change` becomes that of β, whose pull the caller adds.
    """
    errors, beta, on_w = now.errors, now.beta, step[: now.n_features]
    decrement = dot(step, now.pull)
    if not decrement > 0:
        return DONE
    length = _line_search(loss, errors, change, decrement, dot(on_w, on_w))
    farthest = length * _largest(change) if leash < math.inf or length != 1 else 0.0
    length *= leash / farthest if farthest > leash else 1.0
    subtract(now.point, -length, step)
    subtract(now.pull[: len(on_w)], length, on_w)
    for i in range(len(beta)):
        errors[i] -= length * change[i]
        change[i] = -beta[i]
    switched, anchor_move = respond(loss, errors, beta, now.free)
    subtract(change, -1.0, beta)
    if farthest > leash:
        return LEASHED
    if not switched and (length == 1 or farthest <= 4 * EPS * _largest(errors)):
        return DONE
    gain = decrement * length if length > 1 else decrement
    return DONE if gain <= accuracy * anchor_move else UNFINISHED
