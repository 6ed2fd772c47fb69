"""The held-out rows of a kernel search, and the scores of predictions on them."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing, indexable

from dualfit.data.rows import take_rows
from dualfit.kernels.sharded import ShardedRows
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.extras import extra
from dualfit.selection.grid import Parameters
from dualfit.selection.path_model import configured
from dualfit.selection.scoring import Known, Metric, Precomputed, Scorer, Scoring, r_squared


@dataclass
class SearchData:
    """The checked data of a kernel search, and X as the user gave it."""

    given: Matrix
    X: Matrix
    y: Array
    weights: Array
    is_weighted: bool  # whether the user gave the weights

    def shown_to(self, scorer: Scoring) -> Matrix:
        """Return the table whose rows a scorer gets. The user's own gets the user's own rows."""
        return self._as_given if isinstance(scorer, Scorer) and scorer.reads_rows else self.X

    @cached_property
    def _as_given(self) -> Matrix:
        """Return X in the user's form. A Dask frame becomes a pandas frame with its columns."""
        if not hasattr(self.given, "shape"):
            return self.X
        if not is_lazy(self.given):
            return indexable(self.given)[0]
        if not hasattr(self.given, "columns"):
            return self.X
        values = self.X[np.arange(len(self.y))]
        return extra("pandas", "dask").DataFrame(values, columns=self.given.columns)


class HeldOut:
    """The `test` rows of one fold. Under leave-one-out there are no `train` rows to name."""

    def __init__(
        self,
        estimator: BaseEstimator,
        data: SearchData,
        train: Array | None,
        test: Array,
    ) -> None:
        self._estimator = estimator
        self._data = data
        self._train = train
        self._test = test
        self.truth = data.y[test]
        self.weights = data.weights[test]
        self._shown_test: ArrayLike | None = None

    def regression_scores(self, metric: Metric, errors: Array) -> Array:
        """Return a score for each penalty, from errors that are rows × penalties × targets."""
        squared_errors = (
            np.einsum("i,ijk,ijk->jk", self.weights, errors, errors) / self.weights.sum()
        )
        if metric is Metric.NEGATED_MSE:
            return -squared_errors.mean(axis=1)
        return r_squared(squared_errors, self._variance).mean(axis=1)

    @cached_property
    def _variance(self) -> Array:
        if len(self.truth) == 1:  # one row has no spread of its own
            return self._data.y.var(axis=0)
        shifted = self.truth - self.truth[0]  # so that a constant has exactly none
        deviations = shifted - np.average(shifted, axis=0, weights=self.weights)
        return np.average(deviations**2, axis=0, weights=self.weights)

    def score(self, scorer: Scorer, known: Known, parameters: Parameters) -> float:
        """Score the model with these `parameters`, which is fitted only if the scorer needs it."""
        if self._shown_test is None:
            self._shown_test = self._shown_rows(scorer, self._test)

        def fit(train: Array) -> BaseEstimator:
            model = configured(type(self._estimator), self._estimator, **parameters)
            X = self._shown_rows(scorer, train)
            return model.fit(X, self._data.y[train], self._data.weights[train])

        X = self._shown_test
        refit = None if self._train is None else partial(fit, self._train)
        model = Precomputed(self._estimator, X, known, refit)
        return scorer(model, X, self.truth, self.weights if self._data.is_weighted else None)

    def _shown_rows(self, scorer: Scorer, rows: Array) -> Matrix:
        """Return what the fold's model takes for these rows."""
        shown = self._data.shown_to(scorer)
        X = shown[rows] if isinstance(shown, ShardedRows) else take_rows(shown, rows)
        if self._train is not None and self._estimator.kernel == "precomputed":
            return _safe_indexing(X, self._train, axis=1)
        return X
