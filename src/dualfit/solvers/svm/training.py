"""From checked rows and labels to a trained kernel machine, in terms of the user's rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dualfit.data.rows import row_count
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.model import Function
from dualfit.kernels.polynomial import PolynomialExpansion, is_kernel_better
from dualfit.kernels.sharded import ShardedRows
from dualfit.kernels.stored import held_if_costly
from dualfit.kernels.training import KernelChoice, TrainingSet
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import joined_names
from dualfit.runtime.status import Status
from dualfit.solvers.svm.calibration_folds import held_out_weights
from dualfit.solvers.svm.hard_margin import NotSeparableError
from dualfit.solvers.svm.machines import Machine, centre_and_spread, fit_one_class, fit_regression
from dualfit.solvers.svm.monomials import Fallback
from dualfit.solvers.svm.one_vs_one import by_pair, fit_pairs, largest_nu
from dualfit.solvers.svm.problem import Settings
from dualfit.solvers.svm.products import has_time

HARD_TUBE_PRICE = 1e8


class Trained(NamedTuple):
    """Support vectors lie in the order of their classes. Of two classes, the second is positive."""

    function: Function
    support: Array
    vectors: Matrix  # X[support], unless the kernel is given
    counts: Array  # of support vectors, for each class
    gamma: float
    machine: Machine  # its coefficients have a row for each support vector


@dataclass(frozen=True)
class Trainer:
    """`start` is a guess at the coefficients, with a column for each of the user's rows."""

    kernel: KernelChoice
    settings: Settings
    budget: Budget
    C: float = 1.0
    nu: float | None = None
    start: Array | None = None

    def classifier(
        self, X: Any, labels: Array, weights: Array, factors: Array, calibrate: bool
    ) -> Trained:
        """Fit a classifier. `weights` include the classes' `factors`, and `labels` count from 0.

        A class without weight keeps its place, and loses to every other.
        """
        data, fallback = self.training_set(X, labels, weights, n_classes=len(factors))
        sign = -1.0 if len(factors) == 2 else 1.0
        if self.nu is not None and self.nu > largest_nu(data) * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: the classes' weights allow at most "
                f"nu={math.floor(largest_nu(data) * 1e6) / 1e6 or largest_nu(data):g}."
            )
        capacities = np.where(weights > 0, self.C, 0) * weights
        guess = self._guess(data)
        held = None
        if calibrate:  # to the classes' frequencies, whatever their factors
            rows = None if data.is_given or isinstance(X, ShardedRows) else X
            held = held_out_weights(rows, data.distinct, weights) / factors[data.labels]
        bounds = data.distinct.total(capacities)
        guess = None if guess is None else sign * guess

        def fit(data: TrainingSet, settings: Settings) -> Machine:
            settings = settings_for(data, settings)
            return fit_pairs(
                data, len(factors), bounds, self.nu, held, guess, settings, self.budget
            )

        try:
            data, machine = self._solved(data, fallback, fit)
        except NotSeparableError as error:
            raise error.among(data.distinct.first, sign) from None
        machine = machine.negated() if sign < 0 else machine
        return _trained(X, data, machine, capacities if self.nu is None else None, len(factors))

    def regressor(self, X: Any, y: Array, weights: Array, epsilon: float | None) -> Trained:
        data, fallback = self.training_set(X, np.unique(y, return_inverse=True)[1], weights)
        given = {"nu": self.nu, "epsilon": epsilon}
        tube = {name: float(value) for name, value in given.items() if value is not None}

        def capacities(data: TrainingSet) -> Array:
            if math.inf > self.C:
                return self.C * weights
            # Any price that no multiplier reaches gives the same solution.
            price = HARD_TUBE_PRICE * centre_and_spread(y, weights)[1]
            price /= data.matrix.diagonal.mean() or 1
            return np.asarray(price / weights[weights > 0].min() * weights)

        def fit(data: TrainingSet, settings: Settings) -> Machine:
            bounds = data.distinct.total(capacities(data))
            settings = settings_for(data, settings)
            machine = fit_regression(
                data, y[data.distinct.first], bounds, tube, self._guess(data), settings, self.budget
            )
            if math.inf == self.C and (abs(machine.coefficients[:, 0]) >= bounds).any():
                raise ValueError(
                    "With C=inf every row must lie within epsilon, but no function "
                    "that float64 can find does that. Set a finite C."
                )
            return machine

        data, machine = self._solved(data, fallback, fit)
        return _trained(X, data, machine, capacities(data), 1)

    def one_class(self, X: Any, weights: Array) -> Trained:
        assert self.nu is not None
        nu = float(self.nu)
        labels = np.zeros(len(weights), np.intp)

        def fit(data: TrainingSet, settings: Settings) -> Machine:
            return fit_one_class(data, nu, self._guess(data), settings, self.budget)

        data, machine = self._solved(*self.training_set(X, labels, weights, may_shift=False), fit)
        return _trained(X, data, machine, weights, 1)

    def training_set(
        self, X: Any, labels: Array, weights: Array, may_shift: bool = True, n_classes: int = 2
    ) -> tuple[TrainingSet, Fallback]:
        """Return the rows with the matrix to try first, and the rules for leaving that matrix."""
        is_remote = isinstance(X, ShardedRows) or self.kernel.device == "cuda"
        fallback = Fallback(self.C, n_classes, is_remote)
        room = self.settings.cache_bytes
        data = TrainingSet(
            X, labels, weights, self.kernel, room, may_shift, fallback.prefers_monomials
        )
        return data, fallback

    def _solved(
        self, data: TrainingSet, fallback: Fallback, fit: Callable[[TrainingSet, Settings], Machine]
    ) -> tuple[TrainingSet, Machine]:
        """Fit on the kernel, or else on its monomials. Return the set that gave the machine too."""

        def attempt(data: TrainingSet, settings: Settings) -> tuple[TrainingSet, Machine]:
            if has_time(len(data.labels) ** 2 / 2 * data.matrix.entry_work, self.budget):
                data.matrix = held_if_costly(data.matrix, settings.threads)
            return data, fit(data, settings)

        try:
            _, first = attempt(data, fallback.first_settings(data, self.settings))
        except ValueError:  # a hard margin or tube may exist, and be lost in the kernel's rounding
            if not (math.inf == self.C and fallback.is_at_risk(data.polynomial)):
                raise
            return attempt(data.on_monomials(), self.settings)
        if not fallback.is_due(data, self.settings, first.certificate.status):
            return data, first
        expanded, second = attempt(data.on_monomials(), self.settings)
        is_cut_short = first.certificate.status is Status.STEP_LIMIT
        if is_cut_short and is_kernel_better(first.certificate, second.certificate):
            first = fit(data, self.settings)
        if first.certificate.converged or is_kernel_better(first.certificate, second.certificate):
            return data, first
        return expanded, second

    def _guess(self, data: TrainingSet) -> Array | None:
        return None if self.start is None else data.distinct.total(self.start).T


