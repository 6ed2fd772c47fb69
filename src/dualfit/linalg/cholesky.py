"""The Cholesky factor of a Gram matrix plus a diagonal, scaled so that units do not matter."""

import numpy as np
from scipy.linalg import lapack

from dualfit.linalg.lapack import cholesky, cholesky_inverse, cholesky_solve
from dualfit.runtime.arrays import Array

#: For each precision: the estimate of the condition number, the solve, and the norm.
_ROUTINES = {
    np.dtype(np.float32): (lapack.spocon, lapack.spotrs, lapack.slange),
    np.dtype(np.float64): (lapack.dpocon, lapack.dpotrs, lapack.dlange),
}
FEW_COLUMNS = 8  # SciPy's own call is quicker on so few, but holds the GIL
# A product with the inverse is twice as fast as two triangular solves.
INVERSE_SHARE = 1.0  # columns for each row of the matrix, from which that repays inverting it
INVERSE_CONDITION = 1e5  # its error may be the square of this, in roundings


class Cholesky:
    """The factor of G + diag(diagonal), in G's precision.

    If `scaled`, that matrix is first equilibrated to a unit diagonal, and otherwise only divided
    by its largest entry. `condition` is LAPACK's estimate for the result, or infinite if it failed.
    """

    def __init__(self, G: Array, diagonal: Array | float, *, scaled: bool = True) -> None:
        estimate, self._solve, norm = _ROUTINES[G.dtype]
        total = G.diagonal() + np.asarray(diagonal, np.float64)
        sizes = np.sqrt(abs(total) if scaled else np.full(len(G), abs(total).max()))
        self._scale = np.divide(1, sizes, out=np.zeros(len(G)), where=sizes > 0)[:, None]
        self.condition = np.inf
        self._inverse: Array | None = None
        with np.errstate(all="ignore"):  # float32 out of range fails below
            scale = self._scale.astype(G.dtype)
            M = G * scale
            M *= scale.T
        M.flat[:: len(G) + 1] = np.where(sizes > 0, total * self._scale[:, 0] ** 2, 1)
        size = norm("1", M.T)
        if np.isfinite(size):
            self._factor, failed = cholesky(M)
            if not failed:
                self.condition = 1 / max(estimate(self._factor, size, uplo="L")[0], 1e-300)

    def expect(self, columns: int) -> None:
        """Prepare to solve for so many columns in all."""
        is_many = columns >= max(INVERSE_SHARE * len(self._scale), FEW_COLUMNS)
        if is_many and self.condition <= INVERSE_CONDITION and self._factor.dtype == np.float64:
            self._inverse = self.inverse()

    def inverse(self) -> Array:
        """Return (G + diag(diagonal))⁻¹, for a float64 G."""
        inverse = cholesky_inverse(self._factor)
        inverse *= self._scale
        inverse *= self._scale.T
        return inverse

    def solve(self, B: Array) -> Array:
        """Return (G + diag(diagonal))⁻¹B."""
        if self._inverse is not None:
            return self._inverse @ B
        B = B * self._scale
        if B.shape[1] > FEW_COLUMNS and self._factor.dtype == np.float64:
            solution = cholesky_solve(self._factor, B)
            solution *= self._scale
            return solution
        size = np.maximum(abs(B).max(axis=0), 1e-300)  # keeps float32 in range
        solution, _ = self._solve(self._factor, B / size, lower=True)
        return np.asarray(solution * self._scale * size)
