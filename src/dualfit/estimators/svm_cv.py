"""Kernel SVMs with C and gamma, and epsilon, chosen by cross-validation."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from dualfit.estimators import inputs, kernel_machine, landmarks
from dualfit.estimators.base import Classifier, Estimator, Regressor
from dualfit.estimators.kernel_machine import KernelMachine
from dualfit.estimators.lazy import lazily
from dualfit.estimators.parameters import NON_NEGATIVES, NONE, POSITIVES, fitting
from dualfit.estimators.svc import SVC
from dualfit.estimators.svr import SVR
from dualfit.runtime import cluster
from dualfit.runtime.arrays import Array
from dualfit.runtime.partitions import collected
from dualfit.selection.folds import CV, shuffled_splits
from dualfit.selection.grid import requests_of
from dualfit.selection.path_model import configured
from dualfit.selection.scoring import ScoringParameter, scorer_of
from dualfit.selection.search import SearchBudget, SearchResult, search
from dualfit.selection.svc_path import SvcPath
from dualfit.selection.svm_cluster import SvmOnCluster
from dualfit.selection.svm_path import SvmPath
from dualfit.selection.svr_path import SvrPath

RULES = kernel_machine.RULES | {
    "Cs": NONE | POSITIVES,
    "gammas": NONE | POSITIVES,
    "epsilons": NONE | NON_NEGATIVES,
}


class _SvmCV(Estimator):
    _machine: type[KernelMachine]
    _path_model: type[SvmPath]

    def _unfitted(self, **parameters: object) -> KernelMachine:
        return configured(self._machine, self, **parameters)

    def __sklearn_tags__(self) -> Tags:
        return self._unfitted().__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_")

    @fitting(RULES)
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the parameters, and fit on all the rows. `groups` goes to the splitter `cv`."""
        if self.landmarks:
            landmarks.require_possible(self)
        with SearchBudget(self.time_limit, self.verbose) as budget:
            sample_weight = collected(sample_weight)
            epsilons = getattr(self, "epsilons", None)
            requests = requests_of(C=self.Cs, epsilon=epsilons, gamma=self.gammas)
            local = self._path_model(self._unfitted(), X, y, sample_weight, requests)
            path_model = SvmOnCluster(local) if cluster.is_lazy(X) and cluster.client() else local
            y = local.data.y
            splits = shuffled_splits(
                self.cv, self.random_state, y, is_stratified=is_classifier(self), groups=groups, X=X
            )
            scorer = scorer_of(self._unfitted(), self.scoring, local.default_metric)
            result = search(path_model, path_model.folds(splits), scorer, budget)
        final = self._unfitted(time_limit=budget.final_time_limit(), **result.best_params)
        self._store(result, final.fit(X, y, sample_weight).set_params(time_limit=None))
        return self

    def _store(self, result: SearchResult, final: KernelMachine) -> None:
        """Keep the search's results, and show the final model's attributes as our own."""
        self.cv_results_ = result.table.cv_results()
        self.best_score_ = result.best_score
        self.best_params_ = result.best_params
        self.best_index_ = result.best_index
        self.best_estimator_ = final
        self.__dict__.pop("feature_names_in_", None)
        self._set({name: value for name, value in vars(final).items() if name.endswith("_")})
        self.C_ = final.C
        self.gamma_ = self.best_params_.get("gamma")
        if "epsilon" in self.best_params_:
            self.epsilon_ = final.epsilon

    def _fitted(self) -> KernelMachine:
        inputs.require_fitted(self)
        return self.best_estimator_

    @lazily
    def predict(self, X: ArrayLike) -> Array:
        return np.asarray(self._fitted().predict(X))