def settings_for(data: TrainingSet, settings: Settings) -> Settings:
    """Tell the judge where a linear kernel's rows were moved from."""
    return replace(settings, origin=data.origin)


def _trained(
    X: Any, data: TrainingSet, machine: Machine, capacities: Array | None, n_classes: int
) -> Trained:
    """Share out the coefficients among the user's rows, by their `capacities` or else by weight."""
    members = data.distinct.members
    intercepts = machine.intercepts
    if capacities is None:
        shares = data.share_by_weight(machine.coefficients)
    else:
        shares = data.distinct.share(machine.coefficients, capacities)
    classes = data.labels if n_classes > 1 else 0 * data.labels
    labels = classes.repeat(np.diff(data.distinct.starts))
    chosen = np.flatnonzero(shares.any(axis=1))
    chosen = chosen[np.argsort(labels[chosen] * row_count(X) + members[chosen])]
    support = members[chosen]
    shares = shares[chosen]
    labels = labels[chosen]
    vectors = np.empty((0, 0)) if data.is_given else X[support].astype(np.float64, copy=False)
    function = data.function(support, vectors, by_pair(shares, labels), machine.w)
    if isinstance(function, LinearExpansion | PolynomialExpansion):
        intercepts = intercepts - function.shift
    counts = np.bincount(labels, minlength=n_classes)
    proof = machine.certificate
    if isinstance(function, PolynomialExpansion):
        proof = replace(proof, method=joined_names([proof.method, "monomials"]))
    machine = machine._replace(coefficients=shares, intercepts=intercepts, certificate=proof)
    return Trained(function, support, vectors, counts, data.gamma, machine)
