"""The one judge of kernel ridge: it alone says whether a model has converged.

The primal objective is the model's own, from its predictions at the training rows. For dual
coefficients a, the error of the optimality conditions is eᵢ = √wᵢ (yᵢ − f(xᵢ) − b) − λaᵢ / √wᵢ,
and the duality gap is ½‖e‖², in which nothing cancels. What rounding could hide is added to it,
and so is a bound on the values that the product skipped.
"""

from typing import NamedTuple

import numpy as np

from dualfit.data.regression import Regression
from dualfit.runtime.arrays import EPS, Array, column_dots
from dualfit.runtime.certificate import NOT_CONVEX, PERFECT_SHARE, TIME, Certificate
from dualfit.runtime.status import Status
from dualfit.solvers.kernel_ridge.operator import Operator

NEAR = 1e-6  # the largest relative gap that counts as converged, unless `tol` is larger
NOTES = {
    Status.CONVERGED: "",
    Status.STALLED: "The precision of float64 was the limit; scale X, or raise alpha.",
    Status.STEP_LIMIT: "It stopped at max_iter; raise max_iter or alpha.",
    Status.TIME_LIMIT: TIME,
}
# A kernel's `rounding` is that of its worst value, several times that of a typical one.
ROUNDING_OVERESTIMATE = 8
SATURATED_ROUNDING = 1e3 * EPS  # only a sigmoid's is more, and its values are then exactly ±1
TINY = 1e-300


class Verdict(NamedTuple):
    """What the judge says. Each array has an entry for each solution."""

    primal: Array
    gap: Array
    violation: Array
    converged: Array
    floor: Array  # an objective below it is a perfect fit
    is_convex: bool = True

    def certificate(self, steps: int, status: Status, method: str) -> Certificate:
        """Certify all the solutions together. The solver's `status` counts if any fell short."""
        if self.converged.all():
            status = Status.CONVERGED
        note = NOTES[status]
        if not self.is_convex and not status.is_limit:
            note = f"{NOT_CONVEX} {note}".strip()
        primal = float(self.primal.sum())
        gap = float(self.gap.sum()) if self.is_convex else np.nan
        return Certificate(
            primal=primal,
            dual=primal - gap,
            gap=gap,
            violation=float(self.violation.max()),
            status=status,
            iterations=steps,
            note=note,
            floor=float(self.floor.sum()),
            method=method,
        )


def allowed_gap(primal: Array, total_squares: Array, tol: float) -> Array:
    """Return a share of the objective, with a little more so that a perfect fit can meet it."""
    return np.asarray(max(tol, NEAR) * primal + tol * PERFECT_SHARE * total_squares / 2)


def _verdict(
    primal: Array,
    gap: Array,
    violation: Array,
    is_stationary: Array,
    total_squares: Array,
    mean_squares: Array,
    tol: float,
) -> Verdict:
    """Decide. The targets' squares are `total_squares` about their mean, plus `mean_squares`."""
    last_digits = (4 * EPS) ** 2 * mean_squares  # no intercept can be nearer than these of y
    allowed = allowed_gap(primal, total_squares, max(tol, EPS)) + last_digits
    floor = np.maximum(PERFECT_SHARE * total_squares / 2, last_digits / NEAR)
    is_perfect = abs(primal) <= tol * floor  # nothing is left to gain, whatever the gradient
    return Verdict(primal, gap, violation, (is_stationary | is_perfect) & (gap <= allowed), floor)


def judge_expansion(
    A: Operator, lam: Array, a: Array, values: Array, intercept: Array, tol: float, is_convex: bool
) -> tuple[Verdict, Array]:
    """Judge the models Ka + intercept, where `values` is Ka. Return their errors e as well."""
    which = A.targets.cycle(len(lam))
    total_squares = (A.targets.total_squares + A.scatter)[which]
    residual = A.root * ((A.targets.Y[:, which] - intercept) - values)
    error = residual - lam * a / A.root
    squares = column_dots(residual, residual) + A.scatter[which]
    primal = (squares + lam * column_dots(a, values)) / 2
    error_norm = np.sqrt(column_dots(error, error))

    magnitudes = A.kernel.magnitudes[A.rows]
    terms = magnitudes[:, None] * a
    intercept_error = 4 * EPS * abs(intercept) * np.linalg.norm(A.root)
    product_error = 4 * EPS * np.linalg.norm(magnitudes * A.root[:, 0]) * abs(terms).sum(axis=0)
    size = np.sqrt(total_squares)
    is_stationary = error_norm <= tol * size + product_error + intercept_error

    skipped = A.kernel.skipped * abs(a).sum(axis=0)  # from each of the values
    gap = (error_norm + skipped * np.linalg.norm(A.root)) ** 2 / 2
    if is_convex:
        # Each value of K is rounded, which moves aᵀKa. And the bound needs Σa = 0 for an intercept.
        offset = (intercept - A.targets.origin[which]) - A.targets.drift[which]
        rounding = EPS + min(A.kernel.rounding, SATURATED_ROUNDING) / ROUNDING_OVERESTIMATE
        hidden = rounding * column_dots(terms, terms) + abs(offset * a.sum(axis=0))
        hidden += skipped * abs(a).sum(axis=0)
        gap = np.minimum(gap + lam * hidden, abs(primal))  # no objective is negative
    violation = error_norm / (size + intercept_error + TINY)
    mean_squares = (A.targets.origin + A.targets.drift)[which] ** 2 * A.targets.design.total_weight
    verdict = _verdict(primal, gap, violation, is_stationary, total_squares, mean_squares, tol)
    if not is_convex:  # the objective may have either sign, so it is no measure of the error
        is_close = error_norm <= max(tol, NEAR) * size + intercept_error
        verdict = verdict._replace(converged=is_stationary & is_close, is_convex=False)
    return verdict, error


def judge_features(
    primal: float, ridge: Certificate, rounding_gain: float, targets: Regression, tol: float
) -> Verdict:
    """Judge a model on explicit features, for all targets together, by the lower bound of `ridge`.

    That bound is for the features as they were rounded. The exact ones may add `rounding_gain`.
    """
    gap = min(ridge.gap + abs(primal - ridge.primal) + rounding_gain, primal)
    mean_squares = (targets.origin + targets.drift) ** 2 * targets.design.total_weight
    return _verdict(
        np.array([primal]),
        np.array([gap]),
        np.array([ridge.violation]),
        np.array([ridge.converged]),
        targets.total_squares.sum(keepdims=True),
        mean_squares.sum(keepdims=True),
        tol,
    )
