"""The l1-penalised linear SVM: minimise ‖w‖₁ + Σ Cᵢ max(0, 1 − yᵢ(wᵀxᵢ + b))².

On the rows that violate their margin, this is a LASSO problem. Both methods solve that, and step
towards its solution as far as the true objective falls. This is the proximal Newton method of Lee,
Sun and Saunders, with an exact line search.
"""

from typing import NamedTuple

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.jit import jit, leaf
from dualfit.solvers.lasso.certificate import TINY, Measures, measure
from dualfit.solvers.lasso.penalty import Penalty
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.svm import certificate
from dualfit.solvers.svm.gap import Optimality
from dualfit.solvers.svm.problem import Settings

BISECTIONS = 30  # they find a step's length to nine digits
FLAT_SLOPE = 1e-12  # of ‖dw‖₁: a smaller slope is rounding
EXACT_SHARE = 1e-4  # of the tolerance: the goal where digits are cheap, so that the zeros are right


class Problem(NamedTuple):
    """One machine, with labels y of −1 and +1."""

    design: LocalMatrix
    y: Array
    C: Array
    limits: Limits

    @property
    def total_squares(self) -> float:
        """Return ‖b‖² for the LASSO problem on all the rows."""
        return 2 * float(self.C.sum())

    @property
    def start(self) -> Array | None:
        """Return the w of a warm start, if there is one of the right length."""
        start = self.limits.start
        return start if start is not None and start.shape == (self.design.n_columns,) else None


class Judgement(NamedTuple):
    """What the SVMs' judge makes of a model."""

    slack: Array
    state: Optimality
    verdict: certificate.Verdict


class Point(NamedTuple):
    """A model, and the Newton steps that led to it."""

    w: Array
    bias: float  # for the centred rows
    steps: int
    judged: Judgement | None = None  # if its slack came from w itself, and was not carried along


@leaf
def _slope(slack: Array, change: Array, C: Array, w: Array, dw: Array, length: float) -> float:
    """Return the objective's derivative at this `length` along the step."""
    slope = 0.0
    for j in range(len(w)):
        moved = w[j] + length * dw[j]
        slope += dw[j] if moved > 0 else -dw[j] if moved < 0 else 0.0
    for i in range(len(slack)):
        shortfall = slack[i] - length * change[i]
        slope -= 2 * C[i] * change[i] * (shortfall if shortfall > 0 else 0.0)
    return slope


@jit
def step_length(slack: Array, margin_change: Array, C: Array, w: Array, dw: Array) -> float:
    """Return the length, at most 1, at which the objective is least along the step."""
    size = 0.0
    for j in range(len(dw)):
        size += abs(dw[j])
    # The slope is taken just short of the end, where coefficients that vanish still have signs.
    if _slope(slack, margin_change, C, w, dw, 1 - 2.0**-BISECTIONS) <= FLAT_SLOPE * size:
        return 1.0
    low = 0.0
    high = 1.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if _slope(slack, margin_change, C, w, dw, middle) < 0:
            low = middle
        else:
            high = middle
    return high


@jit
def _dual_point(
    y: Array, C: Array, slack: Array, has_bias: bool, beta: Array
) -> tuple[float, float]:
    """Set β = yα for α = 2C·slack₊, with the heavier class scaled so that Σβ = 0.

    Return αᵀslack before that scaling, and what the scaling takes off it.
    """
    positive_sum = negative_sum = TINY
    for i in range(len(y)):
        beta[i] = 2 * C[i] * (slack[i] if slack[i] > 0 else 0.0)
        positive_sum += beta[i] if y[i] > 0 else 0.0
        negative_sum += beta[i] if y[i] < 0 else 0.0
    lighter_sum = positive_sum if positive_sum < negative_sum else negative_sum
    positive_share = lighter_sum / positive_sum if has_bias else 1.0
    negative_share = lighter_sum / negative_sum if has_bias else 1.0
    squares = lost = 0.0
    for i in range(len(y)):
        share = positive_share if y[i] > 0 else negative_share
        squares += beta[i] * slack[i]
        lost += (1 - share) * beta[i] * slack[i]
        beta[i] *= share * y[i]
    return squares, lost


def measure_machine(problem: Problem, w: Array, slack: Array) -> tuple[Measures[float], Array]:
    """Return the measures of w at the dual point of its `slack`, and that point's correlations."""
    design, y, C, _ = problem
    beta = np.empty(len(y))
    squares, lost = _dual_point(y, C, slack, design.centred, beta)
    correlations = np.ascontiguousarray(design.rmatmul(beta))
    norms = np.sqrt(design.squared_norms * (2 * C.max()))
    penalty = Penalty(1.0, 0.0, np.ones(len(w)), False)
    measures = measure(penalty, w, correlations, norms, squares, problem.total_squares)
    return measures._replace(gap=measures.gap + lost), correlations


def judge(
    problem: Problem, w: Array, bias: float, slack: Array, measures: Measures[float]
) -> Judgement:
    """Put the measures before the SVMs' judge, with what rounding could hide from them."""
    design, y, C, limits = problem
    _, primal, gap, violation = measures
    # The multipliers are 2C times the slack, and so is their rounding.
    rounding = EPS * (1 + abs(bias) + float(np.sqrt(design.squared_norms / len(y)) @ abs(w)))
    gap_error = 2 * rounding * float(C[slack > -rounding].sum())
    state = Optimality(primal, primal - gap, gap, violation, np.array([bias]))
    state = state._replace(gap_error=gap_error, zero_loss=float(C.sum()))
    return Judgement(slack, state, certificate.judge(state, Settings(limits.tol)))
