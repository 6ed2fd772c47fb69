"""Support vector regression and novelty detection, with kernels."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from dualfit.data.rows import row_count
from dualfit.estimators import inputs, landmarks
from dualfit.estimators.base import Regressor
from dualfit.estimators.kernel_machine import RULES, KernelMachine
from dualfit.estimators.lazy import lazily
from dualfit.estimators.parameters import fitting
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget


class _Regressor(Regressor, KernelMachine):
    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        budget = Budget(self.time_limit, self.verbose)
        if getattr(self, "landmarks", None) and self._fits_landmarks(X, y, sample_weight, budget):
            return self
        X = self._checked(X, fitting=True)
        y = inputs.targets(self, y, row_count(X), several=False)
        weights = inputs.row_weights(sample_weight, len(y))
        with budget:
            trainer = self._trainer(budget, len(y))
            trained = trainer.regressor(X, y, weights, getattr(self, "epsilon", None))
        self._conclude(trained, X)
        return self

    def _fits_landmarks(self, X: Any, y: Any, sample_weight: Any, budget: Budget) -> bool:
        """Fit on landmarks, unless the exact fit is the same model. Tell whether it did."""
        rows, _ = landmarks.regression_rows(self, X, y, sample_weight, several=False)
        with budget:
            if (trainer := self._landmark_trainer(rows, budget)) is None:
                return False
            trained = trainer.regressor(rows, self.epsilon)
        self._conclude(trained, rows)
        return True

    @lazily
    def predict(self, X: Any) -> Array:
        return self._evaluate(X, lambda values: values[0])


class SVR(_Regressor):
    """ε-support vector regression.

    It minimises ½‖w‖² + C Σ weightᵢ · max(0, |yᵢ − wᵀφ(xᵢ) − b| − epsilon).

    Parameters
    ----------
    kernel : str or callable, default='rbf'
        'rbf', 'linear', 'poly', 'sigmoid', 'laplacian' or 'precomputed'; or a function that takes
        two collections of rows, and returns their matrix.
    degree : int, default=3
        The degree of the polynomial kernel.
    gamma : float, 'scale' or 'auto', default='scale'
        The kernel's γ. 'scale' is 1 / (n_features · X.var()), and 'auto' is 1 / n_features.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    tol : float, default=0.001
        Bounds both the relative duality gap and the KKT violation, which is in units of the margin
        or of the spread of y.
    C : float, default=1.0
        The price of a unit of loss. A larger C regularises less.
    epsilon : float, default=0.1
        Half the width of the tube within which an error costs nothing.
    shrinking : bool, default=True
        Whether to set aside the variables that have settled. The solution is the same.
    cache_size : float, default=2000
        The most megabytes for kernel values.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    max_iter : int, default=-1
        The most steps. With -1, a fit that makes no progress stops by itself.
    warm_start : bool, default=False
        Whether to start from the last fit, whose rows must be the first rows of this one.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    device : {'cpu', 'cuda'}, default='cpu'
        Where matrices are multiplied. 'cuda' needs CuPy, and has never run on a GPU.
    landmarks : int, default=None
        If given, the model is the optimum among the functions on at most so many rows, which are
        chosen from the data. The time then grows only linearly with the rows. None is the exact
        fit.
    random_state : int or RandomState, default=None
        Seeds the choice of `landmarks`, where None is 0. The fit is otherwise deterministic.

    Attributes
    ----------
    support_ : ndarray of shape (n_support,)
        The rows whose multipliers are not zero.
    support_vectors_ : ndarray or sparse matrix of shape (n_support, n_features)
        The rows `support_`. It is empty if the kernel is precomputed or callable.
    n_support_ : ndarray
        The number of support vectors, for each class if there are classes.
    dual_coef_ : ndarray of shape (n_classes - 1, n_support) or (1, n_support)
        The signed multipliers, laid out as in LIBSVM. With `landmarks`, their coefficients in each
        pair's function.
    intercept_ : ndarray of shape (n_outputs,)
        The bias b. A classifier has one for each pair of classes.
    coef_ : ndarray or sparse matrix of shape (n_outputs, n_features)
        w, with the linear kernel.
    n_iter_ : int or ndarray
        The solver's steps.
    fit_status_ : int
        0 if the fit converged, and otherwise 1.
    shape_fit_ : tuple of int
        The shape of X.
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import SVR
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = SVR(C=100).fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.67, True)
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
        landmarks: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._set(locals())


