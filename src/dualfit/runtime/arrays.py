"""Names and helpers for the arrays that pass between modules."""

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy import sparse

Array: TypeAlias = NDArray[Any]
SparseMatrix: TypeAlias = "sparse.csr_array | sparse.csr_matrix"
Matrix: TypeAlias = Any  # a two-dimensional NumPy array, or a SciPy CSR matrix or array

EPS = float(np.finfo(np.float64).eps)
EPS_SINGLE = float(np.finfo(np.float32).eps)
ROUNDINGS = 4  # a computed column, such as sin² + cos², is off by up to so many
SMALLEST_SQUARES = 1e-280  # below this, the rounding error of a sum of squares nearly underflows
LARGE_RESULT = 2**16  # values: from here on, clearing a result holds the GIL for too long
NO_SPLIT = "No split of cv has both training and test rows of positive weight."
NO_WEIGHT = "Sample weights must contain at least one non-zero number."


def read_only(array: Array) -> Array:
    """Return a contiguous view that compiled code cannot write to.

    Users' arrays may or may not be writable; passing all of them this way compiles one signature.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def require_finite(X: Matrix, name: str) -> None:
    """Refuse NaN and infinity. One sum shows that there are none, in the usual case."""
    values = X if isinstance(X, np.ndarray) else X.data
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(values.sum()):
            return
    if np.isnan(values).any():
        raise ValueError(f"Input {name} contains NaN. Fill in or drop the missing values.")
    if np.isinf(values).any():
        raise ValueError(f"Input {name} contains infinity.")


def column_dots(A: Array, B: Array) -> Array:
    """Return the inner product of each column of A with the same column of B."""
    return np.einsum("ij,ij->j", A, B)


def multiply(A: Matrix, B: Matrix) -> Array:
    """Return A @ B, by whichever call leaves the GIL free.

    Unlike `@`, `np.dot` releases it for a small result. But `np.dot` copies a slice, and holds the
    GIL while it clears a large result.
    """
    are_contiguous = all(isinstance(M, np.ndarray) and M.flags.forc for M in (A, B))
    is_small = math.prod(A.shape[:-1] + B.shape[1:]) < LARGE_RESULT
    return np.asarray(np.dot(A, B) if are_contiguous and is_small else A @ B)


def inner(a: Array, b: Array) -> float:
    """Return aᵀb, without waking BLAS's threads."""
    return float(np.einsum("i,i", a, b))


def project_off(K: Array, u: Array) -> None:
    """Replace a symmetric K by (I − uuᵀ) K (I − uuᵀ), for a unit vector u."""
    v = K @ u
    v -= u * (u @ v / 2)
    K -= np.column_stack([u, v]) @ np.vstack([v, u])
