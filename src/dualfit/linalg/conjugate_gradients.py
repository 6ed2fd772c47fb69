"""Conjugate gradients on (G + diag(penalty)) h = b, with a diagonal preconditioner M."""

from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import jit


@jit
def conjugate_step(
    h: Array, pull: Array, direction: Array, bent: Array, scales: Array, energy: float
) -> tuple[float, float, float, float]:
    """bent = G·direction, and `scales` holds the penalty, M⁻¹ and some weights.

    Return the step's coefficients, then gᵀM⁻¹g, which is the `energy`, and g's weighted squares.
    """
    penalty, inverse, bound = scales[0], scales[1], scales[2]
    curvature = following = size = 0.0
    for j in range(len(h)):
        bent[j] += penalty[j] * direction[j]
        curvature += direction[j] * bent[j]
    length = energy / curvature if curvature > 0 else 0.0
    for j in range(len(h)):
        h[j] += length * direction[j]
        pull[j] -= length * bent[j]
        following += pull[j] * pull[j] * inverse[j]
        size += pull[j] * pull[j] * bound[j]
    turn = following / energy
    for j in range(len(h)):
        direction[j] = inverse[j] * pull[j] + turn * direction[j]
    return length, turn, following, size