class SVCCV(Classifier, _SvmCV):
    """`SVC` with C and gamma chosen by cross-validation, then fitted on all the rows.

    Parameters
    ----------
    Cs : array-like, default=None
        The values of C. None chooses a grid, and extends it while its edge scores best.
    gammas : array-like, default=None
        The values of γ. None chooses a grid from the data, and extends it likewise.
    cv : int, splitter or iterable of splits, default=5
        The folds. An integer gives shuffled ones, which are stratified for classes.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is accuracy for a classifier, and R² otherwise.
    kernel : str or callable, default='rbf'
        'rbf', 'linear', 'poly', 'sigmoid', 'laplacian' or 'precomputed'; or a function that takes
        two collections of rows, and returns their matrix.
    degree : int, default=3
        The degree of the polynomial kernel.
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
    random_state : int or RandomState, default=0
        Shuffles the folds, and seeds the choice of any `landmarks`.
    time_limit : float, default=None
        Seconds in all. The search ends at three quarters of them, with the best point so far.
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
    C_ : float
        The chosen C.
    gamma_ : float or None
        The chosen γ, if the kernel has one.
    best_params_ : dict
        The chosen parameters.
    best_score_ : float
        The cross-validated score of the chosen parameters.
    best_index_ : int
        Their place in `cv_results_`.
    best_estimator_ : estimator
        The model with those parameters, fitted on all the rows.
    cv_results_ : dict of arrays
        As in `GridSearchCV`. A point that failed has a NaN score, and its reason under 'note'.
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
    >>> from dualfit import SVCCV
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> SVCCV(Cs=[0.01, 10], gammas=[0.1]).fit(X, y).best_params_
    {'C': 10.0, 'gamma': 0.1}
    """

    _machine = SVC
    _path_model = SvcPath

    def __init__(
        self,
        Cs: ArrayLike | None = None,
        gammas: ArrayLike | None = None,
        cv: CV = 5,
        *,
        scoring: ScoringParameter | None = None,
        kernel: str | Callable[..., ArrayLike] = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 2000,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = 0,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        landmarks: int | None = None,
    ) -> None:
        self._set(locals())

    @lazily
    def decision_function(self, X: ArrayLike) -> Array:
        return np.asarray(self._fitted().decision_function(X))

    @available_if(lambda self: self._unfitted().predict_proba)
    @lazily
    def predict_proba(self, X: ArrayLike) -> Array:
        return np.asarray(self._fitted().predict_proba(X))

    @available_if(lambda self: self._unfitted().predict_proba)
    @lazily
    def predict_log_proba(self, X: ArrayLike) -> Array:
        return np.asarray(self._fitted().predict_log_proba(X))


class SVRCV(Regressor, _SvmCV):
    """`SVR` with C, gamma and epsilon chosen by cross-validation, then fitted on all the rows.

    Parameters
    ----------
    Cs : array-like, default=None
        The values of C. None chooses a grid, and extends it while its edge scores best.
    gammas : array-like, default=None
        The values of γ. None chooses a grid from the data, and extends it likewise.
    cv : int, splitter or iterable of splits, default=5
        The folds. An integer gives shuffled ones, which are stratified for classes.
    epsilons : array-like, default=None
        The values of epsilon. None takes a tenth of the spread of y.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is accuracy for a classifier, and R² otherwise.
    kernel : str or callable, default='rbf'
        'rbf', 'linear', 'poly', 'sigmoid', 'laplacian' or 'precomputed'; or a function that takes
        two collections of rows, and returns their matrix.
    degree : int, default=3
        The degree of the polynomial kernel.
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
    random_state : int or RandomState, default=0
        Shuffles the folds, and seeds the choice of any `landmarks`.
    time_limit : float, default=None
        Seconds in all. The search ends at three quarters of them, with the best point so far.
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
    C_ : float
        The chosen C.
    gamma_ : float or None
        The chosen γ, if the kernel has one.
    epsilon_ : float
        The chosen epsilon.
    best_params_ : dict
        The chosen parameters.
    best_score_ : float
        The cross-validated score of the chosen parameters.
    best_index_ : int
        Their place in `cv_results_`.
    best_estimator_ : estimator
        The model with those parameters, fitted on all the rows.
    cv_results_ : dict of arrays
        As in `GridSearchCV`. A point that failed has a NaN score, and its reason under 'note'.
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
    >>> from dualfit import SVRCV
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> SVRCV(Cs=[1, 100], gammas=[10]).fit(X, y).C_
    100.0
    """

    _machine = SVR
    _path_model = SvrPath

    def __init__(
        self,
        Cs: ArrayLike | None = None,
        gammas: ArrayLike | None = None,
        cv: CV = 5,
        *,
        epsilons: ArrayLike | None = None,
        scoring: ScoringParameter | None = None,
        kernel: str | Callable[..., ArrayLike] = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 2000,
        verbose: bool = False,
        max_iter: int = -1,
        random_state: int | np.random.RandomState | None = 0,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        landmarks: int | None = None,
    ) -> None:
        self._set(locals())
