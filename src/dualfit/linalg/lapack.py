"""SciPy's LAPACK, without the GIL.

SciPy's own wrappers hold it, so a factorisation would stop every other thread, and Ctrl-C too.
NumPy's do not, and serve wherever NumPy has the routine.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address

from dualfit.linalg.vectors import mirror
from dualfit.runtime.arrays import Array

Argument = Array | bytes | float | int


@cache
def _routine(name: str) -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None)(get_cython_function_address("scipy.linalg.cython_lapack", name))


def _reference(value: Argument) -> object:
    """Return the pointer by which Fortran takes this value."""
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, bytes):
        return value
    if isinstance(value, float):
        return ctypes.byref(ctypes.c_double(value))
    return ctypes.byref(ctypes.c_int(value))


def _call(name: str, *arguments: Argument) -> int:
    """Call a routine, which reads matrices in Fortran's order, and return its `info`."""
    info = ctypes.c_int()
    _routine(name)(*map(_reference, arguments), ctypes.byref(info))
    return info.value


def _writable(M: Array) -> Array:
    return np.require(M, requirements=["F_CONTIGUOUS", "WRITEABLE"])


def cholesky(M: Array) -> tuple[Array, int]:
    """Return the factor, in the lower triangle, and the first pivot that failed, from 1, or else 0.

    M is symmetric, and may be overwritten.
    """
    factor = _writable(M.T)
    name = "spotrf" if M.dtype == np.float32 else "dpotrf"
    return factor, _call(name, b"L", len(M), factor, max(len(M), 1))


def cholesky_solve(factor: Array, B: Array) -> Array:
    """Return (LLᵀ)⁻¹B, in the precision of the `factor` that `cholesky` gave."""
    n, count = B.shape
    solution = np.array(B, factor.dtype, order="F")
    name = "spotrs" if factor.dtype == np.float32 else "dpotrs"
    _call(name, b"L", n, count, factor, n, solution, n)
    return solution


def cholesky_inverse(factor: Array) -> Array:
    """Return (LLᵀ)⁻¹, for a float64 `factor` that `cholesky` gave."""
    n = len(factor)
    inverse = np.array(factor, order="C")  # which LAPACK reads as Lᵀ
    _call("dpotri", b"U", n, inverse, n)
    mirror(inverse, 0, n)
    return inverse


def pivoted_cholesky(S: Array, threshold: float) -> tuple[Array, Array]:
    """Return an order and L with S[order][:, order] ≈ LLᵀ, up to the last pivot above `threshold`.

    S may be overwritten.
    """
    n = len(S)
    if not n or S.diagonal().max() <= threshold:
        return np.arange(n), np.empty((n, 0))
    factor = _writable(S.T.astype(np.float64, copy=False))
    order = np.empty(n, np.intc)
    rank = np.empty(1, np.intc)
    _call("dpstrf", b"L", n, factor, n, order, rank, float(threshold), np.empty(2 * n))
    return order - 1, np.triu(factor.T[: rank[0]]).T  # which reads it in the order of memory


def lower_inverse(L: Array) -> Array:
    """Return L⁻¹ for a lower triangle L, in a third of the work of solving for the identity."""
    inverse = np.array(L, np.float64, order="F")
    if len(L) and _call("dtrtri", b"L", b"N", len(L), inverse, len(L)):
        raise np.linalg.LinAlgError("A triangular factor is singular.")
    return inverse


def solve_lower(L: Array, B: Array, *, transposed: bool = False) -> Array:
    """Return L⁻¹B, or L⁻ᵀB if it is `transposed`, for a lower triangle L."""
    options = b"L", b"T" if transposed else b"N", b"N"
    n, count = B.shape
    solution = np.array(B, np.float64, order="F")
    if n and _call("dtrtrs", *options, n, count, np.asfortranarray(L), n, solution, n):
        raise np.linalg.LinAlgError("A triangular factor is singular.")
    return solution


def jacobi_svd(M: Array) -> tuple[Array, Array]:
    """Return the singular values and V, by Drmač and Veselić's preconditioned Jacobi method.

    Each value has full relative accuracy, whatever the scaling of M's rows.
    """
    m, n = M.shape
    A = np.array(M, np.float64, order="F")
    values = np.empty(n)
    V = np.empty((n, n), order="F")
    work = np.empty(2 * m + 2 * n * n + 70 * (n + 1))
    integer_work = np.empty(m + 3 * n + 3, np.intc)
    options = b"F", b"N", b"V", b"R", b"N", b"P"  # full pivoting, and only the right vectors
    results = values, np.empty(1), 1, V, n
    if _call("dgejsv", *options, m, n, A, m, *results, work, len(work), integer_work):
        raise np.linalg.LinAlgError("The singular value decomposition did not converge.")
    return values * (work[0] / work[1]), V
