"""Support vector regression and novelty detection, with kernels."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from dualfit.design.rows import row_count
from dualfit.estimators import inputs
from dualfit.estimators.base import Regressor
from dualfit.estimators.kernel_machine import RULES, KernelMachine
from dualfit.estimators.lazy import lazily
from dualfit.estimators.parameters import fitting
from dualfit.runtime.arrays import Array
from dualfit.runtime.watch import Watch


class _Regressor(Regressor, KernelMachine):
    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X = self._checked(X, fitting=True)
        y = inputs.targets(self, y, row_count(X), several=False)
        weights = inputs.row_weights(sample_weight, len(y))
        with Watch(self.time_limit, self.verbose) as watch:
            trainer = self._trainer(watch, len(y))
            trained = trainer.regressor(X, y, weights, getattr(self, "epsilon", None))
        self._conclude(trained, X)
        return self

    @lazily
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
            trained = self._trainer(watch, len(weights)).one_class(X, weights)
        self._conclude(trained, X)
        return self

    @property
    def offset_(self) -> Array:
        return -self.intercept_

    @lazily
    def decision_function(self, X: Any) -> Array:
        """Positive inside the region, and negative outside."""
        return self._evaluate(X, lambda values: values[0])

    @lazily
    def score_samples(self, X: Any) -> Array:
        return self.decision_function(X) + self.offset_

    @lazily
    def predict(self, X: Any) -> Array:
        return self._evaluate(X, lambda values: np.where(values[0] >= 0, 1, -1), only_sign=True)
