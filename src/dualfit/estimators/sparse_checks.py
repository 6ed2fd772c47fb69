"""Check a sparse matrix's index arrays, which SciPy's compiled code and ours both trust."""

import numpy as np
from scipy import sparse

from dualfit.runtime.arrays import Array, SparseMatrix


def require_sound(X: sparse.sparray, name: str) -> None:
    """Refuse a sparse matrix, of any format, whose indices point outside it."""
    if fault := _fault(X):
        raise ValueError(f"{name} is a damaged sparse matrix: {fault}.")


def _fault(X: sparse.sparray) -> str | None:
    if X.format == "coo":
        if any(axis.shape != X.data.shape for axis in X.coords):
            return "it has not as many indices as values"
        is_inside = all(map(_is_within, X.coords, X.shape))
        return None if is_inside else "its indices exceed its shape"
    if X.format not in ("csr", "csc", "bsr") or X.ndim != 2:
        return None
    lines, width = X.shape[::-1] if X.format == "csc" else X.shape
    if X.format == "bsr":
        lines //= X.blocksize[0]
        width //= X.blocksize[1]
    pointers = X.indptr
    if pointers.dtype.kind != "i" or X.indices.dtype.kind != "i":
        return "its indices are not signed integers"
    if len(X.indices) != len(X.data):
        return "it has not as many indices as values"
    if pointers.shape != (lines + 1,):
        return "the number of its index pointers does not fit its shape"
    if pointers[0] != 0 or pointers[-1] > len(X.data) or (pointers[1:] < pointers[:-1]).any():
        return "its index pointers do not rise from 0 to the number of its values"
    return None if _is_within(X.indices[: pointers[-1]], width) else "its indices exceed its shape"


def _is_within(indices: Array, size: int) -> bool:
    """Tell whether all lie in `range(size)`. Read as unsigned, a negative one is too large."""
    unsigned = indices.view(f"u{indices.itemsize}")
    return not len(indices) or int(unsigned.max()) < min(size, 2 ** (8 * indices.itemsize - 1))


def is_canonical(X: SparseMatrix) -> bool:
    """Tell whether a sound CSR or CSC matrix has rising indices in each line, and no spare room.

    SciPy's `has_canonical_format` remembers its first answer, even if the indices then change.
    """
    count = len(X.indices)
    if count != X.indptr[-1]:
        return False
    is_in_order = np.empty(count + 1, bool)
    np.greater(X.indices[1:], X.indices[:-1], out=is_in_order[1:count])
    is_in_order[X.indptr] = True  # a line may start at any index
    return bool(is_in_order.all())
