"""All that least squares needs to know of some rows. The summaries of several parts add up."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from dualfit.data.matrix import is_constant
from dualfit.data.moments import Level, Mean, pooled
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array, column_dots

FAR_DRIFT = 100  # squared, in spreads: a drift beyond it would cancel two digits of the squares


class Summary(NamedTuple):
    """The sums are centred on the rows' own means, if the problem is centred at all."""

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
        """Summarise a problem in memory."""
        equations = problem.normal_equations if with_gram else None  # this pass measures X too
        design = problem.design
        x, y = problem.means
        return cls(
            weight=design.total_weight,
            rows=design.count,
            has_whole_weights=design.has_whole_weights,
            stored=design.stored,
            x=x,
            y=y,
            x_squares=design.squared_norms,
            y_squares=problem.total_squares,
            equations=equations,
            level=problem.level,
        )

    @classmethod
    def merged(cls, parts: Sequence["Summary"]) -> "Summary":
        """Return the summary of all the parts' rows."""
        weights = [part.weight for part in parts]
        x, dx = pooled(weights, [part.x for part in parts])
        y, dy = pooled(weights, [part.y for part in parts])
        equations = None
        if own := [part.equations for part in parts if part.equations is not None]:
            G = dx.T @ dx
            cross = dx.T @ dy
            for own_G, own_cross in own:
                G += own_G
                cross += own_cross
            equations = (G, cross)
        levels = [part.level for part in parts if part.level is not None]
        return cls(
            weight=sum(weights),
            rows=sum(part.rows for part in parts),
            has_whole_weights=all(part.has_whole_weights for part in parts),
            stored=sum(part.stored for part in parts),
            x=x,
            y=y,
            x_squares=sum((part.x_squares for part in parts), column_dots(dx, dx)),
            y_squares=sum((part.y_squares for part in parts), column_dots(dy, dy)),
            equations=equations,
            level=reduce(Level.merged, levels) if levels else None,
        )

    def __add__(self, other: "Summary") -> "Summary":  # type: ignore[override]
        return Summary.merged([self, other])

    def lend(self, whole: Regression) -> None:
        """Spare the problem on all of these rows from measuring them."""
        origin, drift = self.x
        is_flat = is_constant(self.x_squares, self.x.value, self.weight)
        squares = np.where(is_flat, 0.0, self.x_squares)
        is_far = self.weight * drift**2 > FAR_DRIFT * squares
        moved = np.where(is_far, origin + drift, origin)
        whole.design.assume(moved, drift - (moved - origin), squares)
        whole.level = self.level
        if self.equations is not None:
            whole.comes_with_gram = True
            G, cross = self.equations
            G[is_flat] = 0
            G[:, is_flat] = 0
            cross[is_flat] = 0
            whole.normal_equations = self.equations
