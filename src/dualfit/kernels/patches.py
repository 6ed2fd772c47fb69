"""Cut the rows of a kernel that falls with distance into patches, and find what borders on each."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dualfit.data.layout import with_layout
from dualfit.data.rows import Rows
from dualfit.kernels.cells import Cells
from dualfit.kernels.features import FeatureKernel
from dualfit.kernels.locality import MOST_FEATURES
from dualfit.kernels.matrix import KernelMatrix
from dualfit.kernels.triangle import HeldKernel
from dualfit.runtime.arrays import Array

# A row's closeness to a patch is the sum of this power of its kernel values, in which the nearest
# member counts most. The plain sum prefers the rows of dense spots, and took three times the steps.
SHARPNESS = 4


class Patches:
    """Some `rows` of a kernel, in patches of about `size`. Its arrays hold places among those."""

    def __init__(self, kernel: FeatureKernel, rows: Array, size: int) -> None:
        self._kernel = kernel
        self._rows = rows
        self._size = size
        self.entry_work = kernel.entry_work

    @classmethod
    def of(cls, kernel: KernelMatrix, rows: Array, size: int) -> "Patches | None":
        """Return None if the kernel has no neighbours, or if a tree cannot find them."""
        if isinstance(kernel, HeldKernel):
            kernel = kernel.like
        if not (isinstance(kernel, FeatureKernel) and kernel.has_neighbours):
            return None
        points = kernel.points.rows
        is_too_wide = points.is_sparse and points.n_features > MOST_FEATURES
        return None if is_too_wide else cls(kernel, rows, size)

    def cut(self) -> list[Array]:
        """Return the patches, which are runs of a k-d tree's cells, from left to right."""
        cells = Cells.of(Rows.of(with_layout(self._kernel.X[self._rows], False))).of_row
        edges = [0]
        for edge in np.bincount(cells).cumsum():
            while edge - edges[-1] > 2 * self._size:
                edges.append(edges[-1] + self._size)
            if 3 * (edge - edges[-1]) >= 2 * self._size and edge < len(cells):
                edges.append(edge)
        return np.split(np.argsort(cells, kind="stable"), edges[1:])

    @cached_property
    def _sharp(self) -> KernelMatrix:
        formula = self._kernel.kernel
        return FeatureKernel(
            replace(formula, gamma=SHARPNESS * formula.gamma), self._kernel.X
        ).rough

    def nearest(self, patch: Array, candidates: Array, count: int) -> Array:
        """Return the `count` candidates that are closest to the patch, in their own order."""
        if len(candidates) <= count:
            return candidates
        rows = self._rows
        closeness = self._sharp.matvec(rows[candidates], rows[patch], np.ones(len(patch)))
        return np.asarray(candidates[np.sort(np.argpartition(-closeness, count)[:count])])
