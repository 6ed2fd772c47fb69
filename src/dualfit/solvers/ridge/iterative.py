"""Ridge by preconditioned conjugate gradients, for designs too large in both directions to factor.

The iteration aims at what the certificate will ask: a gradient that is small beside the penalty
or, where there is next to none, within the rounding of its own column.
"""

import contextlib
import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dualfit.data.heavy import heavy_columns
from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import BATCH
from dualfit.data.regression import Regression
from dualfit.linalg.conjugate_gradients import conjugate_step
from dualfit.runtime.arrays import Array, column_dots
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.runtime.threads import parallel_map, split
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.ridge import principal_axes
from dualfit.solvers.ridge.certificate import FEASIBLE, Correction, Evidence, certify

# Rows for each column that the preconditioner scales, in a tall design and in a wide one.
ROWS_PER_SCALED_COLUMN = 10, 200
FAINT = 1e-6  # of the typical squared norm: such a column of a tall design is scaled up
ALIKE = 16  # squared norms within this ratio gain less from scaling than the least norm then costs
RESTARTS = 3  # from the true gradient, which the recurrence's drifts away from
# A squared gradient that came so near its goal, and has grown so much, has met a null vector.
NEARLY_THERE, DIVERGED = 1e4, 1e10
LEAST_NORM_STEPS, LEAST_NORM_TOL = 25, 1e-9

Iteration = Generator[Array, Array, None]


def _jacobi_diagonal(design: LocalMatrix, is_penalised: bool) -> Array:
    """Return AᵀA's diagonal, but flat over the lesser columns.

    Scaling those would scatter the cluster of eigenvalues that a wide design has at λ.
    """
    squares, is_wide = design.squared_norms, design.n_columns > design.n_rows
    if not len(present := squares[squares > 0]):
        return np.ones(len(squares))
    scaled = design.n_rows // ROWS_PER_SCALED_COLUMN[is_wide]
    if not is_penalised and present.max() <= ALIKE * present.min():
        scaled = 0
    elif not is_penalised and is_wide:
        scaled = len(heavy_columns(squares, design.n_rows))
    position = max(len(present) - 1 - scaled, 0)
    level = np.partition(present, position)[position]
    diagonal = np.maximum(squares, level)
    if not is_wide:
        is_faint = (squares > 0) & (squares < FAINT * level)
        diagonal[is_faint] = squares[is_faint]
    return diagonal


