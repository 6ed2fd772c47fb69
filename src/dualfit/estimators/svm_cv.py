"""Kernel SVMs with C and gamma, and epsilon, chosen by cross-validation."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils.metaestimators import available_if

from dualfit.estimators import inputs, kernel_machine
from dualfit.estimators.base import Estimator
from dualfit.estimators.grid_search import GridSearch, Point
from dualfit.estimators.parameters import NON_NEGATIVES, NONE, POSITIVES, fitting
from dualfit.estimators.scoring import SCORING, shuffled_splits
from dualfit.estimators.svc import SVC
from dualfit.estimators.svm_trials import ClassifierTrials, RegressorTrials, Trials
from dualfit.estimators.svr import SVR
from dualfit.runtime.arrays import Array
from dualfit.runtime.watch import Watch

RULES = kernel_machine.RULES | {
    "Cs": NONE | POSITIVES,
    "gammas": NONE | POSITIVES,
    "epsilons": NONE | NON_NEGATIVES,
    "scoring": SCORING,
}
SEARCH_SHARE = 0.9  # of time_limit; the rest is for the final fit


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
        limit = self.time_limit and SEARCH_SHARE * self.time_limit
        with Watch(limit, self.verbose) as watch:
            trials = self._trials(self._unfitted, X, y, sample_weight, self.scoring, watch.silent())
            trials.use(
                shuffled_splits(self.cv, self.random_state, is_classifier(self), trials.y, groups)
            )
            given = {"C": self.Cs, "epsilon": getattr(self, "epsilons", None), "gamma": self.gammas}
            search = GridSearch(trials.axes(given), trials.evaluate, len(trials.splits), watch)
            search.run()
        best: Point = search.best()
        self.cv_results_, self.best_score_ = search.results(), search.score(best)
        self.best_params_ = dict(zip(search.names, best, strict=True))
        self.best_index_ = self.cv_results_["params"].index(self.best_params_)
        is_unsearched = np.isnan(self.best_score_)
        final = self._unfitted(
            time_limit=self.time_limit if is_unsearched else None, **self.best_params_
        )
        self.best_estimator_ = final.fit(X, trials.y, sample_weight)
        if hasattr(self, "feature_names_in_"):
            delattr(self, "feature_names_in_")
        self._set({name: value for name, value in vars(final).items() if name.endswith("_")})
        self.C_, self.gamma_ = final.C, self.best_params_.get("gamma")
        if "epsilon" in self.best_params_:
            self.epsilon_ = final.epsilon
        search.report()
        return self

    def _fitted(self) -> Any:
        inputs.require_fitted(self)
        return self.best_estimator_

    def predict(self, X: Any) -> Array:
        return np.asarray(self._fitted().predict(X))


class SVCCV(ClassifierMixin, _Search):
    """`SVC` with C and gamma chosen by cross-validation, then fitted on all the rows.

    The other parameters, and the attributes of the final model, are those of `SVC`.

    Parameters
    ----------
    Cs, gammas : arrays, optional
        If left out, a grid is chosen from the data, and extended while its edge scores best.
    cv : int, splitter or iterable of splits
        An integer gives stratified folds, shuffled by `random_state`.
    scoring : str or callable, optional
        Any scikit-learn scorer. By default, accuracy.
    time_limit : float, optional
        Seconds after which the search ends, with the best point so far.

    Attributes
    ----------
    C_, gamma_, best_score_, best_params_, best_estimator_, cv_results_
        As in `GridSearchCV`. A point that failed has a NaN score, and a reason under "note".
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

    def decision_function(self, X: Any) -> Array:
        return np.asarray(self._fitted().decision_function(X))

    @available_if(lambda self: self._unfitted().predict_proba)
    def predict_proba(self, X: Any) -> Array:
        return np.asarray(self._fitted().predict_proba(X))

    @available_if(lambda self: self._unfitted().predict_proba)
    def predict_log_proba(self, X: Any) -> Array:
        return np.asarray(self._fitted().predict_log_proba(X))


class SVRCV(RegressorMixin, _Search):
    """`SVR` with C, gamma and epsilon chosen by cross-validation. See `SVCCV`.

    Without `epsilons`, epsilon is a tenth of the spread of y. The default score is R².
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
