"""Vector operations for compiled code. The first operand sets the length."""

from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import leaf


@leaf
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@leaf
def subtract(a: Array, factor: float, b: Array) -> None:
    """a ← a − factor · b."""
    for k in range(len(a)):
        a[k] -= factor * b[k]
