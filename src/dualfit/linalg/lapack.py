"""SciPy's LAPACK, without the GIL.

SciPy's own wrappers hold it, so a factorisation would stop every other thread, and Ctrl-C too.
NumPy's do not, and serve wherever NumPy has the routine.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from dualfit.runtime.arrays import Array


@cache
def _routine(name: str) -> Any:
    return ctypes.CFUNCTYPE(None)(get_cython_function_address("scipy.linalg.cython_lapack", name))


def _reference(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, bytes):
        return value
    return ctypes.byref((ctypes.c_double if isinstance(value, float) else ctypes.c_int)(value))


def _call(name: str, *arguments: Any) -> int:
    """Matrices are read in Fortran's order. Returns `info`."""
    info = ctypes.c_int()
    _routine(name)(*map(_reference, arguments), ctypes.byref(info))
    return info.value


def _own(M: Array) -> Array:
    return np.require(M, requirements=["F_CONTIGUOUS", "WRITEABLE"])


def cholesky(M: Array) -> tuple[Array, int]:
    """The factor, in the lower triangle, and the first pivot that failed, from 1, or else 0.

    M is symmetric, and may be overwritten.
    """
    factor, name = _own(M.T), "spotrf" if M.dtype == np.float32 else "dpotrf"
    return factor, _call(name, b"L", len(M), factor, max(len(M), 1))


def pivoted_cholesky(S: Array, threshold: float) -> tuple[Array, Array]:
    """S[order][:, order] ≈ lower @ lower.T, up to the last pivot above `threshold`.

    S may be overwritten.
    """
    if not (n := len(S)) or S.diagonal().max() <= threshold:
        return np.arange(n), np.empty((n, 0))
    factor, order = _own(S.T.astype(np.float64, copy=False)), np.empty(n + 1, np.intc)
    _call("dpstrf", b"L", n, factor, n, order, order[n:], float(threshold), np.empty(2 * n))
    return order[:n] - 1, np.tril(factor[:, : order[n]])


def solve_lower(lower: Array, right: Array) -> Array:
    (n, count), solution = right.shape, np.array(right, np.float64, order="F")
    if n and _call("dtrtrs", b"L", b"N", b"N", n, count, np.asfortranarray(lower), n, solution, n):
        raise np.linalg.LinAlgError("A triangular factor is singular.")
    return solution


def jacobi_svd(M: Array) -> tuple[Array, Array]:
    """Singular values, each to full relative accuracy whatever the scaling of M's rows, and V."""
    (m, n), A = M.shape, np.array(M, np.float64, order="F")
    values, V = np.empty(n), np.empty((n, n), order="F")
    work = np.empty(2 * m + 2 * n * n + 70 * (n + 1))
    options = b"F", b"N", b"V", b"R", b"N", b"P"  # full pivoting, and only the right vectors
    shapes = m, n, A, m, values, np.empty(1), 1, V, n, work, len(work)
    if _call("dgejsv", *options, *shapes, np.empty(m + 3 * n + 3, np.intc)):
        raise np.linalg.LinAlgError("The singular value decomposition did not converge.")
    return values * (work[0] / work[1]), V
