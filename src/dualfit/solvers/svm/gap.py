"""The objectives and the duality gap of the quadratic programme, at one model and its multipliers.

A model has the errors e = t − f − b, where f = Kβ, or f = Aw for a w found in the primal. Variable
i has the loss max(βᵢeᵢ − ½Dᵢβᵢ²) over its bounds, where D is zero unless the loss is squared. With
q = ‖w‖² and the groups' fixed sums s,

    primal = ½q + bᵀs + Σ loss,        dual = tᵀβ − ½βᵀ(K + D)β.

Their difference is the sum of what each βᵢ falls short of that maximum, plus ½‖w − Aᵀβ‖². No term
is negative, so nothing cancels, and a settled variable adds nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.runtime.arrays import EPS, Array, inner
from dualfit.runtime.jit import integer, jit, leaf
from dualfit.solvers.svm.problem import Problem, Settings

NO_SOFTNESS = np.empty(0)
BOUNDARY_ROUNDINGS = 1000  # by which a region is widened, so that no evaluation loses its boundary
SUM_ROUNDINGS = 64  # that a long sum is allowed, relative to the size of its terms


class Terms(NamedTuple):
    """Sums over the variables, and then their extremes."""

    linear: float  # the dual objective without its −½βᵀKβ
    quadratic: float  # βᵀf
    loss: float  # the primal objective without its ½q
    slack: float  # the variables' part of the gap
    gap_error: float  # what rounding in the errors could add to that
    zero_loss: float  # the loss of the model that is zero everywhere
    free_size: float  # Σ|β| over the free variables
    rise: float  # the largest error, less Dβ, whose β may rise; at least zero
    fall: float  # the smallest whose β may fall; at most zero
    violation: float  # as `problem.py` defines it, whatever the bias


class Optimality(NamedTuple):
    """All that is measured of a model. For several models at once, the numbers are arrays."""

    primal: float
    dual: float
    gap: float
    violation: float
    bias: Array
    rounding: float = 0.0  # of a residual, as the solver computes it
    value_error: float = 0.0  # the rounding of a decision value, as the user computes it
    gap_error: float = 0.0  # what that could add to the gap
    zero_loss: float = 0.0
    free_size: float = 0.0
    largest_sum: float = 0.0  # the largest of `Plane.sizes`
    is_convex: bool = True


def sides(problem: Problem) -> Array:
    """Return 1 where β cannot be negative and −1 where it cannot be positive, or else 0."""
    return (problem.lower == 0).astype(float) - (problem.upper == 0)


def measure(
    problem: Problem,
    beta: Array,
    residual: Array,
    bias: Array,
    value_error: float,
    softness: Array | None = None,
) -> Terms:
    """Add up the variables' terms, for errors that are uncertain by `value_error`."""
    D = NO_SOFTNESS if softness is None else softness
    return Terms(*add_terms(problem, beta, residual, bias, value_error, D))


def together(parts: list[Terms]) -> Terms:
    """Return the terms of a problem with one bias, from those of its shards."""
    rise = max(part.rise for part in parts)
    fall = min(part.fall for part in parts)
    sums = Terms(*np.sum(parts, axis=0).tolist())
    return sums._replace(rise=rise, fall=fall, violation=rise - fall)


def with_others(state: Optimality, others: Terms) -> Optimality:
    """Describe the same model on more variables, whose β are zero. The violation is a bound."""
    return state._replace(
        primal=state.primal + others.loss,
        gap=state.gap + others.slack,
        violation=state.violation + others.rise - others.fall,
        gap_error=state.gap_error + others.gap_error,
        zero_loss=state.zero_loss + others.zero_loss,
    )


