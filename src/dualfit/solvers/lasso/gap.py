"""The duality gap of the elastic net.

The dual point is the residual r times a scale s. With g = Aᵀr and φⱼ the penalty on hⱼ,

    gap = ½ (1 − s)² ‖r‖²  +  Σⱼ φⱼ(hⱼ) + φⱼ*(s gⱼ) − s gⱼ hⱼ,

where φⱼ*(u) = (|u| − l1ⱼ)₊² / (2 l2ⱼ), so that LASSO needs |s gⱼ| ≤ l1ⱼ. No term is negative. An
excess within the rounding of gⱼ counts as none; unpenalised columns are solved to that level.
"""

import math
from typing import Any, NamedTuple

from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.jit import jit, leaf

ROUNDINGS = 16
LEAST_VIOLATION = 1e-12


class Penalty(NamedTuple):
    """l1ⱼ = l1 · factors[j] and l2ⱼ = l2 · factors[j]."""

    l1: float
    l2: float
    factors: Array
    positive: bool


@leaf
def excess(penalty: Penalty, j: int, pull: float) -> float:
    """By how much the pull on hⱼ = 0 overcomes its penalty."""
    return (pull if penalty.positive else abs(pull)) - penalty.l1 * penalty.factors[j]


@leaf
def rounding(h: Array, norms: Array, total_squares: float) -> float:
    """gⱼ is uncertain by this much times the norm of column j."""
    size = math.sqrt(total_squares)
    for j in range(len(h)):
        size += norms[j] * abs(h[j])
    return ROUNDINGS * EPS * size


@leaf
def minimiser(penalty: Penalty, j: int, pull: float, squared_norm: float) -> float:
    """The best hⱼ, given the pull on it at zero: soft thresholding."""
    beyond = excess(penalty, j, pull)
    if beyond <= 0 or squared_norm == 0:
        return 0.0
    return (beyond if pull > 0 else -beyond) / (squared_norm + penalty.l2 * penalty.factors[j])


@jit
def certify(
    penalty: Penalty, h: Array, pull: Array, norms: Array, squares: float, total_squares: float
) -> tuple[float, float, float]:
    """The objective, the gap, and the largest KKT violation relative to the norms of Aⱼ and b."""
    noise = rounding(h, norms, total_squares)
    cost = product = ridge = conjugate = violation = 0.0
    scale, needs_scaling = 1.0, False
    for j in range(len(h)):
        beyond = excess(penalty, j, pull[j])
        if h[j] == 0 and beyond <= 0:
            continue
        l1, l2 = penalty.l1 * penalty.factors[j], penalty.l2 * penalty.factors[j]
        cost, ridge = cost + l1 * abs(h[j]), ridge + l2 * h[j] * h[j]
        product += pull[j] * h[j]
        net = pull[j] - l2 * h[j]
        off = beyond if h[j] == 0 else abs(net - (l1 if h[j] > 0 else -l1))
        violation = off / norms[j] if off > violation * norms[j] and norms[j] > 0 else violation
        if l2 > 0 and beyond > 0:
            conjugate += beyond * beyond / (2 * l2)
        needs_scaling |= l2 == 0 and beyond > noise * norms[j]
        net_excess = excess(penalty, j, net) - noise * norms[j]
        if net_excess > 0 and l1 < scale * (l1 + net_excess):
            scale = l1 / (l1 + net_excess)
    # A small l2 makes φ* steep. Then it is better to count the l2 term as more rows of A.
    gap = (1 - scale) ** 2 * (squares + ridge) / 2 + abs(cost - scale * (product - ridge))
    unscaled = abs(cost + ridge / 2 + conjugate - product)
    gap = unscaled if unscaled < gap and not needs_scaling else gap
    primal = (squares + ridge) / 2 + cost
    return primal, gap if gap < primal else primal, violation / (math.sqrt(total_squares) + 1e-300)


class DualPoint(NamedTuple):
    """A θ near the residual r, for when r itself is lost in the rounding of large coefficients."""

    correlations: Array  # Aᵀθ
    squares: float  # ‖θ‖²
    distance: float  # ‖r − θ‖


def certify_at(
    penalty: Penalty, h: Array, theta: DualPoint, norms: Array, squares: float, total_squares: float
) -> tuple[float, float, float]:
    """As `certify`, with θ for the dual point. Its term ½‖r − sθ‖² is split at θ."""
    objective, gap, violation = certify(
        penalty, h, theta.correlations, norms, theta.squares, total_squares
    )
    primal = objective + (squares - theta.squares) / 2
    gap += theta.distance * (theta.distance / 2 + math.sqrt(2 * gap))
    return primal, min(gap, primal), violation


def is_within(tol: float, primal: Any, gap: Any, violation: Any, total_squares: Any) -> Any:
    """Rounding leaves a gap of `rounding` times ‖Ah‖, which matters on a nearly perfect fit."""
    is_close = gap <= tol * primal + 4 * ROUNDINGS * EPS * total_squares
    return is_close & ((violation <= max(tol, LEAST_VIOLATION)) | (primal <= EPS * total_squares))
