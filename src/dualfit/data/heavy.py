"""Find the few columns whose units dwarf the rest, such as an income beside words or categories.

In AAᵀ, or in a bound that treats all columns alike, their rounding would drown the others.
"""

import numpy as np

from dualfit.runtime.arrays import Array

MOST_HEAVY = 128  # solvers keep them as a dense border, which should stay cheap
HEAVY = 1e6  # times a typical eigenvalue of the other columns' AAᵀ: it costs those six digits


def heavy_columns(
    squared_norms: Array, n_rows: int, ratio: float = HEAVY, most: int = MOST_HEAVY
) -> Array:
    """Return their numbers in order, given each column's sum of squares."""
    count = min(len(squared_norms) // 2, most)
    order = np.argpartition(-squared_norms, count)
    top = order[:count]
    rest = order[count:]
    return np.sort(top[squared_norms[top] > ratio * squared_norms[rest].sum() / n_rows])
