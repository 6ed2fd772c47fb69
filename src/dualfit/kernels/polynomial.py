"""A polynomial kernel of few terms, as a linear one on the monomials of the features.

    (γ xᵀz + c)ᵈ = Σₚ coefficient(p) xᵖ zᵖ,  over the powers p that sum to at most d.

A kernel value adds all the terms up, so a column of large units rounds the others away. Solvers
that are given the monomials keep each one's digits. But they are slower unless the monomials are
few, and their multipliers may not give the same function back. So the kernel is the first choice.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.data.layout import is_mostly_zero, with_layout
from dualfit.data.used_columns import stored_columns
from dualfit.kernels.columns import on_columns
from dualfit.kernels.functions import Kernel
from dualfit.kernels.model import Finish, Function, in_chunks
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array, Matrix
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.threads import checkpoint, split

MOST_TERMS = 20_000
MOST_DEGREE = 30  # beyond it, even the monomials of one column are too nearly dependent
MOST_WORK = 2e11  # multiply-adds in the monomials' Gram matrix, which then takes some seconds
COPIES = 4  # of the monomials, that a solver may hold
LOG10_RANGE = 200  # of the coefficients and the squared monomials, which solvers must still sum
CHUNK_VALUES = 2**17
LARGEST_KERNEL_VALUE = 1e100  # beyond it, a solver's products of kernel values may overflow
ONE = -1  # the factor that fills up a term of lower degree


class _Factors:
    """The columns of X that some terms multiply, a few rows at a time."""

    def __init__(self, X: Matrix, factors: Array) -> None:
        used, places = np.unique(np.append(factors, ONE), return_inverse=True)
        self.places = places[:-1].reshape(factors.shape).T
        used = used[1:] if len(used) > 1 else np.zeros(1, int)
        self.X = X[:, used] if isinstance(X, np.ndarray) else on_columns(X, used)

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        """Yield some rows and their transpose, under a line of ones. `places` number its lines."""
        n, k = self.X.shape
        for rows in split(n, n * len(self.places[0]) // CHUNK_VALUES):
            checkpoint()
            lines = np.ones((k + 1, rows.stop - rows.start))
            lines[1:] = with_layout(self.X[rows], False).T
            yield rows, lines


def monomials(X: Matrix, factors: Array) -> Matrix:
    """Multiply the columns `factors[t]` into column t, which is sparse if X is mostly zero."""
    chunks = _Factors(X, factors)
    is_sparse = is_mostly_zero(chunks.X)
    whole = np.empty((0 if is_sparse else X.shape[0], len(factors)))
    parts = []
    for rows, lines in chunks:
        products = lines[chunks.places[0]]
        with np.errstate(over="ignore", invalid="ignore"):  # predictions are checked
            for place in chunks.places[1:]:
                products *= lines[place]
        if is_sparse:
            parts.append(with_layout(products.T, True))
        else:
            whole[rows] = products.T
    return sparse.csr_array(sparse.vstack(parts, "csr")) if is_sparse else whole


def _halves(values: Array) -> tuple[Array, Array]:
    """Split each value into two of 26 bits, whose products are exact, as Dekker does."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def rounding_times(X: Matrix, factors: Array, V: Array) -> Array:
    """Return EᵀV, where E is the exact monomials less those that `monomials` computes."""
    chunks = _Factors(X, factors)
    total = np.zeros((len(factors), V.shape[1]))
    for rows, lines in chunks:
        lines[:, ~V[rows].any(axis=1)] = 0  # such a row may overflow
        products = lines[chunks.places[0]]
        errors = np.zeros(products.shape)
        for place in chunks.places[1:]:
            (a, b) = _halves(products)
            (c, d) = _halves(factor := lines[place])
            products *= factor
            errors = errors * factor + (((a * c - products) + a * d + b * c) + b * d)
        total += errors @ V[rows]
    return total


