"""What the least-squares CV classes share: their folds, and the coefficients at every penalty."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from dualfit.data.fold_rows import ShardedRows
from dualfit.data.folds import Folds
from dualfit.data.regression import Regression
from dualfit.data.selections import consecutive
from dualfit.data.shards import Shards
from dualfit.estimators import inputs
from dualfit.estimators.linear_model import NOT_STORED, SPARE_BYTES
from dualfit.estimators.squares_model import Data, LeastSquaresModel
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.selection.folds import DEFAULT_FOLDS, splits_of
from dualfit.solvers.ridge.path import FactoredPath


class LeastSquaresCV(LeastSquaresModel):
    #: Penalties × used columns × targets, or their factors. None if storing the model left it out.
    _path: Array | FactoredPath | None
    cv_scores_: Array | None
    cv_errors_: Array | None

    def _folds(
        self, data: Data, shown: Any, groups: Any, share: Callable[[Regression, int], bool]
    ) -> Folds:
        """Those of `cv`, which is `shown` X. They may `share` their Gram matrices."""
        from sklearn.model_selection import KFold, check_cv

        X, y, _ = data
        cv: Any = DEFAULT_FOLDS if self.cv is None else self.cv
        n, is_sharded = X.shape[0], isinstance(X, Shards)
        is_plain = type(cv) is KFold and not cv.shuffle
        splits: Any
        if is_sharded and (is_plain or (isinstance(cv, Integral) and not is_classifier(self))):
            splits = consecutive(n, getattr(cv, "n_splits", cv))
        else:
            truth = self._truth(X.column("y") if is_sharded else y)
            splitter = check_cv(cv, truth, classifier=is_classifier(self))
            splits = splits_of(splitter, None if is_sharded else shown, truth, groups)
        if is_sharded:
            X = self._on_used_columns(X)
            return Folds(ShardedRows(X, bool(self.fit_intercept), self._factors()), splits)
        problem = self._problem(*data)
        return Folds(problem, splits, share(problem, len(splits)))

    @property
    def coef_path_(self) -> Array:
        """Return `coef_` for each of `alphas_`, on the first axis."""
        inputs.require_fitted(self)
        if self._path is None:
            raise AttributeError(NOT_STORED.format("coef_path_"))
        size = 8.0 * self.coef_.size * self.alphas_.shape[-1]
        memory.require(size, "coef_path_", "Search fewer alphas.")
        path = self._path.coefficients() if isinstance(self._path, FactoredPath) else self._path
        path = self._columns.widen(path.transpose(0, 2, 1))
        return np.asarray(path[:, 0] if self.coef_.ndim == 1 else path)

    def _shed(self, keeps_state: bool) -> None:
        """Keep the scores if they fit in the spare bytes, and the path if it fits in the rest."""
        super()._shed(keeps_state)
        if keeps_state:
            return
        spare = SPARE_BYTES
        if self.cv_scores_ is not None and 2 * self.cv_scores_.nbytes <= spare:
            spare -= 2 * self.cv_scores_.nbytes
        else:
            self.cv_scores_ = None
            self.cv_errors_ = None
        n_targets = len(np.atleast_2d(self.coef_))
        if 8 * self.alphas_.shape[-1] * len(self._columns) * n_targets > spare:
            self._path = None
        elif isinstance(self._path, FactoredPath):  # a wide problem's factors are its rows'
            self._path = self._path.coefficients()
