"""Choose the landmarks of a kernel machine.

The *candidates* are the distinct rows whose seeded hashes are least. So they are a uniform sample
that does not depend on the rows' order, chunks or copies. Among those, a randomly pivoted Cholesky
factor draws each landmark in proportion to what the earlier ones leave unexplained. That spends
none on a row that nearly repeats another.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from dualfit.data.blocks import AnyRows, merged
from dualfit.data.duplicates import row_keys, scrambled
from dualfit.data.layout import fastest_layout
from dualfit.data.rows import Rows
from dualfit.data.shards import Chunk
from dualfit.kernels.columns import columns_in_use, on_columns
from dualfit.kernels.features import FeatureKernel
from dualfit.kernels.functions import Kernel, resolve_gamma
from dualfit.kernels.given import GivenKernel
from dualfit.kernels.landmarks import Landmarks
from dualfit.kernels.matrix import KernelMatrix
from dualfit.kernels.training import KernelChoice
from dualfit.linalg.lapack import pivoted_cholesky
from dualfit.runtime import cluster, memory
from dualfit.runtime.arrays import EPS, NO_WEIGHT, Array, Matrix, require_finite
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.solvers.kernel_ridge.partial_cholesky import NOISE_PIVOT, PartialCholesky

CANDIDATES = 4  # for each landmark: more gave no better scores
SQUARES = 16  # matrices of m × m values that a fit holds at most: a sample's features, and factors


class Candidates(NamedTuple):
    """Distinct rows, in the order of their hashes."""

    keys: Array
    numbers: Array
    rows: Chunk

    @classmethod
    def of(cls, count: int, seed: int, first: int, block: Chunk) -> "Candidates":
        """Take at most so many from a block that starts at the row `first`."""
        require_finite(block.X, "X")
        X = block.X.astype(np.float64, copy=False)
        rows = np.flatnonzero(block.row_weights)
        keys, places = _least(scrambled(row_keys(Rows.of(X), rows), seed), count)
        return cls(keys, first + rows[places], Chunk(X, block.y).take(rows[places]))

    def joined(self, other: "Candidates", count: int) -> "Candidates":
        keys, places = _least(np.append(self.keys, other.keys), count)
        numbers = np.append(self.numbers, other.numbers)
        return Candidates(keys, numbers[places], Chunk.joined(self.rows, other.rows).take(places))


def _least(keys: Array, count: int) -> tuple[Array, Array]:
    """Return the least distinct keys, and where each comes first."""
    distinct, places = np.unique(keys, return_index=True)
    return distinct[:count], places[:count]


def choose(
    rows: AnyRows, choice: KernelChoice, count: int, seed: int, threads: int, budget: Budget
) -> Landmarks | None:
    """Return at most `count` landmarks, or None if the exact fit is the same model."""
    n, d = rows.shape
    if n <= count or (choice.kernel == "linear" and d <= count):
        return None
    wanted = CANDIDATES * count
    size = 8.0 * count * min(SQUARES * count, 3 * n)
    memory.require(size, f"A fit on {count:,} landmarks", "Use fewer landmarks.")
    merge = partial(Candidates.joined, count=wanted)
    candidates = merged(rows, partial(Candidates.of, wanted, seed), merge, threads)
    found = len(candidates.keys)
    if not found:
        raise ValueError(NO_WEIGHT)
    if found <= count and isinstance(rows, Chunk):
        return None

    kernel: Any = choice.kernel
    if not callable(kernel):
        gamma = scaled_gamma(rows, threads, choice.gamma)
        kernel = Kernel(kernel, gamma, choice.degree, choice.coef0)
    matrix = _kernel_matrix(kernel, candidates.rows.X)
    if not matrix.is_semidefinite:
        raise ValueError("landmarks need a kernel that is positive semi-definite, and this is not.")
    lengths = np.sqrt(np.maximum(matrix.diagonal, 0))
    if not lengths.any():
        raise ValueError("The kernel is zero on every row, so there are no landmarks to choose.")
    scales = np.divide(1, lengths, out=np.zeros(found), where=lengths > 0)
    chosen = np.arange(found) if found <= count else _drawn(matrix, scales, count, threads, budget)

    # Greedy pivots put the weakest last, and leave out any that the rest explain to rounding.
    correlations = matrix.block(chosen, chosen, threads) * scales[chosen] * scales[chosen, None]
    order, lower = pivoted_cholesky(correlations, NOISE_PIVOT * EPS)
    kept = chosen[order[: lower.shape[1]]]
    factor = lengths[kept, None] * lower[: len(kept)]
    rows, numbers = candidates.rows.take(kept), candidates.numbers[kept]
    return Landmarks(kernel, rows, numbers, factor, matrix, candidates.rows.X)


def _kernel_matrix(kernel: Kernel | Callable[[Any, Any], Any], X: Matrix) -> KernelMatrix:
    """Return the matrix of distinct rows, in their own order."""
    every = np.arange(X.shape[0])
    if callable(kernel):
        return GivenKernel.of_function(kernel, X, every, 0)
    rows = fastest_layout(on_columns(X, columns_in_use(X)))
    return FeatureKernel(kernel, kernel.centre(rows)[1])


def _drawn(matrix: KernelMatrix, scales: Array, count: int, threads: int, budget: Budget) -> Array:
    """Return at most `count` pivots. If time runs out, the rest are drawn uniformly."""
    every = np.arange(len(scales))
    factor = PartialCholesky(matrix, every, scales, threads)
    with serial_blas():
        while factor.rank < count and not factor.is_complete:
            if budget.expired():
                others = np.setdiff1d(every, np.concatenate([every[:0], *factor.pivots]))
                return np.concatenate([*factor.pivots, others])[:count]
            factor.grow(min(factor.next_width, count - factor.rank), np.dtype(np.float64))
    return np.concatenate(factor.pivots)


def _moments(about: float, _first: int, block: Chunk) -> tuple[list[Array], list[float]]:
    """Return, in lists, the weighted mean of the rows' `Rows.moments`, and their weight."""
    weights = block.row_weights
    if not (rows := np.flatnonzero(weights)).size:
        return [], []
    moments = Rows.of(block.X.astype(np.float64, copy=False)).moments(about)
    return [np.average(moments[:, rows], axis=1, weights=weights[rows])], [weights.sum()]


def scaled_gamma(rows: AnyRows, threads: int, gamma: float | str) -> float:
    """Return the γ of the exact fit, as a number. Each block counts as one heavy row."""

    @cache
    def passed(about: float) -> tuple[Array, Array]:
        moments, weights = merged(rows, partial(_moments, about), cluster.add_each, threads)
        return np.array(moments).T, np.array(weights)

    weights = passed(0.0)[1] if gamma == "scale" else np.ones(1)
    return resolve_gamma(gamma, lambda about: passed(about)[0], weights, rows.shape[1])
