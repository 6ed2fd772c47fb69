"""From checked rows and labels to a trained kernel machine, in terms of the user's rows."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dualfit.design.rows import row_count
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.polynomial import Need, PolynomialExpansion
from dualfit.kernels.sharded import ShardedRows
from dualfit.kernels.stored import held_if_costly
from dualfit.kernels.training import Function, KernelChoice, TrainingSet
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.watch import Watch
from dualfit.svm.calibration_folds import held_out_weights
from dualfit.svm.hard_margin import NotSeparableError
from dualfit.svm.machines import Machine, centre_and_spread, fit_one_class, fit_regression
from dualfit.svm.one_vs_one import by_pair, fit_pairs, largest_nu
from dualfit.svm.problem import Settings
from dualfit.svm.products import has_time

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
    watch: Watch
    C: float = 1.0
    nu: float | None = None
    start: Array | None = None

    def classifier(
        self, X: Any, labels: Array, weights: Array, factors: Array, calibrate: bool
    ) -> Trained:
        """`weights` include the `factors` of the rows' classes, whose `labels` count from 0.

        A class without weight keeps its place, and loses to every other.
        """
        data = self._data(X, labels, weights, n_classes=len(factors))
        sign = -1.0 if len(factors) == 2 else 1.0
        if self.nu is not None and self.nu > largest_nu(data) * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: the classes' weights allow at most "
                f"nu={math.floor(largest_nu(data) * 1e6) / 1e6 or largest_nu(data):g}."
            )
        capacities, guess = np.where(weights > 0, self.C, 0) * weights, self._guess(data)
        held = None
        if calibrate:  # to the classes' frequencies, whatever their factors
            rows = None if data.is_given or isinstance(X, ShardedRows) else X
            held = held_out_weights(rows, data.distinct, weights) / factors[data.labels]
        try:
            machine = fit_pairs(
                data,
                len(factors),
                data.distinct.total(capacities),
                self.nu,
                held,
                None if guess is None else sign * guess,
                settings_for(data, self.settings),
                self.watch,
            )
        except NotSeparableError as error:
            raise error.among(data.distinct.first, sign) from None
        machine = machine.negated() if sign < 0 else machine
        return _trained(X, data, machine, capacities if self.nu is None else None, len(factors))

    def regressor(self, X: Any, y: Array, weights: Array, epsilon: float | None) -> Trained:
        data = self._data(X, np.unique(y, return_inverse=True)[1], weights)
        C, tube = self.C, {"nu": self.nu, "epsilon": epsilon}
        if math.inf == C:  # any price that no multiplier reaches gives the same solution
            C = (
                HARD_TUBE_PRICE
                * centre_and_spread(y, weights)[1]
                / (data.matrix.diagonal.mean() or 1)
            )
            C /= weights[weights > 0].min()
        capacities = C * weights
        machine = fit_regression(
            data,
            y[data.distinct.first],
            data.distinct.total(capacities),
            {name: float(value) for name, value in tube.items() if value is not None},
            self._guess(data),
            settings_for(data, self.settings),
            self.watch,
        )
        is_bound = abs(machine.coefficients[:, 0]) >= data.distinct.total(capacities)
        if math.inf == self.C and is_bound.any():
            raise ValueError(
                "With C=inf every row must lie within epsilon, but no function "
                "that float64 can find does that. Set a finite C."
            )
        return _trained(X, data, machine, capacities, 1)

    def one_class(self, X: Any, weights: Array) -> Trained:
        assert self.nu is not None
        data = self._data(X, np.zeros(len(weights), np.intp), weights, may_shift=False)
        machine = fit_one_class(data, float(self.nu), self._guess(data), self.settings, self.watch)
        return _trained(X, data, machine, weights, 1)

    def _data(
        self, X: Any, labels: Array, weights: Array, may_shift: bool = True, n_classes: int = 2
    ) -> TrainingSet:
        need = Need.of_svm(self.C, n_classes)
        data = TrainingSet(
            X, labels, weights, self.kernel, self.settings.cache_bytes, may_shift, need
        )
        if has_time(len(data.labels) ** 2 / 2 * data.matrix.entry_work, self.watch):
            data.matrix = held_if_costly(data.matrix, self.settings.threads)
        return data

    def _guess(self, data: TrainingSet) -> Array | None:
        return None if self.start is None else data.distinct.total(self.start).T


def settings_for(data: TrainingSet, settings: Settings) -> Settings:
    """Tell the judge where a linear kernel's rows were moved from."""
    return replace(settings, origin=data.origin)


def _trained(
    X: Any, data: TrainingSet, machine: Machine, capacities: Array | None, n_classes: int
) -> Trained:
    """`capacities` bound the user's rows' coefficients. If None, copies share by weight."""
    members, intercepts = data.distinct.members, machine.intercepts
    if capacities is None:
        shares = data.share_by_weight(machine.coefficients)
    else:
        shares = data.distinct.share(machine.coefficients, capacities)
    classes = data.labels if n_classes > 1 else 0 * data.labels
    labels = classes.repeat(np.diff(data.distinct.starts))
    chosen = np.flatnonzero(shares.any(axis=1))
    chosen = chosen[np.argsort(labels[chosen] * row_count(X) + members[chosen])]
    support, shares, labels = members[chosen], shares[chosen], labels[chosen]
    vectors = np.empty((0, 0)) if data.is_given else X[support].astype(np.float64, copy=False)
    function = data.function(support, vectors, by_pair(shares, labels), machine.w)
    if isinstance(function, LinearExpansion | PolynomialExpansion):
        intercepts = intercepts - function.shift
    counts = np.bincount(labels, minlength=n_classes)
    machine = machine._replace(coefficients=shares, intercepts=intercepts)
    return Trained(function, support, vectors, counts, data.gamma, machine)
