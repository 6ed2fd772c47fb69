"""The preconditioner of conjugate gradients: a low rank, and a sparse factor of what that leaves.

    A + λI ≈ FFᵀ + λ (GᵀG)⁻¹

F is a partial Cholesky factor, which suits a smooth kernel. G is Vecchia's, which suits a local
one. Either may be left out. Our own is the choice of their sizes: each may cost a share of the
steps that are expected without it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualfit.kernels.patches import Patches
from dualfit.linalg.lapack import cholesky, cholesky_solve
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.solvers.kernel_ridge import partial_cholesky as panels
from dualfit.solvers.kernel_ridge.operator import EIGEN_WORK, Operator
from dualfit.solvers.kernel_ridge.partial_cholesky import PartialCholesky
from dualfit.solvers.kernel_ridge.vecchia import PATCH_ROWS, Vecchia, vecchia_bytes, vecchia_work

STEPS_PER_ROOT = 13  # measured: steps, over the root of the condition number that F leaves
MOST_EXPECTED_STEPS = 150  # a kernel that promises more gains little from any rank
ENOUGH_TRACE = 10  # times λ: with so little of A left over, a few steps suffice
LOW_RANK_SHARE = 0.25  # the steps fall more slowly than the rank grows, and its work as the square
SPARSE_SHARE = 0.3  # G saves from a third of the steps to nearly all of them
SPARSE_STEPS = 20  # G may cost so many steps. It often leaves no more than thrice that.
NEIGHBOURS = (128, 192, 256, 384, 512, 768, 1024)  # fewer hardly help, and more leave the cache
USUAL_NEIGHBOURS = 256  # F leaves memory for so many
LEAST_LOCALITY = 0.6  # measured: at a half G saved nothing, and at 0.7 over half of the steps
LOCAL_TRACE = 0.8  # if the first panel leaves so much of it, G alone does as well as both
NARROWEST_PANEL = 32  # a narrower one is not worth the pass over F that it takes
RESERVED_PRODUCTS = 8  # a time limit must leave room for so many
PANEL_VALUE_WORK = 100  # for each value of F: storing and scaling it
ROW_STEP_WORK = 1e4  # for each row: what a step takes beside its product with K
EIGEN_COPIES = 4  # of FᵀF, while its eigenvectors are found


class Allowance(NamedTuple):
    """What a preconditioner may take, and the steps that it is to save."""

    most_bytes: float
    most_steps: float
    step_work: float
    budget: Budget


class Preconditioner:
    """It applies a multiple of the inverse, by Woodbury's identity on W = GF."""

    def __init__(self, A: Operator, lam: Array, allowance: Allowance) -> None:
        self._threads = A.threads
        largest = float(A.diagonal.max())
        self._unit = largest if largest > 0 else 1.0
        lam = lam / self._unit
        factor = PartialCholesky(A.kernel, A.rows, A.root[:, 0] / self._unit**0.5, A.threads)
        self._G = _Sizes(A, lam, allowance).build(factor)
        self._W = factor.panels
        self._shift = float(factor.left.mean())  # it stands for what F leaves, if G does not
        self._mean = A.mean_direction
        if self._G is not None:
            self._shift = self._G.shift - lam[0]
            for number, panel in enumerate(self._W):  # one at a time, since memory is short
                self._W[number] = self._G.times(panel, A.threads)
            if A.has_intercept:
                self._mean = self._G.times(self._mean)
                self._mean /= np.linalg.norm(self._mean)
        if self._W:
            self._solve_inner = self._inner_solver(lam)

    def _inner_solver(self, lam: Array) -> Callable[[Array, Array], Array]:
        """Return what applies (WᵀW + shift)⁻¹ to a column for each shift, with W centred."""
        if np.ptp(lam) == 0:
            gram = self._gram()
            gram.flat[:: len(gram) + 1] += lam[0] + self._shift
            factor, failed = cholesky(gram)
            if not failed:
                return lambda C, _: cholesky_solve(factor, C)
        values, V = np.linalg.eigh(self._gram())
        values = np.maximum(values, 0)[:, None]
        return lambda C, shifts: V @ (V.T @ C / (values + shifts))

    def _gram(self) -> Array:
        gram = panels.gram(self._W, self._threads)
        if self._mean.any():
            along = panels.transposed_times(self._W, self._mean, self._threads)[:, 0]
            for line, value in zip(gram, along, strict=True):  # there may be no room for a copy
                line -= value * along
        return gram

    def _centred(self, V: Array) -> Array:
        return np.asarray(V - self._mean * (self._mean.T @ V))

    def solve(self, R: Array, lam: Array) -> Array:
        """Return a multiple of (A + λ)⁻¹R, nearly, with a λ for each column."""
        sizes = abs(R).max(axis=0)  # these keep float32 in range
        Z = R / sizes
        if self._G is not None:
            Z = self._G.times(Z.astype(np.float32))
        Z = self._centred(Z)
        if self._W:
            C = panels.transposed_times(self._W, Z, self._threads)
            C = self._solve_inner(C, lam / self._unit + self._shift)
            Z = self._centred(Z - panels.times(self._W, C, self._threads))
        if self._G is not None:
            Z = self._G.transposed_times(Z.astype(np.float32))
        return np.asarray(Z * sizes)


