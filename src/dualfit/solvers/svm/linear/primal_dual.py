"""What the solvers of the linear SVM share: a point (w, b), the multipliers β, and their measure.

The multipliers are in the blocks of `variables.py`, so all of this runs on shards as in memory.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from operator import methodcaller

import numpy as np

from dualfit.data.matrix import DataMatrix, Sums
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.svm import gap
from dualfit.solvers.svm.certificate import judge
from dualfit.solvers.svm.gap import Optimality
from dualfit.solvers.svm.iterates import Point, Solver
from dualfit.solvers.svm.linear.newton_system import NewtonSystem, free_gram, solve_in_features
from dualfit.solvers.svm.linear.plane import plane_rounding, term_sizes
from dualfit.solvers.svm.linear.task import LinearTask
from dualfit.solvers.svm.linear.variables import Variables
from dualfit.solvers.svm.problem import Problem, Settings

# A small problem is solved to the end: that costs little, and makes copies equal to weights.
EXACT_SIZE = 512
EXACT_TOL = 1e-11
CANCELLATION = 1e4  # terms of Aᵀβ this many times √objective magnify the errors of β too much
MOST_REFINEMENTS = 3  # each gains as many digits as the Newton system has, or none


class PrimalDual(Solver):
    """It starts from the task's own start, or goes on from an `earlier` solver of that task."""

    reports_objectives = True

    def __init__(self, task: LinearTask, earlier: "PrimalDual | None" = None) -> None:
        d = task.matrix.n_columns
        self.task = task
        self.steps = 0 if earlier is None else earlier.steps
        self.aim = 0.0 if earlier is None else earlier.aim
        #: The violation of the β from which the next method would start, unless that is cold.
        self.start_violation: float | None = None if earlier is None else earlier.start_violation
        self._point: Array = np.zeros(d + len(task.totals)) if earlier is None else earlier._point
        self.w = self._point[:d]
        self.bias = self._point[d:]
        self._variables = task.variables
        self._settings = replace(task.settings, scale=1.0)
        self._spreads = task.matrix.spreads
        self._least_rounding = self._margin_rounding()
        self._implied = np.zeros(len(self._point))  # Aᵀβ and Σβ
        self._state: Optimality | None = None  # at the solver's own bias, since it last concluded
        self._best: tuple[float, Array] | None = None if earlier is None else earlier._best
        # The start of a ν problem is merely feasible; any other that is not zero is a guess.
        census = task.census
        if earlier is None and task.start is not None:
            self._point[:], self.start_violation = task.start
        elif earlier is None and census.start_size and census.largest_target and len(self.bias) < 2:
            self._resume()

    def _margin_rounding(self) -> float:
        """Return the size at which the margin that a ν machine finds is lost in rounding."""
        squares = self.task.matrix.squared_norms
        if not (callable(self.task.settings.scale) and squares.any()):
            return 0.0
        census = self.task.census
        return float(EPS * squares[squares > 0].min() / census.size * census.start_size)

    def _resume(self) -> None:
        """Start from the w and b that a guess of β implies, unless they are worse than none."""
        self._conclude(from_beta=True)
        _, variables, plane = self.task.in_memory()
        problem = variables.posed
        beta = variables.beta
        assert variables.residual is not None
        biases = variables.residual  # at which each variable would be stationary
        if variables.softness is not None:
            biases = biases - variables.softness * beta
        free = (problem.lower < beta) & (beta < problem.upper)
        for g, group in enumerate(plane.groups):
            self.bias[g] = np.median(biases[group][free[group]]) if free[group].any() else 0.0
        state = self._measure(self.bias)[0]
        if state.gap < state.zero_loss:
            self.start_violation = state.violation + self._settings.tol * self.task.census.margin
        else:  # large units magnify any change in β
            self._point[:] = 0
            variables.restart(at_zero=True)

    @abstractmethod
    def _improve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        """Do the work of `solve`, and conclude."""

    def solve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        census = self.task.census
        if census.size <= EXACT_SIZE and self._settings.is_whole:
            tol = min(tol, EXACT_TOL * census.margin)
        return self._improve(tol, most_steps, budget)

    def aim_at(self, aim: float) -> None:
        self._variables.update(methodcaller("aim_at", aim))
        self.aim = aim
        self._best = None

    def point(self) -> Point:
        """Return the model. Multipliers that are on other machines stay there."""
        whole = self._variables.whole
        if whole is None or whole.residual is None:
            return Point(np.empty(0), np.empty(0), self.w.copy())
        return Point(whole.beta, whole.residual, self.w.copy())

    def assess(self, settings: Settings) -> Optimality:
        if self.task.is_squared or not len(self.bias):
            return self._state or self._measure(self.bias)[0]
        state, terms = self._measure(self._best_bias(settings))
        return state._replace(violation=terms.violation)

    def _best_bias(self, settings: Settings) -> Array:
        """Return the biases of least loss. Of several blocks, few variables have a say in that."""
        value_error = plane_rounding(self._spreads, self.w, self.bias, settings)[1]
        if (whole := self._variables.whole) is not None:
            assert whole.residual is not None
            return gap.chosen_bias(
                whole.posed, whole.beta, whole.residual, value_error, self.aim, settings
            )
        tops, bottoms = self._variables.total(Variables.bias_interval)
        interval = sorted((max(tops), min(bottoms)))
        (tables,) = self._variables.total(methodcaller("between", *interval))
        if any(table is None for table in tables):
            return self.bias.copy()
        lower, upper, beta, residual = np.hstack(tables)
        count = len(beta)
        part = Problem(np.arange(count), residual, lower, upper, beta, np.array([0, count]))
        return gap.chosen_bias(part, beta, residual, value_error, self.aim, settings)

    def _on_blocks(self, method: Callable[..., Sums], *arguments: object) -> Sums:
        """Add up a `method` of `Variables` whose first argument is its block."""
        return self.task.matrix.reduce(
            lambda block, variables: method(variables, block, *arguments), self._variables
        )

    def _conclude(self, *, from_beta: bool) -> None:
        """Make β feasible, and recompute what the certificate needs. w may follow from β."""
        self._state = None
        if from_beta:
            self._make_feasible(None)
            self.w[:] = self._implied[: len(self.w)]
            self._on_blocks(Variables.set_residual, self.w.copy())
        else:
            self._make_feasible(self.w.copy())
        if self._settings.observe:
            state = self.assess(self._settings)
            self._settings.observe(state.primal, state.dual)

    def _make_feasible(self, w: Array | None) -> None:
        """Restore Σβ. Several blocks share the change, in proportion to what each can give."""
        shares = None
        if self._variables.whole is None and len(self.bias):
            excess, reserves = self._variables.total(Variables.reserves)
            side = 0 if excess > 0 else 1
            # Free variables go first, since moving them makes no new support vectors.
            source = 0 if reserves[0, side] >= abs(excess) else 1
            shares = np.zeros((2, 2))
            shares[source, side] = excess / (reserves[source, side] or 1.0)
        (self._implied,) = self._on_blocks(Variables.conclude, shares, w)

    def _measure(self, bias: Array) -> tuple[Optimality, gap.Terms]:
        rounding, value_error = plane_rounding(self._spreads, self.w, bias, self._settings)
        parts, beta_squares = self._variables.total(methodcaller("terms", bias.copy(), value_error))
        terms = parts[0] if len(parts) == 1 else gap.together(parts)
        sizes = term_sizes(self.task.matrix, beta_squares)
        plane = gap.Plane(self.w, self._implied[: len(self.w)], sizes)
        rounding = max(rounding, self._least_rounding)
        return gap.plane_optimality(terms, plane, bias.copy(), rounding, value_error), terms

    def _optimality(self, tol: float, budget: Budget) -> tuple[Optimality, float]:
        """Measure the concluded point, and return by what factor it misses its goals.

        The best point that has closed the gap is kept, since rounding can spoil later ones.
        """
        state = self._state = self._refined_state(budget)
        relative_gap = judge(state, self._settings).relative_gap
        if relative_gap <= (self._best[0] if self._best else self._settings.tol):
            self._best = (relative_gap, self._point.copy())
            self._variables.update(Variables.keep_best)
        own_violation = state.violation - 2 * self.aim
        return state, max(own_violation / tol, relative_gap / self._settings.tol)

    def _restore_best(self) -> None:
        if self._best is not None:
            self._point[:] = self._best[1]
            self._variables.update(Variables.restore_best)
            self._conclude(from_beta=False)

    def _refined_state(self, budget: Budget) -> Optimality:
        """Measure the point, after refining β for as long as that narrows the gap."""
        state, terms = self._measure(self.bias)
        for _ in range(MOST_REFINEMENTS):
            if not _needs_refinement(state, terms, self._settings.tol) or budget.expired():
                break
            implied = self._implied
            self._refine_multipliers(budget)
            refined, terms = self._measure(self.bias)
            if not refined.gap < state.gap:
                self._variables.update(Variables.undo_refinement)
                self._implied = implied
                break
            state = refined
        return state

    def _refine_multipliers(self, budget: Budget) -> None:
        """Take a Newton step in β alone, which brings Aᵀβ to w in the columns of huge units.

        A step in w would be lost in the rounding of the errors, from which β is computed.
        """
        task = self.task
        values, largest = self._variables.total(Variables.sizes)
        sizes = (max(largest), float(values / task.census.size) or 1.0)
        right = self._implied - np.concatenate([self.w, task.totals])
        if self._variables.whole is None:

            def gram(block: DataMatrix, variables: Variables) -> Sums:
                slopes = variables.room_slopes(*sizes)
                return (free_gram(variables.plane_on(block), slopes > 0, slopes).G,)

            (G,) = task.matrix.reduce(gram, self._variables)
            step = solve_in_features(G, len(self.w), right, 1.0)
        else:
            matrix, variables, plane = task.in_memory()
            slopes = variables.room_slopes(*sizes)
            step = NewtonSystem(matrix, plane, slopes, task.row_products).solve(
                slopes > 0, right, budget
            )
        self._on_blocks(Variables.refine, step, sizes)
        self._make_feasible(None)


def _needs_refinement(state: Optimality, terms: gap.Terms, tol: float) -> bool:
    """Tell whether only columns of huge units keep the gap open, by magnifying the errors of β."""
    size = abs(state.primal)
    is_blocked = state.gap > tol * size / 2 and state.gap > 2 * terms.slack
    return bool(is_blocked and state.largest_sum > CANCELLATION * math.sqrt(size))
