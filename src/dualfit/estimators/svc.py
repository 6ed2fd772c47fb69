"""Support vector classification with kernels."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from dualfit.design.rows import row_count
from dualfit.estimators import inputs
from dualfit.estimators.base import Classifier
from dualfit.estimators.classes import Classes
from dualfit.estimators.kernel_machine import RULES, KernelMachine
from dualfit.estimators.lazy import lazily
from dualfit.estimators.parameters import fitting
from dualfit.runtime.arrays import Array
from dualfit.runtime.watch import Watch
from dualfit.svm.decisions import probabilities, scores, winners
from dualfit.svm.one_vs_one import pair_count


def _has_probabilities(model: Any) -> bool:
    if model.probability == "deprecated" or not model.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class _Classifier(Classifier, KernelMachine):
    _precedence: Array | None = None  # of the classes in a tie, for a model read from LIBSVM's file

    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X = self._checked(X, fitting=True)
        classes = Classes(self, y, sample_weight, row_count(X))
        n_classes, calibrate = len(classes.names), hasattr(self, "predict_proba")
        with Watch(self.time_limit, self.verbose, pair_count(n_classes)) as watch:
            trained = self._trainer(watch, row_count(X), n_classes - 1).classifier(
                X, classes.labels, classes.weights, classes.factors, calibrate
            )
        self.classes_, self.class_weight_ = classes.names, classes.factors
        self._sigmoids, self._precedence = trained.machine.sigmoids, None
        self._conclude(trained, X)
        return self

    @available_if(_has_probabilities)
    @lazily
    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities. Near the boundary, `predict` may not pick the likeliest."""
        inputs.require_fitted(self)
        sigmoids, n_classes = self._sigmoids, len(self.classes_)
        if sigmoids is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._evaluate(X, lambda values: probabilities(values, sigmoids, n_classes))

    @property
    def probA_(self) -> Array:
        """In LIBSVM's convention, a pair's first class has probability 1 / (1 + exp(A·f + B))."""
        return np.empty(0) if self._sigmoids is None else -self._sigmoids[:, 0]

    @property
    def probB_(self) -> Array:
        sign = 1 if len(self.classes_) == 2 else -1
        return np.empty(0) if self._sigmoids is None else sign * self._sigmoids[:, 1]

    @available_if(_has_probabilities)
    @lazily
    def predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @lazily
    def decision_function(self, X: Any) -> Array:
        """One value for two classes; else one for each class ("ovr") or each pair ("ovo")."""
        return self._evaluate(X, self._decisions)

    def _decisions(self, values: Array) -> Array:
        if len(self.classes_) == 2:
            return np.asarray(values[0])
        is_paired = self.decision_function_shape == "ovo"
        return values.T if is_paired else scores(values, len(self.classes_)).T

    @lazily
    def predict(self, X: Any) -> Array:
        inputs.require_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return self.classes_[self._evaluate(X, self._winners, only_sign=True)]

    def _winners(self, values: Array) -> Array:
        if self.break_ties and len(self.classes_) > 2:
            return scores(values, len(self.classes_)).argmax(axis=0)
        return winners(values, len(self.classes_), self._precedence)


class SVC(_Classifier):
    """C-support vector classification, with a duality-gap certificate in `certificate_`.

    Minimises ½‖w‖² + C Σ weightᵢ · max(0, 1 − yᵢ(wᵀφ(xᵢ) + b)) for each pair of classes.
    Parameters and attributes are those of `sklearn.svm.SVC`, and these:

    Parameters
    ----------
    C : float
        `math.inf` asks for a hard margin, and raises `NotSeparableError` if there is none.
    kernel : str or callable
        Also "laplacian", exp(−γ‖x − z‖₁).
    tol : float
        Bounds both the KKT violation and the relative duality gap.
    warm_start : bool
        Start from the last fit, whose rows must be the first rows of this one.
    time_limit : float, optional
        Seconds after which the fit returns what it has, with a `ConvergenceWarning`.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.
    verbose : bool
        Show a progress bar.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 2000,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())

    @property
    def margin_(self) -> float:
        """2 / ‖w‖, for two classes. NaN if the kernel is not positive semi-definite."""
        inputs.require_fitted(self)
        if len(self.classes_) != 2:
            raise AttributeError("margin_ is only available for two classes")
        # The dual objective is Σα − ½‖w‖².
        squared = 2 * (abs(self.dual_coef_).sum() - self.certificate_.dual)
        if self.kernel == "linear":
            squared = (self.coef_ @ self.coef_.T).sum()
        return math.inf if squared <= 0 else 2 / math.sqrt(squared)


class NuSVC(_Classifier):
    """ν-support vector classification: `SVC` with C chosen through `nu`.

    At most the share `nu` of the weight violates the margin, and at least that share is in support
    vectors. Parameters and attributes are those of `sklearn.svm.NuSVC` and of `SVC`.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 2000,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())
