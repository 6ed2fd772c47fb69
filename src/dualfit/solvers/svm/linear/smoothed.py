"""The primal problem with its hinge rounded off, which Newton's method can minimise.

Add ½σ‖β − anchor‖² and the squared loss's ½ Σ Dᵢβᵢ² to the quadratic programme. For errors
e = t − Aw − b the best β is then

    β(e) = clip((σ·anchor + e) / (σ + D), lower, upper),

and the primal objective is piecewise quadratic in (w, b). Its gradient is (w − Aᵀβ, total − Σβ).
Its generalised Hessian is the identity in w plus a Gram matrix of the *free* rows, whose β is not
clipped.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.linalg.vectors import dot, subtract
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.jit import jit, leaf

MOST_TRIALS = 60  # of a line search: bisection then has no digit left to find
SLOPE_REDUCTION = 0.05  # the strong Wolfe condition; trials cost far less than Newton steps
BRACKET_GROWTH = 16  # lengths can be off by many powers of ten, where units are huge
TINY = 1e-300  # keeps a variable with no room from dividing zero by zero
# How a Newton step ended.
UNFINISHED = 0
DONE = 1
AT_RADIUS = 2


class Smoothed(NamedTuple):
    """β(e) = clip(offset + slope · e, lower, upper)."""

    offset: Array
    slope: Array
    lower: Array
    upper: Array

    def take(self, variables: Array) -> "Smoothed":
        return Smoothed(*(array[variables] for array in self))

    def distances(self, errors: Array) -> Array:
        """Return how far each error is from those at which β is free."""
        values = self.offset + self.slope * errors
        distances = np.maximum(self.lower - values, values - self.upper) / (self.slope + TINY)
        distances[self.slope == 0] = 1 / TINY
        return np.asarray(distances)


class NewtonState(NamedTuple):
    """A point and what follows from it, in arrays that each Newton step overwrites."""

    point: Array  # (w, b)
    n_features: int
    gradient: Array
    errors: Array
    beta: Array
    free: Array


@leaf
def _clip(value: float, low: float, high: float) -> tuple[float, bool]:
    """Return the clipped value, and whether it was strictly inside."""
    above = value if value > low else low
    clipped = above if above < high else high
    return clipped, (low < value) & (value < high)


@jit
def set_multipliers(loss: Smoothed, errors: Array, beta: Array, free: Array) -> tuple[int, float]:
    """Set β = β(errors), and mark which are `free`.

    Return how many passed from one piece of β(e) to another, and Σ (β − offset)² / slope.
    """
    offset, slope, lower, upper = loss
    switched = 0
    anchor_move = 0.0
    for i in range(len(beta)):
        value, is_free = _clip(offset[i] + slope[i] * errors[i], lower[i], upper[i])
        has_switched = (value != beta[i]) & ~(is_free & free[i])
        switched += 1 if has_switched else 0
        anchor_move += (value - offset[i]) ** 2 / (slope[i] + TINY)
        beta[i] = value
        free[i] = is_free
    return switched, anchor_move


@jit
def derivatives(loss: Smoothed, errors: Array, change: Array, length: float) -> tuple[float, float]:
    """Return how far the loss's slope has risen at errors − length · change, and its rate."""
    offset, slope, lower, upper = loss
    first = 0.0
    second = 0.0
    for i in range(len(errors)):
        start = offset[i] + slope[i] * errors[i]
        rate = slope[i] * change[i]
        value, is_free = _clip(start - length * rate, lower[i], upper[i])
        first += (_clip(start, lower[i], upper[i])[0] - value) * change[i]
        curvature = rate * change[i]
        second += curvature if is_free else 0.0
    return first, second


@jit
def next_trial(
    low: float, high: float, length: float, slope: float, curvature: float
) -> tuple[float, float, float]:
    """Return the narrower bracket of the minimum, and Newton's guess if it lies within."""
    if slope < 0:
        low = length
    else:
        high = length
    guess = length - slope / curvature
    if low < guess < high:
        return low, high, guess
    if high == math.inf:
        return low, high, BRACKET_GROWTH * low
    if low == 0:
        return low, high, high / BRACKET_GROWTH
    return low, high, np.sqrt(low * high)


@leaf
def _line_search(
    loss: Smoothed, errors: Array, change: Array, decrement: float, curvature: float
) -> float:
    """Minimise along a direction whose slope starts at −decrement; `curvature` is its ‖dw‖²."""
    low = 0.0
    high = math.inf
    length = 1.0
    for _ in range(MOST_TRIALS):
        first, second = derivatives(loss, errors, change, length)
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
def is_accurate(decrement: float, length: float, anchor_move: float, accuracy: float) -> bool:
    """Tell whether a step gained so little, beside the multipliers' move, that its stage may end.

    This is Rockafellar's relative criterion for the inner problem of an augmented Lagrangian.
    """
    gain = decrement * length if length > 1 else decrement
    return gain <= accuracy * anchor_move


@jit
def advance(
    loss: Smoothed, now: NewtonState, step: Array, change: Array, accuracy: float, radius: float
) -> int:
    """Move along a Newton `step`, which makes this `change` in the values, and say if that ends it.

    It is exact once a whole step leaves every β on the same piece. No error may move by more than
    the trust `radius`. `change` becomes that of β, whose part of the gradient the caller takes off.
    """
    errors = now.errors
    beta = now.beta
    dw = step[: now.n_features]
    decrement = -dot(step, now.gradient)
    if not decrement > 0:
        return DONE
    length = _line_search(loss, errors, change, decrement, dot(dw, dw))
    farthest = length * _largest(change) if radius < math.inf or length != 1 else 0.0
    if farthest > radius:
        length *= radius / farthest
    subtract(now.point, -length, step)
    subtract(now.gradient[: len(dw)], -length, dw)
    for i in range(len(beta)):
        errors[i] -= length * change[i]
        change[i] = -beta[i]
    switched, anchor_move = set_multipliers(loss, errors, beta, now.free)
    subtract(change, -1.0, beta)
    if farthest > radius:
        return AT_RADIUS
    if switched == 0 and (length == 1 or farthest <= 4 * EPS * _largest(errors)):
        return DONE
    return DONE if is_accurate(decrement, length, anchor_move, accuracy) else UNFINISHED
