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
from dualfit.estimators.grid_search import GridSearch, Point, TimeLimit
from dualfit.estimators.lazy import lazily
from dualfit.estimators.parameters import NON_NEGATIVES, NONE, POSITIVES, fitting
from dualfit.estimators.scoring import SCORING, shuffled_splits, weighted_splits
from dualfit.estimators.svc import SVC
from dualfit.estimators.svm_trials import ClassifierTrials, RegressorTrials, Trials
from dualfit.estimators.svr import SVR
from dualfit.runtime import cluster
from dualfit.runtime.arrays import Array
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.partitions import collected
from dualfit.runtime.threads import split
from dualfit.runtime.watch import Watch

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
        with Watch(limit.for_search, self.verbose) as watch:
            trials = self._trials(self._unfitted, X, y, sample_weight, self.scoring, watch.silent())
            splits = shuffled_splits(
                self.cv, self.random_state, is_classifier(self), trials.y, groups, X
            )
            trials.use(weighted_splits(splits, trials.row_weights))
            given = {"C": self.Cs, "epsilon": getattr(self, "epsilons", None), "gamma": self.gammas}
            spread = (
                self._on_cluster(trials, sample_weight, watch)
                if is_lazy(X) and cluster.client()
                else itertools.starmap
            )
            search = GridSearch(
                trials.axes(given), trials.evaluate, len(trials.splits), watch, spread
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

    def _on_cluster(self, trials: Trials, sample_weight: Any, watch: Watch) -> Any:
        """Each worker gets all the rows, once. A task is one gamma, for some of the folds."""
        kind, splits, scoring = self._trials, trials.splits, self.scoring
        unfitted = partial(clone(self)._unfitted, n_jobs=1)
        (shared,) = cluster.hold([cluster.constant((trials.X, trials.y, sample_weight, splits))])

        def evaluate(folds: slice, request: Any, clock: Watch, data: Any) -> tuple[Array, Array]:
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
                    cluster.task(partial(evaluate, folds, request, watch), shared)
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
        Seconds for the whole fit. The search ends after three quarters of them, with the best
        point so far, and the final fit has the rest.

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
