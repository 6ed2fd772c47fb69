"""The centred sums of some rows. Those of several parts add up, with a term for their means.

Nothing is ever subtracted, so neither an offset nor an outlier costs digits.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from dualfit.data.matrix import is_constant
from dualfit.data.regression import Level, Mean, Regression
from dualfit.runtime.arrays import Array, column_dots

FAR_DRIFT = 100  # squared, in spreads: beyond this, the origin moves to the mean


class Summary(NamedTuple):
    weight: float
    rows: int  # that have weight
    has_whole_weights: bool
    stored: int
    x: Mean
    y: Mean
    x_squares: Array
    y_squares: Array
    equations: tuple[Array, Array] | None  # AᵀA and AᵀB
    level: Level | None

    @classmethod
    def of(cls, problem: Regression, with_gram: bool = True) -> "Summary":
        equations, design = problem.normal_equations if with_gram else None, problem.design
        counts = design.total_weight, design.count, design.has_whole_weights, design.stored
        squares = design.squared_norms, problem.total_squares
        return cls(*counts, *problem.means, *squares, equations, problem.level)

    @classmethod
    def merged(cls, parts: Sequence["Summary"]) -> "Summary":
        weights = np.array([part.weight for part in parts])[:, None]

        def deviations(means: list[Mean]) -> tuple[Array, Mean]:
            about = Mean(means[0].origin, 0 * means[0].drift)
            drifts = np.array([about.to(mean) for mean in means])
            drift = drifts[0] + (weights * (drifts - drifts[0])).sum(axis=0) / weights.sum()
            return np.sqrt(weights) * (drifts - drift), Mean(about.origin, drift)

        (dx, x), (dy, y) = deviations([p.x for p in parts]), deviations([p.y for p in parts])
        equations = None if parts[0].equations is None else (dx.T @ dx, dx.T @ dy)
        for part in parts:
            for total, term in zip(equations or (), part.equations or (), strict=True):
                total += term
        levels = [part.level for part in parts if part.level is not None]
        return cls(
            float(weights.sum()),
            sum(part.rows for part in parts),
            all(part.has_whole_weights for part in parts),
            sum(part.stored for part in parts),
            x,
            y,
            sum((part.x_squares for part in parts), column_dots(dx, dx)),
            sum((part.y_squares for part in parts), column_dots(dy, dy)),
            equations,
            reduce(Level.merged, levels) if levels else None,
        )

    def __add__(self, other: "Summary") -> "Summary":  # type: ignore[override]
        return Summary.merged([self, other])

    def lend(self, whole: Regression) -> None:
        """Spare the problem on all of these rows from measuring them."""
        origin, drift = self.x
        is_flat = is_constant(self.x_squares, self.x.value, self.weight)
        squares = self.x_squares * ~is_flat
        moved = origin + drift * (self.weight * drift**2 > FAR_DRIFT * squares)
        whole.design.assume(moved, drift - (moved - origin), squares)
        whole.level = self.level
        if self.equations is not None:
            G, cross = whole.normal_equations = self.equations
            G[is_flat] = G[:, is_flat] = cross[is_flat] = 0
