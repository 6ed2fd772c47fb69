"""The one judge of LASSO and the elastic net: the duality gap, and the KKT violation.

The dual point is the residual r times a scale s. With the correlations g = Aᵀr,

    gap = ½ (1 − s)² ‖r‖²  +  Σⱼ φⱼ(hⱼ) + φⱼ*(s gⱼ) − s gⱼ hⱼ,

where φⱼ*(u) = (|u| − l1ⱼ)₊² / (2 l2ⱼ), so that LASSO needs |s gⱼ| ≤ l1ⱼ. No term is negative. An
excess within the rounding of gⱼ counts as none; unpenalised columns are solved to that level.
"""

import itertools
import math
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from dualfit.data.regression import Regression
from dualfit.linalg.vectors import dot
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.jit import jit, leaf
from dualfit.solvers.lasso.gram import Gram
from dualfit.solvers.lasso.penalty import Penalty, excess

Number = TypeVar("Number", float, Array)

ROUNDINGS = 16  # allowed to a long sum, relative to the size of its terms
LEAST_VIOLATION = 1e-12  # a smaller one cannot be told from rounding, whatever the tolerance
LEAST_GRAM_OBJECTIVE = 1e-6  # of ‖b‖²: a Gram matrix gives a smaller one too few digits
TINY = 1e-300  # keeps a divisor from being zero


class Measures(NamedTuple, Generic[Number]):
    """What the judge needs to know of a solution. For several at once, the fields are arrays."""

    squares: Number  # ‖r‖²
    primal: Number
    gap: Number
    violation: Number  # of the KKT conditions, relative to the norms of its column and of b


def is_within(tol: float, measures: Measures[Number], total_squares: Number) -> bool | Array:
    """Tell whether a solution meets the tolerance, for a target with ‖b‖² = `total_squares`."""
    # Rounding leaves a gap of `rounding` times ‖Ah‖, which matters on a nearly perfect fit.
    is_close = measures.gap <= tol * measures.primal + 4 * ROUNDINGS * EPS * total_squares
    is_stationary = measures.violation <= max(tol, LEAST_VIOLATION)
    is_perfect = measures.primal <= EPS * total_squares
    return is_close & (is_stationary | is_perfect)


def is_reliable_on_gram(measures: Measures[Array], total_squares: Array) -> Array:
    """Tell which of the measures from a Gram matrix have not been lost to cancellation."""
    return measures.primal >= LEAST_GRAM_OBJECTIVE * total_squares


@leaf
def rounding(h: Array, norms: Array, total_squares: float) -> float:
    """Return the uncertainty of a correlation, for each unit of its column's norm."""
    size = math.sqrt(total_squares)
    for j in range(len(h)):
        size += norms[j] * abs(h[j])
    return ROUNDINGS * EPS * size


@jit
def _measure(
    penalty: Penalty,
    h: Array,
    correlations: Array,
    norms: Array,
    squares: float,
    total_squares: float,
) -> tuple[float, float, float, float]:
    noise = rounding(h, norms, total_squares)
    l1_term = 0.0  # Σ l1ⱼ|hⱼ|
    l2_term = 0.0  # Σ l2ⱼhⱼ²
    product = 0.0  # gᵀh
    conjugate = 0.0  # Σ φⱼ*(gⱼ), over the columns where it is finite
    violation = 0.0
    scale = 1.0
    needs_scaling = False
    for j in range(len(h)):
        beyond = excess(penalty, j, correlations[j])
        if h[j] == 0 and beyond <= 0:
            continue
        l1 = penalty.l1 * penalty.factors[j]
        l2 = penalty.l2 * penalty.factors[j]
        l1_term += l1 * abs(h[j])
        l2_term += l2 * h[j] * h[j]
        product += correlations[j] * h[j]
        if l2 > 0 and beyond > 0:
            conjugate += beyond * beyond / (2 * l2)
        if l2 == 0 and beyond > noise * norms[j]:
            needs_scaling = True

        net_correlation = correlations[j] - l2 * h[j]
        slope = l1 if h[j] > 0 else -l1
        error = beyond if h[j] == 0 else abs(net_correlation - slope)
        if error > violation * norms[j] and norms[j] > 0:
            violation = error / norms[j]
        net_excess = excess(penalty, j, net_correlation) - noise * norms[j]
        if net_excess > 0 and l1 < scale * (l1 + net_excess):
            scale = l1 / (l1 + net_excess)

    primal = (squares + l2_term) / 2 + l1_term
    # A small l2 makes φ* steep. Then it is better to count the l2 term as more rows of A.
    gap = (1 - scale) ** 2 * (squares + l2_term) / 2 + abs(l1_term - scale * (product - l2_term))
    unscaled_gap = abs(l1_term + l2_term / 2 + conjugate - product)
    if unscaled_gap < gap and not needs_scaling:
        gap = unscaled_gap
    if not gap < primal:  # zero is always a lower bound
        gap = primal
    return squares, primal, gap, violation / (math.sqrt(total_squares) + TINY)


def measure(
    penalty: Penalty,
    h: Array,
    correlations: Array,
    norms: Array,
    squares: float,
    total_squares: float,
) -> Measures[float]:
    """Measure h, given Aᵀr, the columns' norms, ‖r‖² and ‖b‖²."""
    return Measures(*_measure(penalty, h, correlations, norms, squares, total_squares))


@jit
def measures_on_gram(
    gram: Gram, penalty: Penalty, h: Array, correlations: Array
) -> tuple[float, float, float, float]:
    """Return the fields of `Measures`, with ‖r‖² = ‖b‖² − hᵀAᵀb − hᵀAᵀr."""
    squares = abs(gram.total_squares - dot(h, gram.cross) - dot(h, correlations))
    return _measure(penalty, h, correlations, gram.norms, squares, gram.total_squares)


def measure_on_rows(
    regression: Regression, H: Array, penalties: Iterable[Penalty]
) -> list[Measures[float]]:
    """Measure one target's solutions in one pass. H has a column a penalty, or one for all."""
    correlations, squares, _ = regression.gradient(H, False)
    norms = np.sqrt(regression.design.squared_norms)
    total_squares = float(regression.total_squares[0])
    solutions = itertools.cycle(zip(H.T.copy(), correlations.T.copy(), squares, strict=True))
    return [
        measure(penalty, h, g, norms, own_squares, total_squares)
        for penalty, (h, g, own_squares) in zip(penalties, solutions, strict=False)
    ]


class DualPoint(NamedTuple):
    """A θ near the residual r, for when r itself is lost in the rounding of large coefficients."""

    correlations: Array  # Aᵀθ
    squares: float  # ‖θ‖²
    distance: float  # ‖r − θ‖


def measure_at(
    regression: Regression, penalty: Penalty, h: Array, theta: DualPoint
) -> Measures[float]:
    """Measure h with θ for the dual point. The gap's term ½‖r − sθ‖² is split at θ."""
    # Ah cancels here, so that float64 would give the objective fewer digits than the gap claims.
    squares = float(regression.exact_gradient(h[:, None], np.zeros(1)).squares[0])
    norms = np.sqrt(regression.design.squared_norms)
    total_squares = float(regression.total_squares[0])
    at_theta = measure(penalty, h, theta.correlations, norms, theta.squares, total_squares)
    primal = at_theta.primal + (squares - theta.squares) / 2
    gap = at_theta.gap + theta.distance * (theta.distance / 2 + math.sqrt(2 * at_theta.gap))
    return Measures(squares, primal, min(gap, primal), at_theta.violation)
