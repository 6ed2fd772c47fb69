"""Conjugate gradients on the normal equations, with a Jacobi preconditioner.

They win on a sparse design that is large in both directions, and need neither much memory nor any
long call. The iteration aims at what the certificate will ask: a gradient that is small beside the
penalty or, where there is next to none, within the rounding of its own column.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dualfit.data.heavy import heavy_columns
from dualfit.data.matrix import BATCH, DataMatrix
from dualfit.linalg.conjugate_gradients import System, conjugate_gradients
from dualfit.runtime.arrays import Array, column_dots
from dualfit.runtime.budget import Budget
from dualfit.runtime.cost import Cost
from dualfit.runtime.status import Status
from dualfit.runtime.threads import parallel_map, split
from dualfit.solvers.least_squares import Fit
from dualfit.solvers.loop import Iterate, Method
from dualfit.solvers.ridge.certificate import FEASIBLE, Correction, Evidence, certify
from dualfit.solvers.ridge.principal_axes import principal_axes
from dualfit.solvers.ridge.problem import Problem, iterate_of

STEPS_PER_COLUMN = 20  # of the shorter side. Without rounding, one would do.
RESTARTS = 3  # from the true gradient, which the recurrence's drifts away from
# Rows for each column that the preconditioner scales. A wide design has a cluster to lose.
TALL_ROWS_PER_SCALED_COLUMN = 10
WIDE_ROWS_PER_SCALED_COLUMN = 200
FAINT = 1e-6  # of the typical squared norm: such a column of a tall design is scaled up
ALIKE = 16  # squared norms within this ratio gain less from scaling than the least norm then costs
LEAST_NORM_STEPS = 25  # each is a whole solve
LEAST_NORM_TOL = 1e-9  # of the norm: a tenth of the usual tolerance


class ConjugateGradients(Method[Problem, Fit]):
    """They run to the end, or else as a trial of at most so many `steps` before a `rival`."""

    name = "conjugate_gradients"

    def __init__(self, steps: int | None = None, rival: Method[Problem, Fit] | None = None) -> None:
        self._steps = steps
        self._rival = rival

    def cost(self, problem: Problem) -> Cost:
        """A trial is worth no more than its rival, and is left out with it."""
        return Cost() if self._rival is None else self._rival.cost(problem)

    def iterates(
        self, problem: Problem, budget: Budget, guess: Fit | None
    ) -> Iterator[Iterate[Fit]]:
        data, lam, limits, *_ = problem
        design = data.design
        limit = limits.max_iter or STEPS_PER_COLUMN * min(design.n_rows, design.n_columns)
        most_steps = min(self._steps or limit, limit)
        if guess is not None and guess.iterations.max() >= most_steps:
            return  # an earlier trial has gone as far
        is_last = self._steps is None or most_steps == limits.max_iter

        H = np.zeros((design.n_columns, len(lam)), order="F")
        is_unique = lam.all() and data.penalty.all()  # or else a start would spoil the least norm
        if limits.start is not None and limits.start.shape == H.shape and is_unique:
            H[:] = limits.start
        newton = _NewtonSteps(problem)
        start = Evidence.from_data(data, H, lam, keep=False)
        step, steps = newton.step(start.negative_gradient, most_steps, least_norm=True)
        for restart in range(RESTARTS + 1):
            H = H + step
            evidence = Evidence.from_data(data, H, lam, keep=True)
            judge = partial(certify, data, lam, H, evidence, tol=limits.tol)
            stop = Status.STEP_LIMIT if is_last and steps >= most_steps else None
            yield iterate_of(judge(None, iterations=steps), stop)
            if restart == RESTARTS or steps >= most_steps:
                return
            # The next step may also prove that this model is good enough.
            step, more = newton.step(evidence.negative_gradient, most_steps - steps)
            steps += more
            yield iterate_of(judge(Correction.of_step(design, step), iterations=steps))


def _jacobi_diagonal(design: DataMatrix, is_penalised: bool) -> Array:
    """Return AᵀA's diagonal, but flat over the lesser columns.

    Scaling those would scatter the cluster of eigenvalues that a wide design has at λ.
    """
    squares = design.squared_norms
    present = squares[squares > 0]
    if not len(present):
        return np.ones(len(squares))
    is_wide = design.n_columns > design.n_rows
    if not is_penalised and present.max() <= ALIKE * present.min():
        n_scaled = 0
    elif not is_wide:
        n_scaled = design.n_rows // TALL_ROWS_PER_SCALED_COLUMN
    elif is_penalised:
        n_scaled = design.n_rows // WIDE_ROWS_PER_SCALED_COLUMN
    else:
        n_scaled = len(heavy_columns(squares, design.n_rows))
    position = max(len(present) - 1 - n_scaled, 0)
    level = np.partition(present, position)[position]
    diagonal = np.maximum(squares, level)
    if not is_wide:
        is_faint = (squares > 0) & (squares < FAINT * level)
        diagonal[is_faint] = squares[is_faint]
    return diagonal


@dataclass
class _NormalEquations:
    """(AᵀA + diag(penalty)) x = b, for each column of `penalties`."""

    design: DataMatrix
    penalties: Array
    diagonals: Array  # of the preconditioners
    budget: Budget

    def solve(self, B: Array, weights: Array, goals: Array, most_steps: int) -> tuple[Array, int]:
        """Bring each residual's weighted squares within its goal. Return x and the most steps."""
        design = self.design
        X = np.empty(B.shape, order="F")
        batches = split(len(goals), math.ceil(len(goals) / BATCH))
        threads = design.threads // math.gcd(design.threads, len(batches))  # within a batch

        def solve_batch(batch: slice) -> int:
            numbers = {}
            for j in range(batch.start, batch.stop):
                scales = self.penalties[:, j], self.diagonals[:, j]
                numbers[System(B[:, j], *scales, weights=weights[:, j], goal=goals[j])] = j

            def report(system: System) -> None:
                self.budget.report([numbers[system]], "gap", system.error / 2, system.goal / 2)

            times = partial(design.normal_times, threads=threads)
            conjugate_gradients(times, list(numbers), self.budget, most_steps, watch=report)
            for system, j in numbers.items():
                X[:, j] = system.x
            return max(system.steps for system in numbers)

        return X, max(parallel_map(solve_batch, batches, design.threads // threads))


def _least_norm(equations: _NormalEquations, H: Array, metric: Array, most_steps: int) -> Array:
    """Move unpenalised solutions along the null space, to the least hᵀ diag(metric) h.

    The preconditioner D led them to the least hᵀDh instead. This is Gould, Hribar and Nocedal's
    projected iteration with residual updates. It differs from the plain one in that each residual
    is replaced by its projection, which one solve of the normal equations finds.
    """
    design = equations.design
    D = equations.diagonals
    weights = np.broadcast_to(1 / (design.squared_norms[:, None] + 1e-300), H.shape)
    # A faint column's large coefficient would drown the rest, so it counts in its scaled units.
    shares = D / np.median(D, axis=0)
    metric = metric * np.where(shares < FAINT, shares, 1)
    z = metric * H / D
    p = np.zeros(H.shape)
    previous_rho = np.ones(H.shape[1])
    goals = FEASIBLE**2 * column_dots(z, D * z)
    for _ in range(LEAST_NORM_STEPS):
        products = Correction.of_step(design, z).correlations
        outside_null_space, steps = equations.solve(products, weights, goals, most_steps)
        if steps == most_steps or equations.budget.expired():
            break
        z -= outside_null_space
        rho = column_dots(z, D * z)
        beta = rho / (previous_rho + 1e-300)
        p = z + beta * p
        alpha = rho / (column_dots(p, metric * p) + 1e-300)
        step = alpha * p
        H = H - step
        moved = column_dots(step, metric * step)
        if (moved <= LEAST_NORM_TOL**2 * column_dots(H, metric * H)).all():
            break
        z -= metric * step / D
        previous_rho = rho
    return H


class _NewtonSteps:
    """Finds the step that takes a gradient to within the goal, on principal axes if they help."""

    def __init__(self, problem: Problem) -> None:
        data, lam, limits, *_ = problem
        self._axes = principal_axes(data)
        posed = self._axes or data
        design = posed.design
        penalty = posed.penalty
        penalties = np.outer(lam, penalty).T
        diagonal = _jacobi_diagonal(design, bool(lam.all()))[:, None]
        self._equations = _NormalEquations(design, penalties, diagonal + penalties, limits.budget)
        # A column's gradient meets the goal either by its penalty, or by being rounding.
        tol = max(limits.tol, FEASIBLE)
        rounding = (FEASIBLE / tol) ** 2 * design.squared_norms[:, None]
        self._weights = 1 / (np.maximum(penalties, rounding) + 1e-300)
        self._goals = tol**2 * data.total_squares[data.cycle(len(lam))] / 2
        self._metric = penalty[:, None] if penalty.all() else np.ones((len(penalty), 1))
        self._is_scaled = bool(np.ptp(diagonal / self._metric) > 0)

    def step(self, G: Array, most_steps: int, least_norm: bool = False) -> tuple[Array, int]:
        """Return it with its count of iterations. If unpenalised, it may have the `least_norm`."""
        equations = self._equations
        if self._axes is not None:
            G = self._axes.forward(G)
        step, steps = equations.solve(G, self._weights, self._goals, most_steps)
        is_free = ~equations.penalties.any(axis=0)
        if least_norm and is_free.any() and self._is_scaled and steps < most_steps:
            free = replace(
                equations,
                penalties=equations.penalties[:, is_free],
                diagonals=equations.diagonals[:, is_free],
            )
            step[:, is_free] = _least_norm(free, step[:, is_free], self._metric, most_steps)
        if self._axes is not None:
            step = self._axes.back(step)
        return step, steps
