"""The variables of a block of rows, which stay where those rows are.

Rows in memory are one block, and each shard is one. Solvers reach a block only through
`DataMatrix.reduce` and `BlockState`. So the methods here assign new arrays rather than write into
old ones, and what they return adds up over the blocks and does not grow with the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.data.matrix import DataMatrix, Sums
from dualfit.runtime.arrays import Array, inner
from dualfit.solvers.svm import gap
from dualfit.solvers.svm.linear.newton_system import FreeGram
from dualfit.solvers.svm.linear.plane import Plane
from dualfit.solvers.svm.linear.smoothed import TINY, Smoothed, set_multipliers
from dualfit.solvers.svm.problem import Problem
from dualfit.solvers.svm.reductions import warm_started

PLAIN_SHARPNESS = 10  # beyond it, a squared loss is hardly rounded at all, and is taken as it is
MOST_SENT_VARIABLES = 4096  # from a block, to choose the bias: about the bytes of a Newton system


class Extremes(NamedTuple):
    """The largest sizes among the variables at the end of a stage."""

    error: float
    beta: float
    move: float  # of a β from its anchor, times σ: by that much it misses its optimality condition


class Variables:
    """A block's part of the problem, with its multipliers.

    `softness` is a squared loss's D for each variable. A problem without groups has no bias.
    """

    def __init__(self, problem: Problem, softness: Array | None = None) -> None:
        self.posed = problem
        self.aimed = problem  # the same, with the targets that are aimed at
        self.softness = softness
        self.beta = problem.start
        self.residual: Array | None = None  # t − Aw as posed, if it is known for the present w
        self.errors: Array | None = None  # t − Aw − b as aimed at, likewise
        self.plane: Plane | None = None  # kept only in memory, since it holds on to the rows
        self._best_beta = problem.start
        self._unrefined_beta = problem.start
        self.mobility: Array | None = None  # how far recent steps moved each, if they are sampled
        self._implied: tuple[Array, Array] | None = None  # some β, with its Aᵀβ and Σβ
        # What belongs to the stage that is under way.
        self.loss: Smoothed | None = None
        self.gram: FreeGram | None = None
        self.change: Array | None = None  # of the values, along a step that is being searched
        self._anchor = problem.start
        self._inverse_sigma: Array | None = None

    def __sizeof__(self) -> int:
        """Tell Dask of the arrays, so that it does not move a state lightly."""
        return 2 * len(self.posed) * self.beta.nbytes

    def started(self, guess: Array) -> "Variables":
        """Return the same problem, starting from a feasible β near the `guess`."""
        return Variables(warm_started(self.posed, guess), self.softness) if guess.any() else self

    def plane_on(self, block: DataMatrix) -> Plane:
        return self.plane or Plane.of(block, self.posed)

    @property
    def prices(self) -> Array:
        """Return each variable's price for a unit of error."""
        if self.softness is None:
            return self.posed.upper - self.posed.lower
        return 0.5 / self.softness

    def census(self) -> Sums:
        """Return the terms of a `Census`."""
        problem = self.posed
        sizes = abs(problem.target)
        prices = self.prices
        rising = problem.target[problem.upper > 0].max(initial=-np.inf)
        falling = problem.target[problem.lower < 0].min(initial=np.inf)
        extremes = (sizes.max(initial=0), prices.max(initial=0), rising, -falling)
        return len(sizes), sizes.sum(), prices.sum(), abs(problem.start).sum(), [extremes]

    def aim_at(self, aim: float) -> None:
        self.aimed = self._aimed_at(aim)
        self.errors = None

    def _aimed_at(self, aim: float) -> Problem:
        posed = self.posed
        return posed._replace(target=posed.target + aim * gap.sides(posed)) if aim else posed

    def restart(self, *, at_zero: bool) -> None:
        """Go back to β = 0, or to the problem's start, for a point that is about to change."""
        self.beta = np.zeros(len(self.beta)) if at_zero else self.posed.start
        self.residual = None
        self.errors = None

    def keep_best(self) -> None:
        self._best_beta = self.beta

    def restore_best(self) -> None:
        self.beta = self._best_beta

    # A stage of the augmented Lagrangian.

    def begin_stage(self, sharpness: float) -> None:
        """Anchor the multipliers where they are, and round the loss with σ = 1 / sharpness."""
        self._anchor = self.beta
        self.gram = None
        self._round_loss(sharpness)

    def _round_loss(self, sharpness: float) -> None:
        bounds = (self.posed.lower, self.posed.upper)
        D = self.softness
        if D is None:
            self._inverse_sigma = self.prices * sharpness
            self.loss = Smoothed(self._anchor, self._inverse_sigma, *bounds)
        elif sharpness > PLAIN_SHARPNESS:
            self._inverse_sigma = None
            self.loss = Smoothed(np.zeros(len(D)), 1 / D, *bounds)
        else:
            self._inverse_sigma = sharpness / 2 / D
            share = 1 / (1 + sharpness / 2)  # σ / (σ + D)
            self.loss = Smoothed(share * self._anchor, share * self._inverse_sigma, *bounds)

    def follow_errors(self, errors: Array) -> tuple[Array, float]:
        """Set β = β(errors). Return which are free, and the anchor's move of `set_multipliers`."""
        assert self.loss is not None
        self.beta = np.zeros(len(errors))
        free = np.zeros(len(errors), bool)
        return free, set_multipliers(self.loss, errors, self.beta, free)[1]

    def implied(self, block: DataMatrix, *, afresh: bool = False) -> Array:
        """Return Aᵀβ and Σβ. Unless `afresh`, only the rows whose β has changed are added up."""
        plane = self.plane_on(block)
        if afresh or self._implied is None:
            sums = plane.transposed(self.beta)
        else:
            earlier, sums = self._implied
            sums = sums + plane.transposed(self.beta - earlier)
        self._implied = (self.beta, sums)
        return sums

    def extremes(self, errors: Array) -> Extremes:
        move = 0.0
        if self._inverse_sigma is not None:
            moves = abs(self._anchor - self.beta) / (self._inverse_sigma + TINY)
            move = float(moves.max(initial=0))
        return Extremes(_largest_size(errors), _largest_size(self.beta), move)

    def end_stage(self) -> None:
        """Free the stage's arrays."""
        self.loss = None
        self._inverse_sigma = None
        self._anchor = self.posed.start

    # Feasibility.

    def reserves(self) -> Sums:
        """Return Σβ, and by how much it can fall or rise through the free β or through all.

        No β is counted for more than its own size, so that the amounts are finite.
        """
        problem = self.posed
        beta = self.beta
        is_free = (problem.lower < beta) & (beta < problem.upper)
        falls = np.minimum(beta - problem.lower, abs(beta))[is_free].sum()
        rises = np.minimum(problem.upper - beta, abs(beta))[is_free].sum()
        of_all = (beta[beta > 0].sum(), -beta[beta < 0].sum())
        return beta.sum(), np.array([(falls, rises), of_all])

    def conclude(self, block: DataMatrix, shares: Array | None, w: Array | None) -> Sums:
        """Make β feasible, and return Aᵀβ and Σβ. Given w, compute its residual too.

        One block among several lowers its Σβ by these `shares` of its `reserves`.
        """
        problem = self.posed
        if shares is not None:
            start = self.beta.copy()
            start[:1] -= (shares * self.reserves()[1]).sum()
            problem = problem._replace(start=start)
        self.beta = warm_started(problem, self.beta).start
        if w is not None:
            self.set_residual(block, w)
        return (self.plane_on(block).transposed(self.beta),)

    def set_residual(self, block: DataMatrix, w: Array) -> Sums:
        self.errors = None
        self.residual = self.posed.target - self.plane_on(block).values(w)
        return ()

    # The certificate.

    def terms(self, bias: Array, value_error: float) -> Sums:
        """Return the block's `gap.Terms` in a list, and ‖β‖²."""
        assert self.residual is not None
        terms = gap.measure(self.posed, self.beta, self.residual, bias, value_error, self.softness)
        return [terms], inner(self.beta, self.beta)

    def _aimed_residual(self) -> Array:
        assert self.residual is not None
        return self.residual + (self.aimed.target - self.posed.target)

    def errors_at(self, plane: Plane, point: Array) -> Array:
        """Return t − Aw − b for the targets that are aimed at, from the residual if it is known."""
        if self.residual is None:
            return self.aimed.target - plane.values(point)
        errors = self._aimed_residual()
        for group, bias in zip(plane.groups, point[plane.n_features :], strict=True):
            errors[group] -= bias
        return errors

    def bias_interval(self) -> Sums:
        """Return, in lists, the largest residual whose β may rise and the least that may fall."""
        residual = self._aimed_residual()
        top = residual[self.beta < self.posed.upper].max(initial=-math.inf)
        bottom = residual[self.beta > self.posed.lower].min(initial=math.inf)
        return [top], [bottom]

    def between(self, low: float, high: float) -> Sums:
        """Return a list with a table of the variables whose residual is in this interval.

        Its rows are the bounds, β and the posed residual. It is None if they are too many to send.
        """
        assert self.residual is not None
        residual = self._aimed_residual()
        chosen = ((low <= residual) & (residual <= high)).nonzero()[0]
        if len(chosen) > MOST_SENT_VARIABLES:
            return ([None],)
        columns = (self.posed.lower, self.posed.upper, self.beta, self.residual)
        return ([np.array([column[chosen] for column in columns])],)

    # Refinement of the multipliers.

    def sizes(self) -> Sums:
        """Return the sum of the plane's sizes at the variables, and the largest |β| in a list."""
        assert self.residual is not None
        return abs(self.aimed.target - self.residual).sum(), [_largest_size(self.beta)]

    def room_slopes(self, largest_beta: float, typical_value: float) -> Array:
        """Return slopes in proportion to each β's distance from its bounds."""
        room = np.minimum(self.beta - self.posed.lower, self.posed.upper - self.beta)
        if self.softness is not None:
            room = np.minimum(room, largest_beta)
        return np.asarray(room / typical_value)

    def refine(self, block: DataMatrix, step: Array, sizes: tuple[float, float]) -> Sums:
        """Move β as a Newton `step` would, under the `room_slopes` of these `sizes`."""
        self._unrefined_beta = self.beta
        change = self.room_slopes(*sizes) * self.plane_on(block).values(step)
        self.beta = np.clip(self.beta - change, self.posed.lower, self.posed.upper)
        return ()

    def undo_refinement(self) -> None:
        self.beta = self._unrefined_beta


def _largest_size(values: Array) -> float:
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))
