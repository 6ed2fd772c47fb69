"""Kernel functions, each as a profile of one sum over the features.

    K(x, z) = profile(scale · Σₖ pairing(xₖ, zₖ) + offset(x) + offset(z))

| kernel    | K(x, z)            | pairing                 | profile |
|-----------|--------------------|-------------------------|---------|
| linear    | xᵀz                | product                 | power 1 |
| poly      | (γ xᵀz + c)ᵈ       | product                 | power d |
| sigmoid   | tanh(γ xᵀz + c)    | product                 | tanh    |
| rbf       | exp(−γ ‖x − z‖²)   | product, or (xₖ − zₖ)²  | 2ᵘ      |
| laplacian | exp(−γ ‖x − z‖₁)   | abs(xₖ − zₖ)            | 2ᵘ      |
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dualfit.data.layout import typical_row
from dualfit.data.rows import Rows, entry_variance
from dualfit.runtime.arrays import Array, Matrix

KERNEL_NAMES = ("linear", "poly", "rbf", "sigmoid", "laplacian")
PRODUCT, SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE = range(3)
POWER, TANH, EXP2 = range(3)
LOG2_E = math.log2(math.e)

# ‖x − z‖² = ‖x‖² + ‖z‖² − 2xᵀz is fast, but loses the digits of γ‖x‖². We give up three at most.
LARGEST_EXPANDED_NORM = 1e3


class Form(NamedTuple):
    """A kernel as compiled code evaluates it; offset(x) = constant + norm_factor · ‖x‖²."""

    pairing: int
    profile: int
    scale: float
    degree: int = 1
    constant: float = 0.0
    norm_factor: float = 0.0

    def offsets(self, squared_norms: Array) -> Array:
        if self.norm_factor == 0:
            return np.full(len(squared_norms), self.constant)
        return self.norm_factor * squared_norms


@dataclass(frozen=True)
class Kernel:
    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def is_always_semidefinite(self) -> bool:
        """Tell whether its matrix is positive semi-definite on any rows."""
        return self.coef0 >= 0 if self.name == "poly" else self.name != "sigmoid"

    def form(self, largest_squared_norm: float) -> Form:
        gamma = float(self.gamma)
        rate = float(self.gamma) * LOG2_E
        match self.name:
            case "linear":
                return Form(PRODUCT, POWER, 1.0)
            case "poly":
                return Form(PRODUCT, POWER, gamma, int(self.degree), self.coef0 / 2)
            case "sigmoid":
                return Form(PRODUCT, TANH, gamma, constant=self.coef0 / 2)
            case "rbf" if gamma * largest_squared_norm <= LARGEST_EXPANDED_NORM:
                return Form(PRODUCT, EXP2, 2 * rate, norm_factor=-rate)
        return self.difference_form()

    @property
    def falls_with_distance(self) -> bool:
        return self.name in ("rbf", "laplacian") and self.gamma > 0

    def difference_form(self) -> Form:
        """Return the form of an RBF or Laplacian kernel that loses no digits."""
        pairing = ABSOLUTE_DIFFERENCE if self.name == "laplacian" else SQUARED_DIFFERENCE
        return Form(pairing, EXP2, -float(self.gamma) * LOG2_E)

    def sensitivity(self, largest_squared_norm: float, n_features: int) -> float:
        """Bound how much the difference form magnifies a relative rounding of the rows."""
        if self.name == "laplacian":
            return 1 + self.gamma * math.sqrt(n_features * largest_squared_norm)
        return 1 + math.sqrt(self.gamma * largest_squared_norm)

    def centre(self, X: Matrix) -> tuple[Array | None, Matrix]:
        """Move X to where products lose the fewest digits, if the RBF kernel will take them."""
        if self.name != "rbf" or not isinstance(X, np.ndarray):
            return None, X
        centre = typical_row(X)
        moved = X - centre
        if self.form(Rows.of(moved).squared_norms().max()).pairing != PRODUCT:
            return None, X  # differences are exact as they are
        return centre, moved

    def diagonal(self, squared_norms: Array) -> Array:
        """Return K(x, x) for each row."""
        if self.name == "linear":
            return squared_norms
        if self.name == "poly":
            return (self.gamma * squared_norms + self.coef0) ** self.degree
        if self.name == "sigmoid":
            return np.tanh(self.gamma * squared_norms + self.coef0)
        return np.ones(len(squared_norms))

    def bounds(self, squared_norms: Array) -> Array:
        """Return a bound for each row, such that |K(x, z)|² ≤ bound(x) · bound(z)."""
        if self.name == "poly":
            with np.errstate(over="ignore"):
                return (self.gamma * squared_norms + abs(self.coef0)) ** self.degree
        return squared_norms if self.name == "linear" else np.ones(len(squared_norms))


def resolve_gamma(
    gamma: float | str, moments: Callable[[float], Array], weights: Array, n_features: int
) -> float:
    """Return γ. "auto" is 1 / features, and "scale" divides that by the variance of X's entries."""
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1 / n_features
    variance = entry_variance(moments, weights, n_features)
    return 1 / (n_features * variance) if variance > 0 else 1.0
