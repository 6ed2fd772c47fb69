"""A wide fold's errors from the decomposition of all the rows, by the block form of leave-one-out.

With G = (K + λI)⁻¹, leaving out the rows F gives them the errors (G_FF)⁻¹(Gb)_F. That takes a small
factor for each λ in place of the fold's own spectrum. It wins with few λs, or with small folds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualfit.linalg.cholesky import Cholesky
from dualfit.runtime.arrays import Array, multiply
from dualfit.runtime.threads import checkpoint, split
from dualfit.solvers.ridge.dual_eigenvectors import RowSpectrum
from dualfit.solvers.ridge.filters import Filters
from dualfit.solvers.ridge.path import Path

EIGH_WORK = 4  # for each cubed row, as measured on one thread
# G_FF magnifies the rounding of Gb by its condition number, which these bound.
LARGEST_CONDITION = 1e5
LARGEST_SINGLE_CONDITION = 1e3
BATCH_VALUES = 2**22  # of Gb, for all the λs and some of the targets


class LeftOutBlock(NamedTuple):
    """The rows F, and what each λ needs to know of them."""

    U: Array  # these rows of it
    Z: Array
    root: Array  # of their weights
    D: Array  # G's eigenvalues over the largest, directions × λ
    inverses: Array  # of G_FF, in those units: λ × F × F
    condition: float  # the worst of theirs

    @classmethod
    def of(cls, path: Path, train: Array, test: Array, lam: Array) -> "LeftOutBlock | None":
        """Return None unless the formula applies to this split, is accurate, and is quicker."""
        spectrum = path.spectrum
        assert isinstance(spectrum, RowSpectrum)
        design = path.whole.design
        targets = path.whole.n_targets
        work = len(lam) * len(test) ** 2 * (design.n_rows / 2 + len(test) + targets)
        if work > len(train) ** 2 * (EIGH_WORK * len(train) + targets):
            return None
        if not np.array_equal(np.sort(np.append(train, test)), np.flatnonzero(design.root)):
            return None

        U = spectrum.U[test]
        D = 1 / (1 / spectrum.s[:, None] + lam)
        D /= D.max(axis=0)
        inverses = np.empty((len(lam), len(test), len(test)))
        condition = 1.0
        for inverse, values in zip(inverses, D.T, strict=True):
            checkpoint()
            half = U * np.sqrt(values)
            G = multiply(half, half.T)
            factor = Cholesky(G, 0.0, scaled=False)
            # Gb is rounded in proportion to the whole of G, however small this block of it is.
            condition = max(condition, factor.condition * max(values.mean() / G.max(), 1))
            if not condition <= LARGEST_CONDITION:
                return None
            inverse[:] = factor.inverse()
        return cls(U, path.coordinates, design.root[test], D, inverses, condition)

    def errors(self) -> Iterator[Array]:
        """Yield each λ's errors, rows × targets, without their weights."""
        for inverse, values in zip(self.inverses, self.D.T, strict=True):
            yield inverse @ (self.U * values @ self.Z) / self.root[:, None]

    def squared_errors(self, dtype: type) -> Array:
        """Return their weighted mean, for each λ and target."""
        if self.condition > LARGEST_SINGLE_CONDITION:
            dtype = np.float64
        n_penalties, n_rows, _ = self.inverses.shape
        targets = self.Z.shape[1]
        filters = Filters.of(self.D, self.Z, dtype)
        inverses: Array = self.inverses.astype(dtype, copy=False)
        squares = np.empty((n_penalties, targets))
        for run in split(targets, n_penalties * n_rows * targets // BATCH_VALUES):
            batch = filters._replace(Z=filters.Z[:, run])
            Gb = np.empty((n_rows, n_penalties, run.stop - run.start), dtype)
            for rows, values in batch.blocks(
                self.U, np.zeros_like(Gb[:, 0]), np.ones(Gb.shape[:2])
            ):
                Gb[rows] = values
            for step, inverse in enumerate(inverses):
                errors = inverse @ Gb[:, step]
                squares[step, run] = np.einsum("it,it->t", errors, errors)
        return np.asarray(squares / (self.root @ self.root))
