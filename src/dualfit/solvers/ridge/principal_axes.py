"""Rotate the few full columns of a sparse design onto their principal axes.

Raw numbers beside categories or words are often nearly dependent, as a start and an end time are.
No scaling of the columns helps conjugate gradients then. But a rotation keeps both the span and the
penalty, so the problem stays the same, and its new columns are orthogonal. This is our own.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.data.dense import DenseMatrix
from dualfit.data.heavy import MOST_HEAVY
from dualfit.data.regression import Regression
from dualfit.data.sparse import SparseMatrix
from dualfit.runtime.arrays import Array
from dualfit.solvers.ridge.generalised_svd import Spectrum

FULL_SHARE = 0.5  # of the rows, in which a full column has a value
MOST_CONDITION = 1e3  # of the scaled full columns, up to which conjugate gradients hardly mind


class PrincipalAxes(NamedTuple):
    """The `design` has the columns `kept`, and then the `full` ones times `axes`."""

    design: SparseMatrix
    penalty: Array
    kept: Array
    full: Array
    axes: Array

    def forward(self, G: Array) -> Array:
        """Rotate a gradient."""
        return np.vstack([G[self.kept], self.axes.T @ G[self.full]])

    def back(self, Z: Array) -> Array:
        """Rotate coefficients back."""
        H = np.empty((len(self.kept) + len(self.full), Z.shape[1]))
        H[self.kept] = Z[: len(self.kept)]
        H[self.full] = self.axes @ Z[len(self.kept) :]
        return H


def principal_axes(problem: Regression) -> PrincipalAxes | None:
    """Return None if the design has no such columns, or if they are independent enough."""
    design = problem.design
    full = design.full_columns(FULL_SHARE)
    if not 2 <= len(full) <= MOST_HEAVY:
        return None
    kept = np.delete(np.arange(design.n_columns), full)
    block = DenseMatrix(design.X[:, full].toarray(), design.weights, design.centred, design.threads)
    spectrum = Spectrum.of(Regression(block, problem.Y[:, :1], problem.penalty[full]))
    s = spectrum.s
    if not len(s) or (len(s) == len(full) and spectrum.condition(block) <= MOST_CONDITION):
        return None
    axes = spectrum.directions / np.sqrt(np.where(s > 0, s, 1))
    X = sparse.hstack([design.X[:, kept], (block.X - block.origin) @ axes], "csr")
    penalty = np.append(problem.penalty[kept], np.where(s > 0, 1.0, 0.0))
    rotated = SparseMatrix(X, design.weights, design.centred, design.threads)
    return PrincipalAxes(rotated, penalty, kept, full, axes)
