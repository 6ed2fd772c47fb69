"""A randomly pivoted partial Cholesky factor, A ≈ FFᵀ, grown a panel of columns at a time.

The pivots are drawn as by Díaz, Epperly, Frangella, Tropp and Webber, "Robust, randomized
preconditioning for kernel ridge regression" (arXiv 2304.12465). Our own are the precisions: a panel
is in float32, at half the time and memory, once the panels before it have taken A's large values.
"""

from typing import Any

import numpy as np

from dualfit.kernels.matrix import KernelMatrix
from dualfit.linalg.lapack import pivoted_cholesky
from dualfit.runtime.arrays import EPS, EPS_SINGLE, Array, column_dots
from dualfit.runtime.threads import checkpoint, parallel_map, split

FEWEST_PIVOTS = 96  # are drawn together, so that the factor grows by matrix products
MOST_PIVOTS = 384  # more would make those no quicker
CHUNK_VALUES = 2**18  # of a panel: they stay in the cache while they are worked on
REMOTE_CHUNK_VALUES = 2**23  # each chunk of a kernel that is elsewhere costs a round trip
SAMPLED_PIVOTS = 24
NOISE_PIVOT = 1e3  # roundings of a diagonal entry: a smaller pivot is noise
WEAK_PIVOT = 1e-3  # of the mean that is left: such a pivot nearly repeats another of its panel
# Of λ. Woodbury's identity still holds well if the columns' products are rounded by so much.
HARMLESS_ROUNDING = 0.01


def flushed(M: Array, dtype: Any) -> Array:
    """Cast values of at most about 1, which are overwritten, so that none is slow and subnormal."""
    M += 1
    M -= 1
    return M.astype(dtype, copy=False)