@dataclass
class _NormalEquations:
    """(AᵀA + diag(penalty)) x = right, for each column of `penalties`."""

    design: LocalMatrix
    penalties: Array
    diagonals: Array  # of the preconditioners
    budget: Budget

    def solve(
        self, rights: Array, weights: Array, goals: Array, most_steps: int
    ) -> tuple[Array, int]:
        """Bring each residual's weighted squares within its goal. Return x and the most steps."""
        design, count = self.design, len(goals)
        X, taken = np.zeros(rights.shape, order="F"), [0] * count
        batches = split(count, -(-count // BATCH))
        threads = design.threads // math.gcd(design.threads, len(batches))  # within a batch

        def iterate(j: int) -> Iteration:
            """Yield each direction, and be sent its product with AᵀA."""
            x, r = X[:, j], rights[:, j].copy()
            scales = np.array([self.penalties[:, j], 1 / self.diagonals[:, j], weights[:, j]])
            p = scales[1] * r
            rho = float((r * p).sum())
            size = least = float((r * r * scales[2]).sum())
            while size > goals[j] and taken[j] < most_steps:
                has_diverged = least < NEARLY_THERE * goals[j] and size > DIVERGED * least
                if has_diverged or self.budget.expired():
                    break
                product = yield p
                alpha, _, rho, size = conjugate_step(x, r, p, product, scales, rho)
                if alpha == 0:
                    break
                taken[j] += 1
                least = min(least, size)
                self.budget.report([j], "gap", size / 2, goals[j] / 2)

        def run(batch: slice) -> None:
            """Advance a batch together, so that they share each pass over the data."""
            products: dict[Iteration, Array | None]
            products = dict.fromkeys(map(iterate, range(batch.start, batch.stop)))
            while True:
                asked = {}
                for iteration, product in products.items():
                    with contextlib.suppress(StopIteration):
                        asked[iteration] = (
                            next(iteration) if product is None else iteration.send(product)
                        )
                if not asked:
                    return
                answers = design.normal_times(list(asked.values()), threads)
                products = dict(zip(asked, answers, strict=True))

        parallel_map(run, batches, design.threads // threads)
        return X, max(taken)


def _least_norm(equations: _NormalEquations, H: Array, metric: Array, most_steps: int) -> Array:
    """Move unpenalised solutions along the null space, to the least hᵀ diag(metric) h.

    The preconditioner D led them to the least hᵀDh instead. This is projected conjugate gradients
    with residual updates, where one solve of the normal equations projects onto the null space.
    """
    design, D = equations.design, equations.diagonals
    weights = np.broadcast_to(1 / (design.squared_norms[:, None] + 1e-300), H.shape)
    # A faint column's large coefficient would drown the rest, so it counts in its scaled units.
    shares = D / np.median(D, axis=0)
    metric = metric * np.where(shares < FAINT, shares, 1)
    z, p, rho = metric * H / D, np.zeros(H.shape), np.ones(H.shape[1])
    goals = FEASIBLE**2 * column_dots(z, D * z)
    for _ in range(LEAST_NORM_STEPS):
        rights = Correction.of_step(design, z).correlations
        inside, steps = equations.solve(rights, weights, goals, most_steps)
        if steps == most_steps or equations.budget.expired():
            break
        z -= inside
        rho, previous = column_dots(z, D * z), rho
        p = z + rho / (previous + 1e-300) * p
        step = p * (rho / (column_dots(p, metric * p) + 1e-300))
        H = H - step
        if (
            column_dots(step, metric * step) <= LEAST_NORM_TOL**2 * column_dots(H, metric * H)
        ).all():
            break
        z -= metric * step / D
    return H


class _Stepper:
    """Finds the step that takes a gradient to within the goal, on principal axes if they help."""

    def __init__(self, problem: Regression, lam: Array, limits: Limits) -> None:
        self._turned = principal_axes.turned(problem)
        design, penalty = problem.design, problem.penalty
        if self._turned is not None:
            design, penalty = self._turned.design, self._turned.penalty
        penalties = np.outer(lam, penalty).T
        diagonal = _jacobi_diagonal(design, bool(lam.all()))[:, None]
        self._equations = _NormalEquations(design, penalties, diagonal + penalties, limits.budget)
        # A column's gradient meets the goal either by its penalty, or by being rounding.
        tol = max(limits.tol, FEASIBLE)
        rounding = (FEASIBLE / tol) ** 2 * design.squared_norms[:, None]
        self._weights = 1 / (np.maximum(penalties, rounding) + 1e-300)
        self._goals = tol**2 * problem.total_squares[problem.cycle(len(lam))] / 2
        self._metric = penalty[:, None] if penalty.all() else np.ones((len(penalty), 1))
        self._is_scaled = bool(np.ptp(diagonal / self._metric) > 0)

    def step(self, G: Array, most_steps: int, least_norm: bool = False) -> tuple[Array, int]:
        """Return it with its count of steps. If unpenalised, it may have the `least_norm`."""
        equations, turned = self._equations, self._turned
        G = G if turned is None else turned.forward(G)
        step, steps = equations.solve(G, self._weights, self._goals, most_steps)
        is_free = ~equations.penalties.any(axis=0)
        if least_norm and is_free.any() and self._is_scaled and steps < most_steps:
            free = replace(
                equations,
                penalties=equations.penalties[:, is_free],
                diagonals=equations.diagonals[:, is_free],
            )
            step[:, is_free] = _least_norm(free, step[:, is_free], self._metric, most_steps)
        return step if turned is None else turned.back(step), steps


def solve(problem: Regression, lam: Array, limits: Limits, most_steps: int) -> Fit:
    """Stop when the fitted values are within `tol` of the optimum's, relative to the target."""
    design, stepper = problem.design, _Stepper(problem, lam, limits)
    H = np.zeros((design.n_columns, len(lam)), order="F")
    is_penalised = lam.all() and problem.penalty.all()
    if limits.start is not None and limits.start.shape == H.shape and is_penalised:
        H[:] = limits.start
    start = Evidence.from_data(problem, H, lam, keep=False)
    step, steps = stepper.step(start.negative_gradient, most_steps, least_norm=True)
    fits = []
    for restart in range(RESTARTS + 1):
        H = H + step
        evidence = Evidence.from_data(problem, H, lam, keep=True)
        judge = partial(certify, problem, lam, H, evidence, tol=limits.tol)
        if (fit := judge(None, iterations=steps)).converged.all():
            return fit
        if restart == RESTARTS or steps >= most_steps or limits.budget.expired():
            fits.append(fit)
            break
        step, more = stepper.step(evidence.negative_gradient, most_steps - steps)
        steps += more
        if (fit := judge(Correction.of_step(design, step), iterations=steps)).converged.all():
            return fit
        fits.append(fit)
    best = min(fits, key=lambda fit: fit.primal.sum())
    if limits.budget.expired():
        best.status = Status.TIME_LIMIT
    elif steps >= most_steps:
        best.status = Status.STEP_LIMIT
    return best
