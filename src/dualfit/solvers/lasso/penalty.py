"""The elastic net's penalty, φⱼ(hⱼ) = l1ⱼ|hⱼ| + ½ l2ⱼhⱼ², perhaps with hⱼ ≥ 0."""

from typing import NamedTuple

from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import leaf


class Penalty(NamedTuple):
    """One penalty, with l1ⱼ = l1 · factors[j] and l2ⱼ = l2 · factors[j]."""

    l1: float
    l2: float
    factors: Array
    positive: bool


class Penalties(NamedTuple):
    """A path of penalties, along which `l1` does not increase."""

    l1: Array
    l2: Array
    positive: bool = False

    def at(self, place: int, factors: Array) -> Penalty:
        """Return the penalty at one place on the path, for columns with these `factors`."""
        return Penalty(float(self.l1[place]), float(self.l2[place]), factors, bool(self.positive))


@leaf
def excess(penalty: Penalty, j: int, correlation: float) -> float:
    """Return by how much column j's correlation with the residual exceeds l1ⱼ."""
    size = correlation if penalty.positive else abs(correlation)
    return size - penalty.l1 * penalty.factors[j]


@leaf
def has_kink(penalty: Penalty, j: int) -> bool:
    """Tell whether φⱼ is not smooth at zero, so that a step must stop there."""
    return penalty.positive or penalty.l1 * penalty.factors[j] > 0


@leaf
def soft_threshold(penalty: Penalty, j: int, correlation: float, squared_norm: float) -> float:
    """Return the best hⱼ, given column j's correlation with the residual at hⱼ = 0."""
    beyond = excess(penalty, j, correlation)
    if beyond <= 0 or squared_norm == 0:
        return 0.0
    size = beyond / (squared_norm + penalty.l2 * penalty.factors[j])
    return size if correlation > 0 else -size