class PartialCholesky:
    """The factor of A = diag(root) K[rows, rows] diag(root), whose diagonal is at most 1.

    `panels` hold the columns of F, and `left` is the diagonal of A − FFᵀ.
    """

    def __init__(self, kernel: KernelMatrix, rows: Array, root: Array, threads: int) -> None:
        self.kernel = kernel
        self.rows = rows
        self._root = root
        self.threads = threads
        self._random = np.random.default_rng(0)
        self._noise = NOISE_PIVOT * EPS
        self.panels: list[Array] = []
        self.pivots: list[Array] = []  # of each panel
        self.left = np.maximum(kernel.diagonal[rows], 0) * root**2
        #: The typical squared norm of a late column, which tells how large A − FFᵀ is.
        self.typical = np.inf

    @property
    def rank(self) -> int:
        return sum(panel.shape[1] for panel in self.panels)

    @property
    def nbytes(self) -> int:
        return sum(panel.nbytes for panel in self.panels)

    @property
    def is_complete(self) -> bool:
        """Tell whether only rounding is left."""
        return not self.left.max() > self._noise

    @property
    def next_width(self) -> int:
        return min(max(FEWEST_PIVOTS, self.rank // 3), MOST_PIVOTS)

    def next_dtype(self, lam: float) -> np.dtype:
        is_harmless = EPS_SINGLE * self.typical <= HARMLESS_ROUNDING * lam
        return np.dtype(np.float32 if is_harmless else np.float64)

    def remainder(self, some: Array) -> Array:
        """Return A − FFᵀ on `some` rows and the same columns."""
        rows = self.rows[some]
        block = self.kernel.block(rows, rows) * self._root[some]
        block *= self._root[some, None]
        for dtype in dict.fromkeys(panel.dtype for panel in self.panels):
            F = np.hstack([panel[some] for panel in self.panels if panel.dtype == dtype])
            block -= F @ F.T
        return np.asarray(block)

    def locality(self, neighbours: int) -> float:
        """Return the share of some late columns' squares that is on their pivots' `neighbours`."""
        if not self.panels or neighbours >= len(self.left):
            return 1.0
        pivots = self.pivots[-1]
        columns = np.arange(len(pivots))[:: len(pivots) // SAMPLED_PIVOTS + 1]
        values = self.kernel.block(self.rows[pivots[columns]], self.rows, self.threads)
        near = np.argpartition(values, -neighbours)[:, -neighbours:]
        squares = self.panels[-1][:, columns].T ** 2
        return float(np.take_along_axis(squares, near, 1).sum() / squares.sum())

    def grow(self, width: int, dtype: np.dtype) -> None:
        """Add a panel of at most this `width`. Pivots are drawn in proportion to what is left."""
        left = self.left
        self._noise = max(self._noise, NOISE_PIVOT * float(np.finfo(dtype).eps) * left.mean())
        drawn = np.unique(self._random.choice(len(left), width, p=left / left.sum()))
        threshold = max(self._noise, WEAK_PIVOT * left.mean())
        order, lower = pivoted_cholesky(self.remainder(drawn), threshold)
        if count := lower.shape[1]:
            self._add_panel(drawn[order[:count]], np.linalg.inv(lower[:count]), dtype)
        left[drawn] = 0

    def _add_panel(self, pivots: Array, inverse: Array, dtype: np.dtype) -> None:
        """Add (A − FFᵀ)[:, pivots] L⁻ᵀ, given the `inverse` of the pivots' own factor L."""
        n = len(self.left)
        added = np.empty((n, len(pivots)), dtype)
        inverse = inverse.astype(dtype)
        at_pivots = [panel[pivots] for panel in self.panels]

        def fill(part: slice) -> Array:
            lines = self.kernel.block(self.rows[pivots], self.rows[part]) * self._root[part]
            lines *= self._root[pivots, None]
            for panel, own in zip(self.panels, at_pivots, strict=True):
                if panel.dtype != lines.dtype:
                    lines = flushed(lines, panel.dtype)
                lines -= own @ panel[part].T
            if lines.dtype != dtype:
                lines = flushed(lines, dtype)
            new = np.matmul(lines.T, inverse.T, out=added[part])
            self.left[part] = np.maximum(self.left[part] - column_dots(new.T, new.T), 0)
            return column_dots(new, new)

        if self.kernel.is_remote:
            squares = sum(map(fill, split(n, added.size // REMOTE_CHUNK_VALUES)))
        else:
            parts = split(n, added.size // CHUNK_VALUES + 1, 64)
            squares = sum(parallel_map(fill, parts, self.threads))
        self.panels.append(added)
        self.pivots.append(pivots)
        self.typical = min(float(np.median(squares)), self.typical)


def gram(panels: list[Array], threads: int) -> Array:
    """Return FᵀF. Short sums are added in float64, so that they round less."""
    edges = np.cumsum([0, *(panel.shape[1] for panel in panels)])
    product = np.zeros((edges[-1], edges[-1]))

    def fill(pair: tuple[int, int]) -> None:
        i, j = pair
        own = slice(edges[i], edges[i + 1])
        other = slice(edges[j], edges[j + 1])
        for part in _chunks(panels):
            checkpoint()
            product[own, other] += panels[i][part].T @ panels[j][part]
        product[other, own] = product[own, other].T

    pairs = [(i, j) for i in reversed(range(len(panels))) for j in range(i + 1)]
    parallel_map(fill, pairs, threads)
    return product


def _chunks(panels: list[Array]) -> list[slice]:
    n = len(panels[0])
    return split(n, n * MOST_PIVOTS // (4 * CHUNK_VALUES) + 1)


def transposed_times(panels: list[Array], V: Array, threads: int) -> Array:
    """Return FᵀV."""

    def multiply(part: slice) -> Array:
        return np.hstack([V[part].T.astype(panel.dtype) @ panel[part] for panel in panels])

    parts = parallel_map(multiply, _chunks(panels), threads)
    return np.asarray(np.sum(parts, axis=0, dtype=np.float64).T)


def times(panels: list[Array], C: Array, threads: int) -> Array:
    """Return FC."""
    pieces = np.split(C, np.cumsum([panel.shape[1] for panel in panels[:-1]], dtype=int))
    pieces = [piece.astype(panel.dtype) for piece, panel in zip(pieces, panels, strict=True)]
    product = np.zeros((len(panels[0]), C.shape[1]))

    def multiply(part: slice) -> None:
        for panel, piece in zip(panels, pieces, strict=True):
            product[part] += panel[part] @ piece

    parallel_map(multiply, _chunks(panels), threads)
    return product
