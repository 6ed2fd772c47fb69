"""What the least-squares CV classes share: their folds, and the coefficients at every penalty."""

from collections.abc import Callable, Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from dualfit.data.fold_rows import ShardedRows
from dualfit.data.folds import Folds
from dualfit.data.regression import Regression
from dualfit.data.selections import Selection, Split, consecutive
from dualfit.data.shards import Shards
from dualfit.estimators import inputs
from dualfit.estimators.linear_model import NOT_STORED, SHOWN_VALUES, SPARE_BYTES
from dualfit.estimators.squares_model import Data, LeastSquaresModel
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix
from dualfit.selection.folds import DEFAULT_FOLDS, splits_of
from dualfit.solvers.ridge.path import DeferredPath, FactoredPath


class LeastSquaresCV(LeastSquaresModel):
    """A linear model whose penalty is chosen by cross-validation."""

    #: Penalties × used columns × targets, or their factors. None if storing the model left it out.
    _path: Array | FactoredPath | DeferredPath | None
    cv_scores_: Array | None
    cv_errors_: Array | None

    def _folds(
        self,
        data: Data,
        shown: Matrix,
        groups: ArrayLike | None,
        uses_gram: Callable[[Regression, int], bool],
    ) -> Folds:
        """Return the folds of `cv`, which is `shown` X.

        If the solver `uses_gram` for a problem with so many folds, they share their Gram matrices.
        """
        if isinstance(data.X, Shards):
            return self._sharded_folds(data.X, groups)
        splits = self._splits(shown, data.y, groups)
        problem = self._problem(*data)
        return Folds(problem, splits, uses_gram(problem, len(splits)))

    def _splits(self, X: Matrix | None, y: Array, groups: ArrayLike | None) -> list[Split]:
        from sklearn.model_selection import check_cv  # leave-one-out need not wait for this import

        truth = self._truth(y)
        return splits_of(check_cv(self.cv, truth, classifier=is_classifier(self)), X, truth, groups)

    def _sharded_folds(self, shards: Shards, groups: ArrayLike | None) -> Folds:
        """Consecutive folds need neither the targets nor a list of their rows."""
        from sklearn.model_selection import KFold

        splits: Sequence[tuple[Selection, Selection]]
        if type(self.cv) is KFold and not self.cv.shuffle:
            splits = consecutive(shards.shape[0], self.cv.n_splits)
        elif isinstance(self.cv, Integral | None) and not is_classifier(self):
            splits = consecutive(
                shards.shape[0], DEFAULT_FOLDS if self.cv is None else int(self.cv)
            )
        else:
            splits = self._splits(None, shards.column("y"), groups)
        shards = self._on_used_columns(shards)
        return Folds(ShardedRows(shards, bool(self.fit_intercept), self._factors()), splits)

    @property
    def coef_path_(self) -> Array:
        """Return `coef_` for each of `alphas_`, on the first axis."""
        inputs.require_fitted(self)
        if self._path is None:
            raise AttributeError(NOT_STORED.format("coef_path_"))
        size = 8.0 * self.coef_.size * self.alphas_.shape[-1]
        memory.require(size, "coef_path_", "Search fewer alphas.")
        path = self._path.solved if isinstance(self._path, DeferredPath) else self._path
        if isinstance(path, FactoredPath):
            path = path.coefficients()
        path = self._columns.widen(path.transpose(0, 2, 1))
        return np.asarray(path[:, 0] if self.coef_.ndim == 1 else path)

    def _costly_attributes(self) -> set[str]:
        size = self.coef_.size * self.alphas_.shape[-1]
        return {"coef_path_"} if size > SHOWN_VALUES else set()

    def _shed(self, keeps_state: bool) -> None:
        """Keep the scores if they fit in the spare bytes, and the path if it fits in the rest."""
        super()._shed(keeps_state)
        if keeps_state:
            if isinstance(self._path, DeferredPath):
                self._path = self._path.solved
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
