"""Support vector regression and novelty detection, with kernels."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin, RegressorMixin

from dualfit.design.rows import row_count
from dualfit.estimators import inputs
from dualfit.estimators.kernel_machine import RULES, KernelMachine
from dualfit.estimators.parameters import fitting
from dualfit.runtime.arrays import Array
from dualfit.runtime.watch import Watch
from dualfit.svm.machines import fit_one_class, fit_regression


class _Regressor(RegressorMixin, KernelMachine):
    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X = self._checked(X, fitting=True)
        y = inputs.targets(self, y, row_count(X), several=False)
        weights = inputs.row_weights(sample_weight, len(y))
        tube = {
            name: float(value) for name, value in vars(self).items() if name in ("epsilon", "nu")
        }
        with Watch(self.time_limit, self.verbose) as watch:
            data = self._training_set(X, np.unique(y, return_inverse=True)[1], weights)
            capacities, guess = self.C * weights, self._guess(data, len(y), 1)
            y, C = y[data.distinct.first], data.distinct.total(capacities)
            machine = fit_regression(data, y, C, tube, guess, self._settings(), watch)
        self._store(X, data, machine, capacities)
        return self

    def predict(self, X: Any) -> Array:
        return self._evaluate(X, lambda values: values[0])


class SVR(_Regressor):
    """Minimises ½‖w‖² + C Σ weightᵢ · max(0, |yᵢ − wᵀφ(xᵢ) − b| − epsilon).

    Parameters and attributes are those of `sklearn.svm.SVR` and of `dualfit.SVC`. The KKT
    violation, and so `tol`, is relative to the spread of y.
    """

    def __init__(
        self,
        *,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 2000,
        verbose: bool = False,
        max_iter: int = -1,
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())


class NuSVR(_Regressor):
    """`SVR` with epsilon chosen so that at most the share `nu` of the weight lies outside it."""

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 2000,
        verbose: bool = False,
        max_iter: int = -1,
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())


class OneClassSVM(OutlierMixin, KernelMachine):
    """Finds a region that leaves out at most the share `nu` of the training rows' weight.

    Parameters and attributes are those of `sklearn.svm.OneClassSVM` and of `dualfit.SVC`.
    """

    def __init__(
        self,
        *,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 2000,
        verbose: bool = False,
        max_iter: int = -1,
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())

    @fitting(RULES)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X = self._checked(X, fitting=True)
        weights = inputs.row_weights(sample_weight, row_count(X))
        with Watch(self.time_limit, self.verbose) as watch:
            data = self._training_set(X, np.zeros(len(weights), np.intp), weights, may_shift=False)
            guess = self._guess(data, len(weights), 1)
            machine = fit_one_class(data, float(self.nu), guess, self._settings(), watch)
        self._store(X, data, machine, weights)
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Any) -> Array:
        """Positive inside the region, and negative outside."""
        return self._evaluate(X, lambda values: values[0])

    def score_samples(self, X: Any) -> Array:
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Array:
        return self._evaluate(X, lambda values: np.where(values[0] >= 0, 1, -1), only_sign=True)
