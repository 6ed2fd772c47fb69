"""Names for the arrays that pass between modules."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a two-dimensional NumPy array, or a SciPy CSR matrix or array

EPS = float(np.finfo(np.float64).eps)
EPS_SINGLE = float(np.finfo(np.float32).eps)


def read_only(array: Array) -> Array:
    """A contiguous view that compiled code cannot write to.

    Users' arrays may or may not be writable; passing all of them this way compiles one signature.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
