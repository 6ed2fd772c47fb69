"""Kernel ridge as ridge on the kernel's own features, which needs no n × n matrix.

It wins with few features, and where a column of large units rounds the others out of the kernel.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dualfit.data.forms import design_of
from dualfit.data.regression import Regression
from dualfit.data.used_columns import UsedColumns
from dualfit.kernels.polynomial import is_kernel_better, rounding_times
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.kernel_ridge.certificate import judge_features
from dualfit.solvers.kernel_ridge.features import Features
from dualfit.solvers.kernel_ridge.operator import targets_alone
from dualfit.solvers.kernel_ridge.problem import Fitted, KernelData, Problem
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.loop import Iterate, Method
from dualfit.solvers.ridge import solver as ridge
from dualfit.solvers.ridge.stacked_qr import StackedQR, qr_work

NEGLIGIBLE = 1e-12  # of its penalty: a monomial's squared rounding that cannot gain more than this
# Of one row's share of the objective. Where rounding alone gains more, some combination of the
# monomials is within a few hundred roundings of zero, and what it could fit is unknown.
HIDDEN_GAIN = 1e-6


class ExplicitFeatures(Method[Problem, Fitted]):
    """The features go to the ridge solver, which has a plan of its own."""

    name = "explicit_features"

    def iterates(
        self, problem: Problem, budget: Budget, guess: Fitted | None
    ) -> Iterator[Iterate[Fitted]]:
        fit = FeatureFit(problem)
        yield from _unless_worse(fit.judged(fit.model, self.name), guess, fit.stop)


class FeaturesByQR(Method[Problem, Fitted]):
    """Householder's QR gives a better model where refinement diverges. Ridge gives its bound."""

    name = "stacked_qr"

    def iterates(
        self, problem: Problem, budget: Budget, guess: Fitted | None
    ) -> Iterator[Iterate[Fitted]]:
        fit = (guess and guess.on_features) or FeatureFit(problem)
        if fit.stacked_qr is not None:
            coef, intercept = fit.stacked_qr.solve(problem.lam)
            model = fit.measured(np.ascontiguousarray(coef.T), intercept)
            yield from _unless_worse(fit.judged(model, self.name), guess)


def _unless_worse(
    fitted: Fitted, guess: Fitted | None, stop: Status | None = None
) -> Iterator[Iterate[Fitted]]:
    """Yield a model on the features, unless the `guess` is a better one on the kernel."""
    proof = fitted.certificate()
    if guess is None or guess.on_features or not is_kernel_better(guess.certificate(), proof):
        yield Iterate(fitted, proof.converged, proof.primal, stop=stop)


def regression_on(
    features: Features, data: KernelData, columns: UsedColumns | None = None
) -> Regression:
    """Pose the ridge problem on the `features` of the `data`, or on some `columns` of them."""
    if columns is None:
        columns = UsedColumns(features.values.shape[1])
    values = columns.restrict(features.values)
    weights = None if (data.weights == 1).all() else data.weights
    design = design_of(values, weights, data.centred, data.threads, data.choice.device)
    factors = None if features.terms is None else columns.narrow(features.penalty)
    return Regression(design, data.Y, factors)


class _Model(NamedTuple):
    w: Array  # a row for each target
    intercept: Array
    residual: Array
    objective: float
    dual_coef: Array | None = None  # if its solver gave them