class _Sizes:
    """Chooses the rank of F and the neighbours of G, within their work, memory and time."""

    def __init__(self, A: Operator, lam: Array, allowance: Allowance) -> None:
        self._A = A
        self._lam = float(lam.min())
        self._has_one_penalty = np.ptp(lam) == 0
        self._most_bytes = memory.affordable(allowance.most_bytes)
        self._most_steps = min(allowance.most_steps, MOST_EXPECTED_STEPS)
        self._budget = allowance.budget
        self._step_work = allowance.step_work + ROW_STEP_WORK * A.n
        # G depends on λ, so it cannot serve several.
        self._patches = Patches.of(A.kernel, A.rows, PATCH_ROWS) if self._has_one_penalty else None

    def build(self, factor: PartialCholesky) -> Vecchia | None:
        """Grow the `factor`, and return G if that pays."""
        trace = factor.left.sum()
        self._grow(factor, self._most_bytes)
        if factor.left.sum() > LOCAL_TRACE * trace and self._neighbours(factor):
            factor.panels.clear()
        elif self._patches is not None:
            while self._grow(factor, self._room_beside_sparse(factor)):
                pass
        if self._patches is not None and (neighbours := self._neighbours(factor)):
            return Vecchia(factor, self._patches, neighbours, self._lam)
        while self._grow(factor, self._most_bytes):
            pass
        return None

    def _expected_work(self, factor: PartialCholesky) -> float:
        """Return the work of all the steps, if this factor were the whole preconditioner."""
        largest_left = min(factor.typical, factor.left.sum())
        steps = STEPS_PER_ROOT * (largest_left / self._lam) ** 0.5
        return float(min(steps, self._most_steps) * self._step_work)

    def _bytes(self, factor: PartialCholesky, width: int = 0, itemsize: int = 0) -> float:
        """Return the memory of F with a panel more, and of its Gram matrix."""
        copies = 1 if self._has_one_penalty else EIGEN_COPIES
        gram_bytes = 8 * copies * (factor.rank + width) ** 2
        return factor.nbytes + self._A.n * width * itemsize + gram_bytes

    def _sparse_bytes(self, neighbours: int, factor: PartialCholesky) -> float:
        """Return the memory of G, and of the panel that it is multiplying."""
        spare = max((panel.nbytes for panel in factor.panels), default=0)
        return vecchia_bytes(self._A.n, neighbours) + spare

    def _room_beside_sparse(self, factor: PartialCholesky) -> float:
        return self._most_bytes - self._sparse_bytes(USUAL_NEIGHBOURS, factor)

    def _grow(self, factor: PartialCholesky, room: float) -> bool:
        """Add a panel if that pays, and tell whether it did."""
        if factor.is_complete or factor.left.sum() <= ENOUGH_TRACE * self._lam:
            return False
        A = self._A
        dtype = factor.next_dtype(self._lam)
        width = factor.next_width
        while width and self._bytes(factor, width, dtype.itemsize) > room:
            width //= 2
        if not width or (factor.panels and width < NARROWEST_PANEL):
            return False
        rank = factor.rank + width
        work = A.n * rank * (rank * dtype.itemsize / 8 + A.kernel.entry_work + PANEL_VALUE_WORK)
        work += rank**3 * (1 / 3 if self._has_one_penalty else EIGEN_WORK)
        pays = not factor.panels or work <= LOW_RANK_SHARE * self._expected_work(factor)
        if not (pays and A.has_time(self._budget, RESERVED_PRODUCTS, work)):
            return False
        factor.grow(width, dtype)
        return True

    def _neighbours(self, factor: PartialCholesky) -> int:
        """Return the most neighbours that are worthwhile beside this factor, or else 0."""
        if self._patches is None or factor.left.sum() <= ENOUGH_TRACE * self._lam:
            return 0
        A = self._A
        search_work = A.near_share * A.n**2 * self._patches.entry_work / 2
        worth = SPARSE_SHARE * self._expected_work(factor) - search_work
        chosen = 0
        for count in NEIGHBOURS:
            work = vecchia_work(A.n, count, factor.rank, A.kernel.entry_work)
            pays = work <= worth and (not chosen or work <= SPARSE_STEPS * self._step_work)
            fits = self._bytes(factor) + self._sparse_bytes(count, factor) <= self._most_bytes
            if pays and fits and A.has_time(self._budget, RESERVED_PRODUCTS, work + search_work):
                chosen = count
        is_local = chosen and factor.locality(max(chosen, USUAL_NEIGHBOURS)) >= LEAST_LOCALITY
        return chosen if is_local else 0