class Terms(NamedTuple):
    """K(x, z) = Σₜ coefficients[t] · mₜ(x) · mₜ(z), where m is `monomials(·, factors)`."""

    factors: Array
    coefficients: Array

    @classmethod
    def of(cls, kernel: Kernel, columns: Array) -> "Terms":
        """Expand the kernel on these columns, by the multinomial theorem."""
        degree = int(kernel.degree)
        choices = [ONE, *columns.tolist()] if kernel.coef0 else columns.tolist()
        factors = np.array(list(itertools.combinations_with_replacement(choices, degree)))
        coefficients = np.ones(len(factors))
        repeats = np.zeros(len(factors))
        for k, factor in enumerate(factors.T):
            repeats = np.where(factor == factors[:, k - 1], repeats, 0) + 1
            coefficients *= np.where(factor == ONE, kernel.coef0, kernel.gamma) * (k + 1) / repeats
        return cls(factors, coefficients)

    def scaled(self, X: Matrix) -> Matrix:
        """Return the rows whose products are the kernel's values."""
        M = monomials(X, self.factors)
        if isinstance(M, np.ndarray):
            M *= np.sqrt(self.coefficients)
        else:
            M.data *= np.sqrt(self.coefficients)[M.indices]
        return M


class Polynomial(NamedTuple):
    """A polynomial kernel on some training rows, whose monomials are affordable."""

    kernel: Kernel
    columns: Array
    n_terms: int
    diagonal: Array  # K(x, x), for each row
    weights: Array

    @classmethod
    def of(
        cls, kernel: Kernel, X: Matrix, squared_norms: Array, weights: Array
    ) -> "Polynomial | None":
        """Return None if the kernel has no real monomials, or too many."""
        if kernel.name != "poly" or kernel.coef0 < 0 or not 1 <= kernel.degree <= MOST_DEGREE:
            return None
        degree = int(kernel.degree)
        n = len(weights)
        bases = (float(squared_norms.max()), kernel.gamma, kernel.coef0 or 1)
        if not all(base > 0 and degree * abs(math.log10(base)) < LOG10_RANGE for base in bases):
            return None
        is_at_hand = isinstance(X, np.ndarray) or sparse.issparse(X)
        columns = stored_columns(X) if is_at_hand else np.arange(X.shape[1])
        n_factors = len(columns) + 1 if kernel.coef0 else len(columns)
        count = math.comb(n_factors + degree - 1, degree)
        if count > MOST_TERMS or n * count * min(n, count) / 2 > MOST_WORK:
            return None
        if not memory.fits(8.0 * COPIES * n * count):
            return None
        return cls(kernel, columns, count, kernel.bounds(squared_norms), weights)

    @property
    def may_overflow(self) -> bool:
        return bool(self.diagonal.max() > LARGEST_KERNEL_VALUE)

    @property
    def worst_rounding(self) -> float:
        """Return the rounding of Kβ, if each |β| were as large as its row's weight."""
        return EPS * float(self.weights.sum()) * float(self.diagonal.max())

    def terms(self) -> Terms:
        return Terms.of(self.kernel, self.columns)


def is_kernel_better(on_kernel: Certificate, on_monomials: Certificate) -> bool:
    """Compare a fit on the kernel that fell short with one on the monomials.

    Rounding may flatter the kernel's objective, so it must have the smaller gap too.
    """
    if on_monomials.converged or math.isnan(on_kernel.gap):
        return False
    is_as_low = on_monomials.primal <= on_kernel.primal
    return not (is_as_low or on_monomials.relative_gap <= on_kernel.relative_gap)


@dataclass(frozen=True)
class PolynomialExpansion(Function):
    """x ↦ w · monomials(x, factors), where `w` has a row for each output.

    The solver saw centred monomials, so its f(x) is that less `shift`.
    """

    factors: Array
    w: Array
    shift: Array

    def __call__(
        self, X: Matrix, finish: Finish, threads: int, threshold: float | None = None
    ) -> Array:
        def values(part: slice) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                return np.ascontiguousarray((monomials(X[part], self.factors) @ self.w.T).T)

        return in_chunks(values, [slice(0, X.shape[0])], sum(self.w.shape), finish, 1)
