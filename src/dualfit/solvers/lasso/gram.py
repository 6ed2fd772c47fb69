"""One target's least-squares problem, known only through its Gram matrix."""

from typing import NamedTuple

from dualfit.linalg.vectors import subtract
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import jit


class Gram(NamedTuple):
    """The terms of ‖b − Ah‖² = ‖b‖² − 2 hᵀAᵀb + hᵀGh."""

    G: Array  # AᵀA, perhaps with room for more columns than are in use
    cross: Array  # Aᵀb
    norms: Array  # of the columns
    total_squares: float  # ‖b‖²


@jit
def update_correlations(gram: Gram, h: Array, correlations: Array) -> None:
    """Set `correlations` to Aᵀr = Aᵀb − Gh."""
    for j in range(len(h)):
        correlations[j] = gram.cross[j]
    for j in range(len(h)):
        if h[j] != 0:
            subtract(correlations, h[j], gram.G[j])
