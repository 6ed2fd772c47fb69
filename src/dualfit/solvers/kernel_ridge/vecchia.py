"""Vecchia's approximation, which is a sparse inverse Cholesky factor G: (R + λI)⁻¹ ≈ GᵀG.

R is what a low rank leaves of A. Each patch of rows is conditioned on the nearest of the rows
before it, and not on all of them. That is nearly exact where the kernel is local.
"""

from typing import NamedTuple

import numpy as np

from dualfit.kernels.patches import Patches
from dualfit.linalg.lapack import cholesky, solve_lower
from dualfit.runtime.arrays import Array
from dualfit.runtime.threads import parallel_map
from dualfit.solvers.kernel_ridge.partial_cholesky import PartialCholesky, flushed

PATCH_ROWS = 112  # they share one factor, so smaller patches cost more; larger ones gain less
LEAST_SHIFT = 1e-9  # of the largest diagonal entry. With less, G would not survive float32.
VALUE_WORK = 60  # for each value of a patch's matrix: storing and scaling it
SMALL_FACTOR_WORK = 1.5  # LAPACK is slower by so much on matrices of this size


class _Block(NamedTuple):
    """G[patch, reach] is `values`, and the rest of those rows is zero."""

    patch: Array
    reach: Array
    values: Array


def vecchia_work(n: int, neighbours: int, rank: int, entry_work: float) -> float:
    """Count the multiply-adds of the factor of n rows, and of its product with F."""
    size = neighbours + PATCH_ROWS
    per_value = entry_work + VALUE_WORK + SMALL_FACTOR_WORK * (size / 6 + PATCH_ROWS / 2) + rank / 3
    return n * size * (size * per_value / PATCH_ROWS + rank)


def vecchia_bytes(n: int, neighbours: int) -> int:
    """Return the memory that the factor of n rows may take."""
    return 4 * n * (neighbours + 2 * PATCH_ROWS)


class Vecchia:
    """The factor G, times √λ so that its values are at most 1."""

    def __init__(
        self, factor: PartialCholesky, patches: Patches, neighbours: int, lam: float
    ) -> None:
        members = patches.cut()
        is_coupled = factor.kernel.couplings([factor.rows[patch] for patch in members])
        #: It stands for λ.
        self.shift = max(lam, LEAST_SHIFT)

        def block(number: int) -> _Block:
            patch = members[number]
            before = [members[other] for other in is_coupled[number, :number].nonzero()[0]]
            near = patches.nearest(patch, np.concatenate([patch[:0], *before]), neighbours)
            reach = np.concatenate([near, patch])
            return _Block(patch, reach, self._last_rows(factor.remainder(reach), len(patch)))

        self._blocks = parallel_map(block, range(len(members)), factor.threads)

    def _last_rows(self, R: Array, count: int) -> Array:
        """Return the last `count` rows of √λ L⁻¹, where LLᵀ = R + λI."""
        size = len(R)
        diagonal = np.maximum(R.diagonal(), 0) + self.shift
        R.flat[:: size + 1] = diagonal
        lower, failed = cholesky(R)
        if failed:  # rounding has outweighed λ
            lower = np.diag(np.sqrt(diagonal))
        last = np.eye(size, count, count - size) * self.shift**0.5
        return flushed(solve_lower(lower, last, transposed=True).T, np.float32)

    def times(self, V: Array, threads: int = 1) -> Array:
        """Return GV, in the precision of V."""
        product = np.empty_like(V)

        def multiply(block: _Block) -> None:
            product[block.patch] = block.values @ V[block.reach]

        parallel_map(multiply, self._blocks, threads)
        return product

    def transposed_times(self, V: Array) -> Array:
        """Return GᵀV, in the precision of V."""
        product = np.zeros_like(V)
        for patch, reach, values in self._blocks:
            product[reach] += values.T @ V[patch]
        return product
