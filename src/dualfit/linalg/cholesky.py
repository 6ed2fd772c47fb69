"""The Cholesky factor of a Gram matrix plus a diagonal, scaled so that units do not matter."""

import numpy as np
from scipy.linalg import lapack

from dualfit.linalg.lapack import cholesky
from dualfit.runtime.arrays import Array

_ROUTINES = {
    np.dtype(np.float32): (lapack.spocon, lapack.spotrs, lapack.slange),
    np.dtype(np.float64): (lapack.dpocon, lapack.dpotrs, lapack.dlange),
}


class Cholesky:
    """`condition` estimates that of the scaled matrix; it is infinite if the factor failed."""

    def __init__(self, G: Array, diagonal: Array | float, *, scaled: bool = True) -> None:
        estimate, self._solve, norm = _ROUTINES[G.dtype]
        total = G.diagonal() + np.asarray(diagonal, np.float64)
        sizes = np.sqrt(abs(total) if scaled else np.full(len(G), abs(total).max()))
        self._scale = np.divide(1, sizes, out=np.zeros(len(G)), where=sizes > 0)[:, None]
        self.condition = np.inf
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

    def solve(self, right: Array) -> Array:
        right = right * self._scale
        size = np.maximum(abs(right).max(axis=0), 1e-300)  # keeps float32 in range
        solution, _ = self._solve(self._factor, right / size, lower=True)
        return np.asarray(solution * self._scale * size)
