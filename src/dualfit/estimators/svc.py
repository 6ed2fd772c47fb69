"""Support vector classification with kernels."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from dualfit.data.layout import with_layout
from dualfit.data.rows import row_count
from dualfit.estimators import inputs, landmarks
from dualfit.estimators.base import Classifier
from dualfit.estimators.classes import Classes
from dualfit.estimators.kernel_machine import RULES, KernelMachine
from dualfit.estimators.lazy import lazily
from dualfit.estimators.parameters import fitting
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.solvers.svm.decisions import probabilities, scores, winners
from dualfit.solvers.svm.one_vs_one import pair_count
from dualfit.solvers.svm.training import Trained


def _has_probabilities(model: Any) -> bool:
    if model.probability == "deprecated" or not model.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class _Classifier(Classifier, KernelMachine):
    _precedence: Array | None = None  # of the classes in a tie, for a model read from LIBSVM's file

    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        budget = Budget(self.time_limit, self.verbose)
        if getattr(self, "landmarks", None) and self._fits_landmarks(X, y, sample_weight, budget):
            return self
        X = self._checked(X, fitting=True)
        classes = Classes(self, y, sample_weight, row_count(X))
        n_classes = len(classes.names)
        budget.parts = pair_count(n_classes)
        with budget:
            trained = self._trainer(budget, row_count(X), n_classes - 1).classifier(
                X, classes.labels, classes.weights, classes.factors, hasattr(self, "predict_proba")
            )
        self._conclude_classes(trained, X, classes.names, classes.factors)
        return self

    def _fits_landmarks(self, X: Any, y: Any, sample_weight: Any, budget: Budget) -> bool:
        """Fit on landmarks, unless the exact fit is the same model. Tell whether it did."""
        rows, names, totals, factors = landmarks.class_rows(self, X, y, sample_weight)
        budget.parts = pair_count(len(names))
        with budget:
            if (trainer := self._landmark_trainer(rows, budget)) is None:
                return False
            trained = trainer.classifier(rows, totals, factors, hasattr(self, "predict_proba"))
        self._conclude_classes(trained, rows, names, factors)
        return True

    def _conclude_classes(self, trained: Trained, X: Any, names: Array, factors: Array) -> None:
        self.classes_ = names
        self.class_weight_ = factors
        self._sigmoids = trained.machine.sigmoids
        self._precedence = None
        self._conclude(trained, X)

    @available_if(_has_probabilities)
    @lazily
    def predict_proba(self, X: Any) -> Array:
        """Return calibrated probabilities. Near the boundary, `predict` may pick another class."""
        inputs.require_fitted(self)
        sigmoids = self._sigmoids
        n_classes = len(self.classes_)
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
        """Return one value for two classes, or one for each class ("ovr") or each pair ("ovo")."""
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
    """C-support vector classification.

    For each pair of classes, it minimises ½‖w‖² + C Σ weightᵢ · max(0, 1 − yᵢ(wᵀφ(xᵢ) + b)). The
    pairs then vote.

    Parameters
    ----------
    C : float, default=1.0
        The price of a unit of loss. `math.inf` asks for a hard margin, and raises
        `NotSeparableError` if there is none.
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
    probability : bool, default=False
        Whether to calibrate `predict_proba`, by Platt's sigmoid on five held-out folds.
    tol : float, default=0.001
        Bounds both the relative duality gap and the KKT violation, which is in units of the margin
        or of the spread of y.
    cache_size : float, default=2000
        The most megabytes for kernel values.
    class_weight : dict or 'balanced', default=None
        Multiplies the weights of each class's rows. 'balanced' gives every class the same total.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    max_iter : int, default=-1
        The most steps. With -1, a fit that makes no progress stops by itself.
    decision_function_shape : {'ovr', 'ovo'}, default='ovr'
        Whether `decision_function` has a column for each class, or for each pair.
    break_ties : bool, default=False
        Whether the decision values settle a tied vote. Otherwise the first class wins.
    random_state : int or RandomState, default=None
        Seeds the choice of `landmarks`, where None is 0. The fit is otherwise deterministic.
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

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in order, with any that had no weight.
    class_weight_ : ndarray of shape (n_classes,)
        The factor of each class's weights.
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
    probA_ : ndarray of shape (n_pairs,)
        With `probability`: a pair's first class has the probability 1 / (1 + exp(A·f + B)).
    probB_ : ndarray of shape (n_pairs,)
        The B of that formula.
    margin_ : float
        2 / ‖w‖, for two classes.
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
    >>> from dualfit import SVC
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = SVC(C=10).fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.99, True)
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
        landmarks: int | None = None,
    ) -> None:
        self._set(locals())

    @property
    def margin_(self) -> float:
        """Return 2 / ‖w‖ for two classes, or NaN if the kernel is not positive semi-definite."""
        inputs.require_fitted(self)
        if len(self.classes_) != 2:
            raise AttributeError("margin_ is only available for two classes")
        # The dual objective is Σα − ½‖w‖².
        squared = 2 * (abs(self.dual_coef_).sum() - self.certificate_.dual)
        if self.certificate_.landmarks:
            a = with_layout(self.dual_coef_, False)[0]
            squared = a @ self._function(self.support_vectors_, np.transpose, 1)[:, 0]
        elif self.kernel == "linear":
            squared = (self.coef_ @ self.coef_.T).sum()
        return math.inf if squared <= 0 else 2 / math.sqrt(squared)


class NuSVC(_Classifier):
    """ν-support vector classification: `SVC` with C chosen through `nu`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight violates the margin or the tube, and at least this share is
        in support vectors.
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
    probability : bool, default=False
        Whether to calibrate `predict_proba`, by Platt's sigmoid on five held-out folds.
    tol : float, default=0.001
        Bounds both the relative duality gap and the KKT violation, which is in units of the margin
        or of the spread of y.
    cache_size : float, default=2000
        The most megabytes for kernel values.
    class_weight : dict or 'balanced', default=None
        Multiplies the weights of each class's rows. 'balanced' gives every class the same total.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    max_iter : int, default=-1
        The most steps. With -1, a fit that makes no progress stops by itself.
    decision_function_shape : {'ovr', 'ovo'}, default='ovr'
        Whether `decision_function` has a column for each class, or for each pair.
    break_ties : bool, default=False
        Whether the decision values settle a tied vote. Otherwise the first class wins.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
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
    classes_ : ndarray of shape (n_classes,)
        The labels, in order, with any that had no weight.
    class_weight_ : ndarray of shape (n_classes,)
        The factor of each class's weights.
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
    probA_ : ndarray of shape (n_pairs,)
        With `probability`: a pair's first class has the probability 1 / (1 + exp(A·f + B)).
    probB_ : ndarray of shape (n_pairs,)
        The B of that formula.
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
    >>> from dualfit import NuSVC
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = NuSVC(nu=0.1).fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.99, True)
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
