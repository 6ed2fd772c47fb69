"""A fitted function on rows of any width, as LIBSVM has it: a feature that is absent is zero."""

from typing import Any

from scipy import sparse

from dualfit.data.layout import with_layout
from dualfit.kernels.expansion import Expansion
from dualfit.kernels.given import GivenExpansion
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.model import Finish, Function
from dualfit.runtime.arrays import Array, Matrix


def resized(X: Matrix, width: int) -> Matrix:
    if X.shape[1] >= width:
        return X if X.shape[1] == width else X[:, :width]
    X = with_layout(X, True)
    return sparse.csr_array((X.data, X.indices, X.indptr), (X.shape[0], width))


class AnyWidth(Function):
    def __init__(self, function: Expansion | LinearExpansion | GivenExpansion) -> None:
        self.function = self._widest = function

    def __call__(
        self, X: Any, finish: Finish, threads: int, threshold: float | None = None
    ) -> Array:
        function = self._widest
        if isinstance(function, LinearExpansion):
            X = resized(X, function.w.shape[1])
        elif isinstance(function, Expansion):
            if X.shape[1] > function.vectors.shape[1]:
                vectors = resized(function.vectors, X.shape[1])
                function = self._widest = Expansion(function.kernel, vectors, function.coefficients)
            X = resized(X, function.vectors.shape[1])
        elif X.shape[1] <= function.support.max(initial=-1):
            raise ValueError("The precomputed kernel needs a column for each training row.")
        return function(X, finish, threads, threshold)
