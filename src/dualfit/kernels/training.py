"""From the user's rows to the kernel matrix of the distinct ones, and back to a fitted function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from dualfit.design.duplicates import Distinct, distinct_rows
from dualfit.design.layout import (
    centred,
    fastest_layout,
    typical_row,
    with_layout,
    without_empty_columns,
)
from dualfit.design.rows import Rows, take_rows
from dualfit.kernels.device import DeviceExpansion, DeviceKernel
from dualfit.kernels.expansion import Expansion, Finish
from dualfit.kernels.functions import Kernel, resolve_gamma
from dualfit.kernels.given import GivenExpansion, GivenKernel
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.matrix import FeatureKernel, KernelMatrix
from dualfit.kernels.sharded import ShardedKernel, ShardedRows
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.device import cuda, cuda_if_present


class Function(Protocol):
    def __call__(
        self, X: Any, finish: Finish, threads: int, threshold: float | None = None
    ) -> Array: ...


def placed(function: Function, device: str) -> Function:
    """On the GPU, if that is asked for and this machine has one."""
    if device == "cuda" and isinstance(function, Expansion) and function.vectors.shape[0]:
        present = cuda_if_present()
        return function if present is None else DeviceExpansion(present, function)
    return function


@dataclass(frozen=True)
class KernelChoice:
    """The kernel as the user states it."""

    kernel: str | Callable[[Any, Any], Any] = "rbf"
    gamma: float | str = "scale"
    degree: int = 3
    coef0: float = 0.0
    device: str = "cpu"

    @property
    def is_given(self) -> bool:
        return callable(self.kernel) or self.kernel == "precomputed"


class TrainingSet:
    """The distinct rows of positive weight, in the order of their labels, which count from 0."""

    def __init__(
        self,
        X: Any,
        labels: Array,
        weights: Array,
        choice: KernelChoice,
        cache_bytes: float,
        may_shift: bool = True,
    ) -> None:
        """A machine `may_shift` its rows if its β sum to zero, so that the bias makes up for it."""
        self._X, self._choice, self.gamma = X, choice, 0.0
        self.is_given = choice.is_given
        self._row_weights, kept = weights, weights.nonzero()[0]
        self.matrix: KernelMatrix
        is_sharded, device = isinstance(X, ShardedRows), cuda() if choice.device == "cuda" else None
        if device and choice.is_given:
            raise ValueError("device='cuda' does not take a precomputed or callable kernel.")
        if not (choice.is_given or is_sharded):
            used, (X,) = without_empty_columns(X)
            X = fastest_layout(X).astype(np.float64, copy=False)
        at_hand = None if choice.is_given or is_sharded else X
        self.distinct: Distinct = distinct_rows(
            at_hand, labels, kept, X.keys() if is_sharded else None
        )
        first = self.distinct.first
        self.labels, self.weights = labels[first], self.distinct.total(weights)
        if callable(choice.kernel):
            self.matrix = GivenKernel.of_function(choice.kernel, X, first, cache_bytes)
        elif choice.kernel == "precomputed":
            self.matrix = GivenKernel.precomputed(X, first)
        elif is_sharded:
            self._resolve(lambda about: X.moments(about)[:, first])
            self.matrix = ShardedKernel(self._kernel, X, first)
        else:
            X = X[first]
            self._resolve(Rows.of(X)._replace(n_features=self._X.shape[1]).moments)
            if choice.kernel == "linear":
                origin = typical_row(X) * may_shift
                X = centred(X, origin)
                self._origin, self._used, self._is_sparse = origin, used, sparse.issparse(X)
            if device:
                self.matrix = DeviceKernel(device, self._kernel, X)
            else:
                self.matrix = FeatureKernel(self._kernel, self._kernel.centre(X)[1])

    def _resolve(self, moments: Callable[[float], Array]) -> None:
        choice = self._choice
        self.gamma = resolve_gamma(choice.gamma, moments, self.weights, self._X.shape[1])
        self._kernel = Kernel(str(choice.kernel), self.gamma, choice.degree, choice.coef0)

    @property
    def typical_gamma(self) -> float:
        """Where a search for γ should start, if this set was made with γ = "scale"."""
        if self._choice.kernel == "laplacian":  # its distance is not squared
            return float(self.gamma / self._X.shape[1]) ** 0.5
        return self.gamma or 1 / int(self._X.shape[1])

    def share_by_weight(self, coefficients: Array) -> Array:
        """Split the distinct rows' coefficients among their copies."""
        copies = np.diff(self.distinct.starts)
        shares = self._row_weights[self.distinct.members] / self.weights.repeat(copies)
        return coefficients.repeat(copies, axis=0) * shares[:, None]

    def function(
        self, support: Array, vectors: Matrix, coefficients: Matrix, w: Array | None
    ) -> Function:
        """x ↦ Σⱼ coefficients[j] K(X[support[j]], x), where `vectors` is X[support].

        A linear kernel's `w` is more exact than that sum, if the solver found it.
        """
        kernel = self._choice.kernel
        if callable(kernel):
            return GivenExpansion(coefficients, kernel, take_rows(self._X, support))
        if kernel == "precomputed":
            return GivenExpansion(coefficients, None, support)
        if kernel == "linear":
            if w is None:
                w = self._weights_of(vectors, coefficients)
            return LinearExpansion.of(w, self._origin, self._used, vectors)
        return Expansion(self._kernel, vectors, coefficients)

    def _weights_of(self, vectors: Matrix, coefficients: Matrix) -> Matrix:
        if self._used is not None:
            columns = np.searchsorted(self._used, vectors.indices)
            shape = (vectors.shape[0], len(self._used))
            vectors = sparse.csr_array((vectors.data, columns, vectors.indptr), shape)
        if isinstance(vectors, np.ndarray) or not self._is_sparse:
            return coefficients.T @ (with_layout(vectors, False) - self._origin)
        return sparse.csr_array(coefficients).T @ centred(vectors, self._origin)
