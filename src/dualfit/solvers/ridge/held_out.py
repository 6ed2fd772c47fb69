"""A fold's test rows in the basis of its training rows' spectrum, which serves every λ.

Their predictions are W diag(1 / (1 + λs)) Z, with Z = Uᵀb, so no coefficients are formed. A wide
problem's folds take both their spectrum and W from the products of all the rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array, column_dots, project_off
from dualfit.solvers.ridge.dual_eigenvectors import RowSpectrum
from dualfit.solvers.ridge.filters import ACCURACY, Filters
from dualfit.solvers.ridge.path import Path

SCORE_ACCURACY = 1e-5  # of the errors: a fit too close to keep so much of them is scored in full


class HeldOutRows(NamedTuple):
    """W and B are centred on the training rows' means, and multiplied by `root`."""

    W: Array
    B: Array
    root: Array  # of the test rows' weights
    Z: Array
    s: Array
    lam: Array

    @classmethod
    def of_path(cls, path: Path, whole: Regression, test: Array, lam: Array) -> "HeldOutRows":
        """Take the `test` rows of the `whole` into the basis of a tall training problem's path."""
        X, Y, root = whole.values_of(test)
        means = path.whole.means
        W = means.centred_product(X, path.directions())
        B = Y - means.y.origin
        B -= means.y.drift
        if whole.design.weights is not None:
            W *= root[:, None]
            B *= root[:, None]
        return cls(W, B, root, path.coordinates, path.spectrum.s, lam)

    @classmethod
    def of_row_gram(
        cls, K: Array, whole: Regression, train: Array, test: Array, lam: Array
    ) -> "HeldOutRows | None":
        """Pose a fold on the `whole`'s K. Return None if that is too inexact for these λs."""
        design = whole.design
        own = K[np.ix_(train, train)]
        cross = K[np.ix_(test, train)]
        size = own.diagonal().max()
        targets = whole.B[train]
        B = whole.B[test]
        root = design.root[test]
        u = None
        if design.centred:
            length = np.linalg.norm(design.root[train])
            u = design.root[train] / length
            cross -= np.outer(root / length, u @ own)
            B -= np.outer(root / length, u @ targets)
            project_off(own, u)
        spectrum = RowSpectrum.of_gram(own, u, lam.min(), size)
        if spectrum is None:
            return None
        W = cross @ spectrum.U * spectrum.s
        return cls(W, B, root, spectrum.U.T @ targets, spectrum.s, lam)

    def errors(self) -> Iterator[Array]:
        """Yield each λ's errors, rows × targets, without their weights."""
        for value in self.lam:
            predicted = self.W @ (self.Z / (1 + value * self.s[:, None]))
            yield (self.B - predicted) / self.root[:, None]

    def squared_errors(self, dtype: type) -> Array:
        """Return their weighted mean, for each λ and target."""
        factors = -1 / (1 + self.s[:, None] * self.lam)
        squares = self._squares(Filters.of(factors, self.Z, dtype), self.B)
        lost = (ACCURACY[dtype] / SCORE_ACCURACY) ** 2 * column_dots(self.B, self.B)
        is_close = ~(squares >= lost).all(axis=0)
        if is_close.any():
            in_full = Filters(factors, None, self.Z[:, is_close])
            squares[:, is_close] = self._squares(in_full, self.B[:, is_close])
        return np.asarray(squares / (self.root @ self.root))

    def _squares(self, filters: Filters, B: Array) -> Array:
        n_penalties = len(self.lam)
        squares = np.zeros((n_penalties, B.shape[1]))
        for _, errors in filters.blocks(self.W, B, np.ones((len(B), n_penalties))):
            squares += np.einsum("ilt,ilt->lt", errors, errors)
        return squares
