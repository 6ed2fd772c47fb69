"""With the linear kernel, a fitted function collapses to x ↦ wᵀx."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dualfit.data.layout import with_layout
from dualfit.kernels.columns import columns_in_use, on_columns
from dualfit.kernels.model import Finish, Function, in_chunks
from dualfit.runtime.arrays import Array, Matrix


@dataclass(frozen=True)
class LinearExpansion(Function):
    """`w` has a row for each output. The solver saw centred rows, so its f(x) is wᵀx − `shift`."""

    w: Matrix
    shift: Array

    @classmethod
    def of(cls, w: Matrix, origin: Array, used: Array | None, like: Matrix) -> "LinearExpansion":
        """Take a w on the columns `used`, for rows centred on `origin` and stored `like` these."""
        shift = np.asarray(w @ origin)
        if isinstance(like, np.ndarray):
            return cls(w, shift)
        w = sparse.csr_array(w).sorted_indices()
        if used is not None:
            w = sparse.csr_array((w.data, used[w.indices], w.indptr), (w.shape[0], like.shape[1]))
        return cls(w, shift)

    def __call__(
        self, X: Matrix, finish: Finish, threads: int, threshold: float | None = None
    ) -> Array:
        w = self.w
        n = X.shape[0]
        if not isinstance(X, np.ndarray):
            used = columns_in_use(w)
            w = on_columns(w, used)
            X = on_columns(X, used)

        def values(part: slice) -> Array:
            rows = X if part == slice(0, n) else X[part]
            return np.ascontiguousarray(with_layout(rows @ w.T, False).T)

        return in_chunks(values, [slice(0, n)], w.shape[0], finish, 1)
