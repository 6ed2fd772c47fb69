"""From the user's rows to the kernel matrix of the distinct ones, and back to a fitted function."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dualfit.data.duplicates import Distinct, distinct_rows
from dualfit.data.layout import centred, fastest_layout, typical_row, with_layout
from dualfit.data.rows import Rows, take_rows
from dualfit.kernels.columns import columns_in_use, on_columns
from dualfit.kernels.device import DeviceKernel
from dualfit.kernels.expansion import Expansion
from dualfit.kernels.features import FeatureKernel
from dualfit.kernels.functions import Kernel, resolve_gamma
from dualfit.kernels.given import GivenExpansion, GivenKernel
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.matrix import KernelMatrix
from dualfit.kernels.model import Function
from dualfit.kernels.polynomial import Polynomial, PolynomialExpansion, Terms
from dualfit.kernels.sharded import ShardedKernel, ShardedRows
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.device import Device, cuda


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

    def resolved(
        self, moments: Callable[[float], Array], weights: Array, n_features: int
    ) -> Kernel:
        """Return the formula with a number for γ, given the `Rows.moments` of the rows."""
        gamma = resolve_gamma(self.gamma, moments, weights, n_features)
        return Kernel(str(self.kernel), gamma, self.degree, self.coef0)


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
        prefers_monomials: Callable[[Polynomial], bool] | None = None,
        gathered: Matrix | None = None,
    ) -> None:
        """Pose the rows. A machine `may_shift` them if its β sum to zero, as the bias then adapts.

        If it `prefers_monomials` to a polynomial kernel, the matrix is the linear one of those.
        Equal rows of shards are merged only if they are also given `gathered` in this process.
        """
        self.polynomial: Polynomial | None = None  # if its monomials could replace this matrix
        self._terms: Terms | None = None
        self._may_shift = may_shift
        self._used: Array | None = None
        self.origin: Array | None = None  # from which a linear kernel's rows were moved
        self._X = X
        self._choice = choice
        self.gamma = 0.0
        self.is_given = choice.is_given
        self._row_weights = weights
        kept = weights.nonzero()[0]
        self.matrix: KernelMatrix
        is_sharded = isinstance(X, ShardedRows)
        device = cuda() if choice.device == "cuda" else None
        if device and choice.is_given:
            raise ValueError("device='cuda' does not take a precomputed or callable kernel.")
        if not (choice.is_given or is_sharded):
            self._used = columns_in_use(X)
            X = fastest_layout(on_columns(X, self._used)).astype(np.float64, copy=False)
        at_hand = None if choice.is_given or is_sharded else X
        if is_sharded and gathered is not None:
            at_hand = fastest_layout(gathered).astype(np.float64, copy=False)
        keys = X.keys() if is_sharded and at_hand is None else None
        self.distinct: Distinct = distinct_rows(at_hand, labels, kept, keys)
        first = self.distinct.first
        self.labels = labels[first]
        self.weights = self.distinct.total(weights)
        if callable(choice.kernel):
            self.matrix = GivenKernel.of_function(choice.kernel, X, first, cache_bytes)
        elif choice.kernel == "precomputed":
            self.matrix = GivenKernel.precomputed(X, first)
        else:
            self.matrix = self._formula_matrix(
                X if is_sharded else X[first], prefers_monomials, device
            )

    def _formula_matrix(
        self,
        X: Matrix,
        prefers_monomials: Callable[[Polynomial], bool] | None,
        device: Device | None,
    ) -> KernelMatrix:
        """Return the matrix of a named kernel. X holds the distinct rows, unless it is sharded."""
        first = self.distinct.first
        is_sharded = isinstance(X, ShardedRows)

        def moments(about: float) -> Array:
            if is_sharded:
                return np.asarray(X.moments(about)[:, first])
            return Rows.of(X)._replace(n_features=self._X.shape[1]).moments(about)

        self._kernel = kernel = self._choice.resolved(moments, self.weights, self._X.shape[1])
        self.gamma = kernel.gamma
        if prefers_monomials is not None and kernel.name == "poly":
            self.polynomial = Polynomial.of(kernel, self._X, moments(0.0)[1], self.weights)
            if self.polynomial is not None and prefers_monomials(self.polynomial):
                return self._monomial_matrix()
        if is_sharded:
            return ShardedKernel(kernel, X, first)
        return self._local_matrix(kernel, X, device)

    def _local_matrix(self, kernel: Kernel, X: Matrix, device: Device | None) -> KernelMatrix:
        if kernel.name == "linear":
            self.origin = typical_row(X) * self._may_shift
            self._is_sparse = sparse.issparse(X)
            X = centred(X, self.origin)
        if device:
            return DeviceKernel(device, kernel, X)
        return FeatureKernel(kernel, kernel.centre(X)[1])

    def _monomial_matrix(self) -> KernelMatrix:
        assert self.polynomial is not None
        self._terms = self.polynomial.terms()
        self.polynomial = None
        rows = self._terms.scaled(self._X[self.distinct.first])
        return self._local_matrix(Kernel("linear"), rows, None)

    def on_monomials(self) -> "TrainingSet":
        """Return the same rows, with the linear kernel of the `polynomial`'s monomials."""
        other = copy.copy(self)
        other.matrix = other._monomial_matrix()
        return other

    @property
    def typical_gamma(self) -> float:
        """Return where a search for γ should start, if this set was made with γ = "scale"."""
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
        """Return x ↦ Σⱼ coefficients[j] K(X[support[j]], x), where `vectors` is X[support].

        A linear kernel's `w` is more exact than that sum, if the solver found it.
        """
        kernel = self._choice.kernel
        if callable(kernel):
            return GivenExpansion(coefficients, kernel, take_rows(self._X, support))
        if kernel == "precomputed":
            return GivenExpansion(coefficients, None, support)
        if self.origin is None:
            return Expansion(self._kernel, vectors, coefficients)
        if (terms := self._terms) is None:
            if w is None:
                w = self._weights_of(on_columns(vectors, self._used), coefficients)
            return LinearExpansion.of(w, self.origin, self._used, vectors)
        w = self._weights_of(terms.scaled(vectors), coefficients) if w is None else w
        w = with_layout(w, False)
        return PolynomialExpansion(terms.factors, w * np.sqrt(terms.coefficients), w @ self.origin)

    def _weights_of(self, vectors: Matrix, coefficients: Matrix) -> Matrix:
        assert self.origin is not None
        if isinstance(vectors, np.ndarray) or not self._is_sparse:
            return coefficients.T @ (with_layout(vectors, False) - self.origin)
        return sparse.csr_array(coefficients).T @ centred(vectors, self.origin)
