"""What the least-squares classes that cross-validate share: the coefficients at every penalty."""

import numpy as np

from dualfit.estimators import inputs
from dualfit.estimators.linear_model import NOT_STORED, SPARE_BYTES
from dualfit.estimators.squares_model import LeastSquaresModel
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.solvers.ridge.path import FactoredPath


class PathModel(LeastSquaresModel):
    #: Penalties × used columns × targets, or their factors. None if storing the model left it out.
    _path: Array | FactoredPath | None
    cv_scores_: Array | None
    cv_errors_: Array | None

    @property
    def coef_path_(self) -> Array:
        """`coef_` for each of `alphas_`, on the first axis."""
        inputs.require_fitted(self)
        if self._path is None:
            raise AttributeError(NOT_STORED.format("coef_path_"))
        size = 8.0 * self.coef_.size * self.alphas_.shape[-1]
        memory.require(size, "coef_path_", "Search fewer alphas.")
        path = self._path.coefficients() if isinstance(self._path, FactoredPath) else self._path
        path = self._columns.widen(path.transpose(0, 2, 1))
        return np.asarray(path[:, 0] if self.coef_.ndim == 1 else path)

    def _shed(self, keeps_state: bool) -> None:
        super()._shed(keeps_state)
        if keeps_state:
            return
        spare = SPARE_BYTES
        if self.cv_scores_ is not None and 2 * self.cv_scores_.nbytes <= spare:
            spare -= 2 * self.cv_scores_.nbytes
        else:
            self.cv_scores_ = self.cv_errors_ = None
        targets = len(np.atleast_2d(self.coef_))
        if 8 * self.alphas_.shape[-1] * len(self._columns) * targets > spare:
            self._path = None
        elif isinstance(self._path, FactoredPath):  # a wide problem's factors are its rows'
            self._path = self._path.coefficients()