class FeatureFit:
    """Ridge's `model` on the features, with its lower bound, by which any other can be judged."""

    def __init__(self, problem: Problem) -> None:
        data, lam, limits = problem
        self._data = data
        self._lam = lam
        self._limits = limits
        self._features = features = data.features()

        columns = UsedColumns.of(features.values)
        regression = regression_on(features, data, columns)
        inner_limits = Limits(limits.tol, limits.max_iter, None, limits.budget.silent())
        fit = ridge.solve(regression, lam, inner_limits, keep=bool(lam.all()))
        fit.require_finite()
        self._proof = fit.certificate()
        model = self.measured(columns.widen(np.ascontiguousarray(fit.coef.T)), fit.intercept)
        self.model = model._replace(dual_coef=ridge.dual_coefficients(regression, fit, lam))

        is_late = fit.status is Status.TIME_LIMIT
        is_cut_short = fit.status is Status.STEP_LIMIT and limits.max_iter is not None
        #: The user's own limit, if that ended the fit.
        self.stop = fit.status if is_late or is_cut_short else None
        self._rounding_gain = (
            math.inf if is_late and features.terms else self._rounding_rounding_gain(model)
        )

    def measured(self, w: Array, intercept: Array) -> _Model:
        """Take the objective from the very function that will predict."""
        data = self._data
        values = self._features.function(w, data.rows)(data.rows, np.transpose, 1)
        residual = np.where(data.weights[:, None] > 0, data.Y - (values + intercept), 0)
        squared_norms = (w * w) @ self._features.penalty
        objective = (data.weights @ residual**2 + self._lam * squared_norms).sum() / 2
        return _Model(w, intercept, residual, float(objective))

    def judged(self, model: _Model, method: str) -> Fitted:
        """Judge a model that this `method` found."""
        data = self._data
        targets = targets_alone(data.Y, data.weights, data.centred)
        tol = self._limits.tol
        return Fitted(
            function=self._features.function(model.w, data.rows),
            dual_coef=self._dual_coef(model) if model.dual_coef is None else model.dual_coef,
            intercept=model.intercept,
            verdict=judge_features(model.objective, self._proof, self._rounding_gain, targets, tol),
            steps=self._proof.iterations,
            method=method,
            on_features=self,
        )

    @cached_property
    def stacked_qr(self) -> StackedQR | None:
        """Return the features' QR factor, if memory and time allow it."""
        data = self._data
        F = self._features.for_qr()
        if F is None or not self._limits.budget.affords(qr_work(*F.shape)):
            return None
        return StackedQR(F, data.Y, data.weights, self._features.penalty, data.centred)

    def _rounding_rounding_gain(self, model: _Model) -> float:
        """Estimate how far the optimum on the exact monomials may lie below that on the rounded.

        To first order, their errors move the predictions; this takes three standard deviations of
        that. To second order, they move the gradient, which matters if they exceed the penalty.
        """
        if (terms := self._features.terms) is None:
            return 0.0
        weights = self._data.weights
        variances = self._features.values**2
        variances *= (terms.factors.shape[1] - 1) * (EPS / 2) ** 2
        moves = variances @ (model.w**2).T
        weighted_residual = weights[:, None] * model.residual
        rounding_gain = float(
            np.sqrt((weighted_residual**2 * moves).sum()) + (weights @ moves).sum() / 2
        )
        least_penalties = self._lam.min() * self._features.penalty
        if (weights @ variances <= NEGLIGIBLE * least_penalties).all() or self.stacked_qr is None:
            return rounding_gain
        gradient = rounding_times(self._data.rows, terms.factors, weighted_residual)
        gain = self.stacked_qr.decrease(gradient, self._lam.min())
        is_hidden = gain > HIDDEN_GAIN * model.objective / np.count_nonzero(weights)
        return math.inf if is_hidden else rounding_gain + 2 * gain

    def _dual_coef(self, model: _Model) -> Array | None:
        """Return the weighted residual over alpha, or else the least a that gives the same w."""
        weights = self._data.weights
        if self._lam.all():
            return np.asarray(weights[:, None] * model.residual / self._lam)
        if (F := self._features.dense()) is None:
            return None
        root = np.sqrt(weights)
        M = F.T * root
        right = (model.w * self._features.penalty).T
        if self._data.centred:  # then a sums to zero
            M = np.vstack([M, root])
            right = np.vstack([right, np.zeros(len(self._lam))])
        sizes = np.linalg.norm(M, axis=1, keepdims=True)
        sizes[sizes == 0] = 1
        return np.asarray(root[:, None] * np.linalg.lstsq(M / sizes, right / sizes, None)[0])
