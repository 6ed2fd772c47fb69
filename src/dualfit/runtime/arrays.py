"""Names and helpers for the arrays that pass between modules."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a two-dimensional NumPy array, or a SciPy CSR matrix or array

EPS = float(np.finfo(np.float64).eps)
EPS_SINGLE = float(np.finfo(np.float32).eps)
ROUNDINGS = 4  # a computed column, such as sin² + cos², is off by up to so many
SMALLEST_SQUARES = 1e-280
LARGE_RESULT = 2**16
NO_SPLIT = "No split of cv has both training and test rows of positive weight."
NO_WEIGHT = "Sample weights must contain at least one non-zero number."


def read_only(array: Array) -> Array:
    """A contiguous view that compiled code cannot write to.

    Users' arrays may or may not be writable; passing all of them this way compiles one signature.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def require_finite(X: Matrix, name: str) -> None:
    values = X if isinstance(X, np.ndarray) else X.data
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(values.sum()):
            return
    if np.isnan(values).any():
        raise ValueError(f"Input {name} contains NaN. Fill in or drop the missing values.")
    if np.isinf(values).any():
        raise ValueError(f"Input {name} contains infinity.")


def column_dots(A: Array, B: Array) -> Array:
    return np.einsum("ij,ij->j", A, B)


def multiply(A: Matrix, B: Matrix) -> Array:
    """A @ B. Unlike `@`, `np.dot` releases the GIL for a small result.

    But it copies a slice, and holds the GIL while it clears a large result.
    """
    are_whole = all(isinstance(M, np.ndarray) and M.flags.forc for M in (A, B))
    is_small = math.prod(A.shape[:-1] + B.shape[1:]) < LARGE_RESULT
    return np.asarray(np.dot(A, B) if are_whole and is_small else A @ B)


def inner(a: Array, b: Array) -> float:
    """aᵀb, without waking BLAS's threads."""
    return float(np.einsum("i,i", a, b))


def project_off(K: Array, u: Array) -> None:
    """K ← (I − uuᵀ) K (I − uuᵀ), for a symmetric K and a unit vector u."""
    v = K @ u
    v -= u * (u @ v / 2)
    K -= np.column_stack([u, v]) @ np.vstack([v, u])
