"""Kernel ridge as the user poses it, and the model that any of its methods returns.

minimise ½ Σ wᵢ (yᵢ − f(xᵢ) − b)² + ½ λ ‖f‖²
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dualfit.data.rows import Rows
from dualfit.kernels.model import Function
from dualfit.kernels.polynomial import Polynomial
from dualfit.kernels.sharded import gathered
from dualfit.kernels.training import KernelChoice, TrainingSet
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.status import Status
from dualfit.solvers.kernel_ridge.certificate import Verdict
from dualfit.solvers.kernel_ridge.features import Features
from dualfit.solvers.kernel_ridge.operator import Operator, has_limit
from dualfit.solvers.least_squares import Limits

if TYPE_CHECKING:
    from dualfit.solvers.kernel_ridge.feature_ridge import FeatureFit

THREADED_BLAS_ROWS = 600  # on fewer, BLAS's threads cost more than they save


@dataclass(frozen=True)
class KernelData:
    """The rows, their targets and the kernel: all but the penalty."""

    X: Matrix
    Y: Array  # a column for each target
    weights: Array
    choice: KernelChoice
    centred: bool
    threads: int
    cache_bytes: float

    @cached_property
    def rows(self) -> Matrix:
        """Return X, in this process."""
        return gathered(self.X)

    @cached_property
    def polynomial(self) -> Polynomial | None:
        """Return the kernel, if it is a polynomial whose monomials are affordable."""
        if self.choice.kernel != "poly":
            return None
        kept = self.weights.nonzero()[0]
        rows = Rows.of(self.rows)

        def moments(about: float) -> Array:
            return rows.moments(about)[:, kept]

        kernel = self.choice.resolved(moments, self.weights[kept], self.X.shape[1])
        return Polynomial.of(kernel, self.rows, moments(0.0)[1], self.weights[kept])

    @property
    def has_features(self) -> bool:
        """Tell whether the kernel is the product of features that can be written out."""
        return self.choice.kernel == "linear" or self.polynomial is not None

    def features(self) -> Features:
        """Write them out."""
        if self.polynomial is None:
            return Features.linear(self.rows)
        return Features.polynomial(self.rows, self.polynomial.terms(), self.weights)

    def training_set(self, budget: Budget, may_merge: bool = False) -> TrainingSet:
        """Make the kernel matrix. Rows stay in their order, unless equal ones `may_merge`."""
        n = len(self.weights)
        if may_merge and not self.choice.is_given:
            labels = np.zeros(n, np.intp)
            return TrainingSet(
                self.X, labels, self.weights, self.choice, self.cache_bytes, gathered=self.rows
            )
        labels = np.arange(n)
        if callable(self.choice.kernel) and has_limit(budget):
            # One call of the user's function for all of K may take too long.
            uncached = TrainingSet(self.X, labels, self.weights, self.choice, 0)
            if not self.operator(uncached, self.weights).has_time(budget, passes=1):
                return uncached
        return TrainingSet(self.X, labels, self.weights, self.choice, self.cache_bytes)

    def operator(self, training: TrainingSet, weights: Array) -> Operator:
        """Pose the system on those of the unmerged `training` rows that have `weights`."""
        rows = weights[training.distinct.first].nonzero()[0]
        own = training.distinct.first[rows]
        return Operator(
            training.matrix, rows, self.Y[own], weights[own], self.centred, self.threads
        )


class Problem(NamedTuple):
    """The data, with a λ for each target."""

    data: KernelData
    lam: Array
    limits: Limits


class Fitted(NamedTuple):
    """A model, with what the judge says of it."""

    function: Function
    dual_coef: Array | None
    intercept: Array
    verdict: Verdict
    steps: int
    method: str
    on_features: "FeatureFit | None" = None  # which the next method on them can use

    @property
    def converged(self) -> bool:
        return bool(self.verdict.converged.all())

    def certificate(self, status: Status = Status.STALLED) -> Certificate:
        """Return its certificate. The `status` is why the solver stopped, if it fell short."""
        return self.verdict.certificate(self.steps, status, self.method)
