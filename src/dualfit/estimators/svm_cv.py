"""Kernel SVMs with C and gamma, and epsilon, chosen by cross-validation."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.metaestimators import available_if

from dualfit.estimators import inputs, kernel_machine
from dualfit.estimators.base import Classifier, Estimator, Regressor
from dualfit.estimators.lazy import lazily
from dualfit.estimators.parameters import NON_NEGATIVES, NONE, POSITIVES, fitting
from dualfit.estimators.svc import SVC
from dualfit.estimators.svr import SVR
from dualfit.runtime import cluster
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.partitions import collected
from dualfit.runtime.threads import split
from dualfit.selection.grid_search import GridSearch, Point, TimeLimit
from dualfit.selection.scoring import SCORING, shuffled_splits, weighted_splits
from dualfit.selection.svm_trials import ClassifierTrials, RegressorTrials, Trials

RULES = kernel_machine.RULES | {
    "Cs": NONE | POSITIVES,
    "gammas": NONE | POSITIVES,
    "epsilons": NONE | NON_NEGATIVES,
    "scoring": SCORING,
}
TASKS_PER_THREAD = 3


class _Search(Estimator):
    _machine: type
    _trials: type[Trials]

    def _unfitted(self, **parameters: Any) -> Any:
        model = self._machine()
        shared = vars(model).keys() & vars(self).keys() - {"time_limit", "verbose"}
        vars(model).update({name: vars(self)[name] for name in shared}, **parameters)
        return model

    def __sklearn_tags__(self) -> Any:
        return self._unfitted().__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_")

    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """`groups` goes to the splitter."""
        limit = TimeLimit(self.time_limit)
        sample_weight = collected(sample_weight)
        with Budget(limit.for_search, self.verbose) as budget:
            trials = self._trials(
                self._unfitted, X, y, sample_weight, self.scoring, budget.silent()
            )
            splits = shuffled_splits(
                self.cv, self.random_state, is_classifier(self), trials.y, groups, X
            )
            trials.use(weighted_splits(splits, trials.row_weights))
            given = {"C": self.Cs, "epsilon": getattr(self, "epsilons", None), "gamma": self.gammas}
            spread = (
                self._on_cluster(trials, sample_weight, budget)
                if is_lazy(X) and cluster.client()
                else itertools.starmap
            )
            search = GridSearch(
                trials.axes(given), trials.evaluate, len(trials.splits), budget, spread
            )
            search.run()
        best: Point = search.best()
        self.cv_results_, self.best_score_ = search.results(), search.score(best)
        self.best_params_ = dict(zip(search.names, best, strict=True))
        self.best_index_ = self.cv_results_["params"].index(self.best_params_)
        final = self._unfitted(time_limit=limit.for_final_fit, **self.best_params_)
        self.best_estimator_ = final.fit(X, trials.y, sample_weight).set_params(time_limit=None)
        if hasattr(self, "feature_names_in_"):
            delattr(self, "feature_names_in_")
        self._set({name: value for name, value in vars(final).items() if name.endswith("_")})
        self.C_, self.gamma_ = final.C, self.best_params_.get("gamma")
        if "epsilon" in self.best_params_:
            self.epsilon_ = final.epsilon
        search.report()
        return self

    def _on_cluster(self, trials: Trials, sample_weight: Any, budget: Budget) -> Any:
        """Each worker gets all the rows, once. A task is one gamma, for some of the folds."""
        kind, splits, scoring = self._trials, trials.splits, self.scoring
        unfitted = partial(clone(self)._unfitted, n_jobs=1)
        (shared,) = cluster.hold(
            [cluster.constant((trials.shown, trials.y, sample_weight, splits))]
        )

        def evaluate(folds: slice, request: Any, clock: Budget, data: Any) -> tuple[Array, Array]:
            X, y, weights, every_split = data
            own = kind(unfitted, X, y, weights, scoring, clock)
            own.use(every_split[folds], folds.start)
            return own.evaluate(*request)

        def spread(_: Any, requests: Iterable[Any]) -> Iterator[tuple[Array, Array]]:
            requests = list(requests)
            parts = split(
                len(splits), -(-TASKS_PER_THREAD * len(cluster.places()) // max(len(requests), 1))
            )
            answers = cluster.in_order(
                [
                    cluster.task(partial(evaluate, folds, request, budget), shared)
                    for request in requests
                    for folds in parts
                ]
            )
            for _ in requests:
                scores, notes = zip(*itertools.islice(answers, len(parts)), strict=True)
                yield np.hstack(scores), np.hstack(notes)

        return spread

    def _fitted(self) -> Any:
        inputs.require_fitted(self)
        return self.best_estimator_

    @lazily
    def predict(self, X: Any) -> Array:
        return np.asarray(self._fitted().predict(X))


class SVCCV(Classifier, _Search):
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
        Shuffles the folds.
    time_limit : float, default=None
        Seconds in all. The search ends at three quarters of them, with the best point so far.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    device : {'cpu', 'cuda'}, default='cpu'
        Where matrices are multiplied. 'cuda' needs CuPy, and has never run on a GPU.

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
        The signed multipliers, laid out as in LIBSVM.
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

    _machine, _trials = SVC, ClassifierTrials

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = 5,
        *,
        scoring: Any = None,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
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
        random_state: Any = 0,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())

    @lazily
    def decision_function(self, X: Any) -> Array:
        return np.asarray(self._fitted().decision_function(X))

    @available_if(lambda self: self._unfitted().predict_proba)
    @lazily
    def predict_proba(self, X: Any) -> Array:
        return np.asarray(self._fitted().predict_proba(X))

    @available_if(lambda self: self._unfitted().predict_proba)
    @lazily
    def predict_log_proba(self, X: Any) -> Array:
        return np.asarray(self._fitted().predict_log_proba(X))


class SVRCV(Regressor, _Search):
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
        Shuffles the folds.
    time_limit : float, default=None
        Seconds in all. The search ends at three quarters of them, with the best point so far.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    device : {'cpu', 'cuda'}, default='cpu'
        Where matrices are multiplied. 'cuda' needs CuPy, and has never run on a GPU.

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
        The signed multipliers, laid out as in LIBSVM.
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

    _machine, _trials = SVR, RegressorTrials

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = 5,
        *,
        epsilons: Any = None,
        scoring: Any = None,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 2000,
        verbose: bool = False,
        max_iter: int = -1,
        random_state: Any = 0,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())
