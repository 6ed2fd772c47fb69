"""Choose the form of data matrix for rows in this process."""

import numpy as np

from dualfit.data.dense import DenseMatrix
from dualfit.data.device import DeviceMatrix
from dualfit.data.local import LocalMatrix
from dualfit.data.sparse import SparseMatrix
from dualfit.runtime.arrays import Array, Matrix

DENSE_ENOUGH = 0.4  # a sparse matrix this full is no smaller than the array
SMALL_VALUES = 2**15  # an array of so few is multiplied before SciPy has checked its arguments


def design_of(
    X: Matrix, weights: Array | None, centred: bool, threads: int, device: str = "cpu"
) -> LocalMatrix:
    """Return A = √W (X − 1μᵀ) in its fastest form. Unless it is `centred`, μ is zero."""
    if not isinstance(X, np.ndarray):
        size = X.shape[0] * X.shape[1]
        if size > SMALL_VALUES and X.nnz < DENSE_ENOUGH * size:
            if device == "cuda":
                raise ValueError("device='cuda' does not take a large sparse X for ridge.")
            return SparseMatrix(X, weights, centred, threads)
        X = X.toarray()
    form = DeviceMatrix if device == "cuda" else DenseMatrix
    return form(X, weights, centred, threads)


def matrix_about(X: Matrix, origin: Array, threads: int = 1) -> LocalMatrix:
    """Return A = X − origin, in the layout that X has, for solvers that work on chosen rows."""
    form = DenseMatrix if isinstance(X, np.ndarray) else SparseMatrix
    return form.about(X, origin.astype(np.float64, copy=False), threads)
