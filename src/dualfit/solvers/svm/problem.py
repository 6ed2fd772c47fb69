"""The one quadratic programme behind every support vector machine.

    minimise ½ βᵀKβ − tᵀβ   subject to   lower ≤ β ≤ upper,   Σβ fixed within each group

Its negated gradient is the residual t − Kβ. At the optimum each group has a bias b such that
residual ≤ b wherever β may rise, and residual ≥ b wherever β may fall. The KKT *violation* is the
largest residual that may rise minus the smallest that may fall.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import Certificate

#: What a violation is relative to: a number, or a function of the groups' biases.
Scale = float | Callable[[Array], Array]


class Problem(NamedTuple):
    """Every array has an entry for each variable; lower ≤ 0 ≤ upper."""

    rows: Array  # the data row of each variable, so K above is kernel[rows, rows]
    target: Array
    lower: Array
    upper: Array
    start: Array  # a feasible β, which also fixes the sums
    groups: Array  # group g is the variables groups[g]:groups[g + 1]

    @property
    def n_groups(self) -> int:
        return len(self.groups) - 1

    @property
    def is_free(self) -> Array:
        """Tell which variables start strictly within their bounds."""
        return (self.lower < self.start) & (self.start < self.upper)

    def part(self, first: int, count: int) -> "Problem":
        """Return the problem made of `count` groups from the `first` on."""
        groups = self.groups[first : first + count + 1]
        return self.take(np.arange(groups[0], groups[-1]), self.start)._replace(
            groups=groups - groups[0]
        )

    def take(self, variables: Array, beta: Array) -> "Problem":
        """Return the problem in some ascending `variables`, starting from their `beta`."""
        return Problem(
            self.rows[variables],
            self.target[variables],
            self.lower[variables],
            self.upper[variables],
            beta[variables],
            np.searchsorted(variables, self.groups),
        )


@dataclass(frozen=True)
class Settings:
    tol: float = 1e-3
    max_steps: float = np.inf
    shrinking: bool = True
    cache_bytes: float = 2000 * 2**20
    threads: int = 1
    method: str = "auto"  # for a linear kernel: "dual" is SMO, and "primal" Newton's method
    scale: Scale = 1.0
    observe: Callable[[float, float], None] | None = None  # is shown the primal and dual, at times
    most_aim: float = np.inf  # the most that a solver may aim beyond a margin, or within a tube
    encloses: bool = False  # whether the bias must put every row with room to rise on its side
    needs_gap: bool = True  # a fold's model is never returned, so its violation suffices
    is_whole: bool = True  # or else it is a part of a problem, and no small one in its own right
    # What was subtracted from each row and from each target. The intercept takes on their rounding.
    origin: Array | None = None
    offset: float = 0.0

    @property
    def first_scale(self) -> float:
        return 1.0 if callable(self.scale) else self.scale


class Solutions(NamedTuple):
    """Those of several problems, laid end to end."""

    beta: Array
    residual: Array
    bias: Array  # for each problem and group
    steps: Array  # for each problem
    certificate: Certificate
    w: Array | None = None  # for each problem, if it was solved in the primal