def chosen_bias(
    problem: Problem, beta: Array, residual: Array, rounding: float, aim: float, settings: Settings
) -> Array:
    """Return the biases for the model to have, where the solver had this `aim`."""
    bias = np.empty(len(problem.groups) - 1)
    aimed = residual + aim * sides(problem) if aim else residual
    best_bias(problem, beta, aimed, bias, np.empty((2, len(beta))))
    if settings.encloses:
        inside = residual[beta < problem.upper].max(initial=-np.inf)
        bias = np.maximum(bias, inside) + BOUNDARY_ROUNDINGS * rounding
    return bias


def kernel_value_error(
    rounding: Array | float, squared_norm: Array | float, settings: Settings
) -> Array:
    """Return the rounding of a decision value, once the intercept has taken in the offsets."""
    offset: Array | float = settings.offset
    if settings.origin is not None:
        offset = offset + np.sqrt(np.abs(squared_norm) * inner(settings.origin, settings.origin))
    return np.asarray(rounding + EPS * offset)


def kernel_optimality(terms: Terms, bias: Array, rounding: float, value_error: float) -> Optimality:
    """Describe the model f = Kβ."""
    half = terms.quadratic / 2
    return Optimality(
        terms.loss + half,
        terms.linear - half,
        terms.slack,
        terms.violation,
        bias,
        rounding,
        value_error,
        terms.gap_error,
        terms.zero_loss,
        terms.free_size,
    )


class Plane(NamedTuple):
    """A w that was found in the primal, beside the one that the multipliers imply."""

    w: Array
    implied: Array  # Aᵀβ
    sizes: Array  # for each column, a bound on the sum of |βᵢAᵢⱼ|


def plane_optimality(
    terms: Terms, plane: Plane, bias: Array, rounding: float, value_error: float
) -> Optimality:
    """Describe the model f = Aw.

    In a column of huge units, no float64 β brings Aᵀβ near w. But if Aᵀβ = u + r, any model v has
    an objective of at least tᵀβ − ½βᵀDβ − ½‖u‖² − vᵀr. So what is within the rounding of Aᵀβ
    goes into r, where it costs |w|ᵀ|r| and not its square.
    """
    w = plane.w
    noise = SUM_ROUNDINGS * EPS * plane.sizes
    mismatch = w - plane.implied
    r = np.minimum(np.maximum(mismatch, -noise), noise)
    mismatch -= r
    u = w - mismatch
    cost = inner(abs(w), abs(r))
    return Optimality(
        terms.loss + inner(w, w) / 2,
        terms.linear - inner(u, u) / 2 - cost,
        terms.slack + inner(mismatch, mismatch) / 2 + inner(w, r) + cost,
        terms.rise - terms.fall,
        bias,
        rounding,
        value_error,
        terms.gap_error,
        terms.zero_loss,
        terms.free_size,
        float(plane.sizes.max(initial=0)),
    )


@leaf
def _best_multiplier(error: float, low: float, high: float, softness: float) -> float:
    if softness == 0:
        bound = high if error > 0 else low
        return bound if abs(error) > 0 else 0.0
    best = error / softness
    best = high if best > high else best
    return low if best < low else best


@leaf
def _shortfall(beta: float, error: float, low: float, high: float, softness: float) -> float:
    best = _best_multiplier(error, low, high, softness)
    return (best - beta) * (error - (softness * (best + beta) / 2 if softness else 0.0))


@leaf
def _loss(error: float, low: float, high: float, softness: float) -> float:
    best = _best_multiplier(error, low, high, softness)
    return best * (error - (softness * best / 2 if softness else 0.0))