class NuSVR(_Regressor):
    """ν-support vector regression: `SVR` with epsilon chosen through `nu`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight violates the margin or the tube, and at least this share is
        in support vectors.
    C : float, default=1.0
        The price of a unit of loss. A larger C regularises less.
    kernel : str or callable, default='rbf'
        'rbf', 'linear', 'poly', 'sigmoid', 'laplacian' or 'precomputed'; or a function that takes
        two collections of rows, and returns their matrix.
    degree : int, default=3
        The degree of the polynomial kernel.
    gamma : float, 'scale' or 'auto', default='scale'
        The kernel's γ. 'scale' is 1 / (n_features · X.var()), and 'auto' is 1 / n_features.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    shrinking : bool, default=True
        Whether to set aside the variables that have settled. The solution is the same.
    tol : float, default=0.001
        Bounds both the relative duality gap and the KKT violation, which is in units of the margin
        or of the spread of y.
    cache_size : float, default=2000
        The most megabytes for kernel values.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    max_iter : int, default=-1
        The most steps. With -1, a fit that makes no progress stops by itself.
    warm_start : bool, default=False
        Whether to start from the last fit, whose rows must be the first rows of this one.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    device : {'cpu', 'cuda'}, default='cpu'
        Where matrices are multiplied. 'cuda' needs CuPy, and has never run on a GPU.

    Attributes
    ----------
    support_ : ndarray of shape (n_support,)
        The rows whose multipliers are not zero.
    support_vectors_ : ndarray or sparse matrix of shape (n_support, n_features)
        The rows `support_`. It is empty if the kernel is precomputed or callable.
    n_support_ : ndarray
        The number of support vectors, for each class if there are classes.
    dual_coef_ : ndarray of shape (n_classes - 1, n_support) or (1, n_support)
        The signed multipliers, laid out as in LIBSVM. With `landmarks`, their coefficients in each
        pair's function.
    intercept_ : ndarray of shape (n_outputs,)
        The bias b. A classifier has one for each pair of classes.
    coef_ : ndarray or sparse matrix of shape (n_outputs, n_features)
        w, with the linear kernel.
    n_iter_ : int or ndarray
        The solver's steps.
    fit_status_ : int
        0 if the fit converged, and otherwise 1.
    shape_fit_ : tuple of int
        The shape of X.
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import NuSVR
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = NuSVR(C=100).fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.66, True)
    """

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
    """Novelty detection: a region that leaves out at most the share `nu` of the weight.

    Parameters
    ----------
    kernel : str or callable, default='rbf'
        'rbf', 'linear', 'poly', 'sigmoid', 'laplacian' or 'precomputed'; or a function that takes
        two collections of rows, and returns their matrix.
    degree : int, default=3
        The degree of the polynomial kernel.
    gamma : float, 'scale' or 'auto', default='scale'
        The kernel's γ. 'scale' is 1 / (n_features · X.var()), and 'auto' is 1 / n_features.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    tol : float, default=0.001
        Bounds both the relative duality gap and the KKT violation, which is in units of the margin
        or of the spread of y.
    nu : float, default=0.5
        At most this share of the weight violates the margin or the tube, and at least this share is
        in support vectors.
    shrinking : bool, default=True
        Whether to set aside the variables that have settled. The solution is the same.
    cache_size : float, default=2000
        The most megabytes for kernel values.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    max_iter : int, default=-1
        The most steps. With -1, a fit that makes no progress stops by itself.
    warm_start : bool, default=False
        Whether to start from the last fit, whose rows must be the first rows of this one.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    device : {'cpu', 'cuda'}, default='cpu'
        Where matrices are multiplied. 'cuda' needs CuPy, and has never run on a GPU.

    Attributes
    ----------
    support_ : ndarray of shape (n_support,)
        The rows whose multipliers are not zero.
    support_vectors_ : ndarray or sparse matrix of shape (n_support, n_features)
        The rows `support_`. It is empty if the kernel is precomputed or callable.
    n_support_ : ndarray
        The number of support vectors, for each class if there are classes.
    dual_coef_ : ndarray of shape (n_classes - 1, n_support) or (1, n_support)
        The signed multipliers, laid out as in LIBSVM. With `landmarks`, their coefficients in each
        pair's function.
    intercept_ : ndarray of shape (n_outputs,)
        The bias b. A classifier has one for each pair of classes.
    offset_ : ndarray of shape (1,)
        `score_samples` less this is `decision_function`.
    coef_ : ndarray or sparse matrix of shape (n_outputs, n_features)
        w, with the linear kernel.
    n_iter_ : int or ndarray
        The solver's steps.
    fit_status_ : int
        0 if the fit converged, and otherwise 1.
    shape_fit_ : tuple of int
        The shape of X.
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import OneClassSVM
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> OneClassSVM(nu=0.1).fit(X).predict([X.mean(axis=0), [9, 9, 9, 9]])
    array([ 1, -1])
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
        with Budget(self.time_limit, self.verbose) as budget:
            trained = self._trainer(budget, len(weights)).one_class(X, weights)
        self._conclude(trained, X)
        return self

    @property
    def offset_(self) -> Array:
        return -self.intercept_

    @lazily
    def decision_function(self, X: Any) -> Array:
        """Return a value that is positive inside the region, and negative outside."""
        return self._evaluate(X, lambda values: values[0])

    @lazily
    def score_samples(self, X: Any) -> Array:
        return self.decision_function(X) + self.offset_

    @lazily
    def predict(self, X: Any) -> Array:
        return self._evaluate(X, lambda values: np.where(values[0] >= 0, 1, -1), only_sign=True)