@jit
def add_terms(
    problem: Problem, beta: Array, residual: Array, bias: Array, value_error: float, D: Array
) -> tuple[float, ...]:
    """Return the fields of `Terms`. An empty `bias` or `D` stands for zeros."""
    linear = quadratic = loss = slack = gap_error = zero_loss = free_size = 0.0
    rise = fall = violation = 0.0
    for group in range(max(len(bias), 1)):
        first = problem.groups[group] if len(bias) else 0
        last = problem.groups[group + 1] if len(bias) else len(beta)
        level = bias[group] if len(bias) else 0.0
        top = -math.inf
        bottom = math.inf
        total = 0.0
        for i in range(np.uint64(first), np.uint64(last)):
            low = problem.lower[i]
            high = problem.upper[i]
            softness = D[i] if len(D) else 0.0
            error = residual[i] - level
            total += problem.start[i]
            linear += (problem.target[i] - softness * beta[i] / 2) * beta[i]
            quadratic += (problem.target[i] - residual[i]) * beta[i]
            loss += _loss(error, low, high, softness)
            zero_loss += _loss(problem.target[i], low, high, softness)
            short = _shortfall(beta[i], error, low, high, softness)
            above = _shortfall(beta[i], error + value_error, low, high, softness)
            below = _shortfall(beta[i], error - value_error, low, high, softness)
            slack += short
            gap_error += (above if above > below else below) - short
            free_size += abs(beta[i]) if low < beta[i] < high else 0.0
            gradient = error - softness * beta[i]
            top = gradient if gradient > top and beta[i] < high else top
            bottom = gradient if gradient < bottom and beta[i] > low else bottom
        loss += level * total
        rise = top if top > rise else rise
        fall = bottom if bottom < fall else fall
        violation = top - bottom if top - bottom > violation else violation
    slack = slack if not slack < 0 else 0.0
    return linear, quadratic, loss, slack, gap_error, zero_loss, free_size, rise, fall, violation


@leaf
def _interval(problem: Problem, beta: Array, e: Array, group: int) -> tuple[float, float]:
    """Return the smallest e that may fall, and the largest that may rise."""
    bottom = math.inf
    top = -math.inf
    for i in range(np.uint64(problem.groups[group]), np.uint64(problem.groups[group + 1])):
        falling = e[i] if beta[i] > problem.lower[i] else math.inf
        rising = e[i] if beta[i] < problem.upper[i] else -math.inf
        bottom = falling if falling < bottom else bottom
        top = rising if rising > top else top
    return bottom, top


@leaf
def _quantile(values: Array, weights: Array, count: int, wanted: float) -> float:
    """Find the least value at which the weights reach `wanted`, overwriting both arrays."""
    pivot = 0.0
    while count:
        pivot = values[count // 2]
        below = 0.0
        equal = 0.0
        for k in range(count):
            below += weights[k] if values[k] < pivot else 0.0
            equal += weights[k] if values[k] == pivot else 0.0
        if below <= wanted <= below + equal:
            break
        side = -1.0 if wanted < below else 1.0
        kept = 0
        wanted -= 0.0 if wanted < below else below + equal
        for k in range(count):
            value = values[kept] = values[k]
            weights[kept] = weights[k]
            kept += side * (value - pivot) > 0
        count = kept
    return pivot


@jit
def best_bias(problem: Problem, beta: Array, residual: Array, bias: Array, work: Array) -> float:
    """Set each bias to the one of least loss, a weighted quantile. Return the violation."""
    values = work[0]
    weights = work[1]
    violation = 0.0
    for group in range(len(bias)):
        bottom, top = _interval(problem, beta, residual, group)
        if not top > bottom:  # any bias between them is as good
            middle = (top + bottom) / 2
            middle = bottom if top == -math.inf else middle
            middle = top if bottom == math.inf else middle
            bias[group] = middle if abs(middle) < math.inf else 0.0
            continue
        violation = top - bottom if top - bottom > violation else violation
        count = integer(0)
        rises = falls = total = 0.0
        for i in range(np.uint64(problem.groups[group]), np.uint64(problem.groups[group + 1])):
            if bottom <= residual[i] <= top:
                values[count] = residual[i]
                weights[count] = problem.upper[i] - problem.lower[i]
                rises += problem.upper[i] - beta[i]
                falls += beta[i] - problem.lower[i]
                total += residual[i]
                count += 1
        is_bounded = rises + falls < math.inf
        bias[group] = _quantile(values, weights, count, rises) if is_bounded else total / count
    return violation
