"""Preconditioned conjugate gradients, which win on many rows, and need not hold K.

Products are in float32 where λ allows. The recurrence's residual then drifts from the true one, and
is replaced by that from time to time, as by van der Vorst and Ye. Our own is to measure the drift
on a sample of the rows, where they bound it.
"""

import math
from collections.abc import Iterator

import numpy as np

from dualfit.linalg.conjugate_gradients import System, conjugate_gradients
from dualfit.runtime.arrays import EPS_SINGLE, Array, column_dots, inner
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.cost import Cost
from dualfit.runtime.status import Status
from dualfit.solvers.kernel_ridge.certificate import allowed_gap
from dualfit.solvers.kernel_ridge.operator import Operator
from dualfit.solvers.kernel_ridge.preconditioner import Allowance, Preconditioner
from dualfit.solvers.kernel_ridge.system import KernelSystem, Solution
from dualfit.solvers.loop import Iterate, Method

FEWEST_SINGLE_ROWS = 2048  # on fewer, the samples cost what float32 saves
SAMPLED_RUNS = 8
RUN_ROWS = 8  # neighbouring rows of a held kernel share their cache lines
MOST_DRIFT = 0.05  # of the residual. Replacing more would spoil the directions' conjugacy.
HARMLESS_DRIFT = 0.5  # of the goal, which is itself half of what the judge asks
FEWEST_STEPS_BETWEEN = 3  # replacements. If they come sooner, float64 alone is the quicker.
TRIAL_SHARE = 0.25  # of a trial's steps, after which its rate may end it
HOPELESS = 2  # times its steps. The rate tends to improve, so a trial that needs fewer goes on.


class KernelConjugateGradients(Method[KernelSystem, Solution]):
    """They run to the end, or else as a trial of at most so many `steps` before a `rival`."""

    name = "conjugate_gradients"

    def __init__(
        self, steps: float = math.inf, rival: Method[KernelSystem, Solution] | None = None
    ) -> None:
        self._steps = steps
        self._rival = rival

    def cost(self, problem: KernelSystem) -> Cost:
        """A trial is worth no more than its rival, and is left out with it."""
        return Cost() if self._rival is None else self._rival.cost(problem)

    def iterates(
        self, problem: KernelSystem, budget: Budget, guess: Solution | None
    ) -> Iterator[Iterate[Solution]]:
        if guess is not None and guess.status is Status.STALLED and guess.is_iterated:
            return  # a trial has gone as far as they can
        max_iter = problem.limits.max_iter
        most_steps = min(self._steps, max_iter or problem.A.n)
        is_trial = self._rival is not None and most_steps != max_iter
        local = problem._replace(A=problem.A.on(problem.A.kernel.localised))
        with serial_blas():
            iteration = _Iteration(local, most_steps, is_trial, budget)
            solution = local.judged(*iteration.run())
            if _has_stalled(solution) and iteration.is_single:  # the sample has missed some drift
                iteration.restart(local.A.centred(solution.error))
                solution = local.judged(*iteration.run())
        if _has_stalled(solution) and local.A.kernel.skipped:  # its bound may be all that fails
            solution = problem.judged(iteration.U, solution.steps)
        hands_over = is_trial and solution.status is Status.STEP_LIMIT
        # Any later model replaces this one, since a factor may also show that K is not definite.
        yield Iterate(
            solution._replace(is_iterated=True),
            solution.converged,
            np.inf,
            stop=None if hands_over else solution.status,
        )


def _has_stalled(solution: Solution) -> bool:
    return solution.status is Status.STALLED and not solution.converged


def _in_single(problem: KernelSystem, budget: Budget) -> Operator:
    """Return A in float32, unless independent roundings of its values could outweigh λ."""
    A = problem.A
    if A.n < FEWEST_SINGLE_ROWS or A.kernel.is_remote:
        return A
    if EPS_SINGLE * np.linalg.norm(A.diagonal) > problem.lam.min():
        return A
    return A.on(A.kernel.rough).held(0, budget)  # it may fit where float64 did not


class _Iteration:
    """The recurrences of all the solutions, and the precision of their products."""

    def __init__(
        self, problem: KernelSystem, most_steps: float, is_trial: bool, budget: Budget
    ) -> None:
        self._exact = problem.A
        self._stepping = _in_single(problem, budget)
        self._tol = problem.limits.tol
        self._most_steps = most_steps
        self._is_trial = is_trial
        self._budget = budget
        self._systems = [System(b, lam) for b, lam in zip(problem.B.T, problem.lam, strict=True)]
        step_work = self._stepping.step_work(len(problem.lam))
        allowance = Allowance(problem.preconditioner_bytes, most_steps, step_work, budget)
        self._preconditioner = Preconditioner(problem.A, problem.lam, allowance)
        starts = np.linspace(0, problem.A.n - RUN_ROWS, SAMPLED_RUNS).astype(np.intp)
        self._sample = (starts[:, None] + np.arange(RUN_ROWS)).ravel()
        self._replaced_at = 0
        self._drifts: dict[System, float] = {}

    @property
    def is_single(self) -> bool:
        return self._stepping.kernel is not self._exact.kernel

    @property
    def U(self) -> Array:
        return np.column_stack([system.x for system in self._systems])

    @property
    def _steps(self) -> int:
        return max(system.steps for system in self._systems)

    def run(self) -> tuple[Array, int, Status]:
        """Return u, the count of steps, and why they ended. Only the judge says converged."""
        status = conjugate_gradients(
            self._times,
            self._systems,
            self._budget,
            self._most_steps - self._steps,
            precondition=self._precondition,
            watch=self._watch,
            revise=self._replace_residuals,
        )
        return self.U, self._steps, status if status.is_limit else Status.STALLED

    def restart(self, residuals: Array) -> None:
        """Prepare to run on in float64, from these true residuals."""
        self._stepping = self._exact
        for system, residual in zip(self._systems, residuals.T, strict=True):
            system.restart(residual)

    def _times(self, vectors: list[Array]) -> Array:
        return self._stepping.times(np.column_stack(vectors)).T

    def _precondition(self, active: list[System]) -> Array:
        R = np.column_stack([system.r for system in active])
        lam = np.array([system.shift[0] for system in active])
        return self._exact.centred(self._preconditioner.solve(R, lam)).T

    def _watch(self, system: System) -> Status | None:
        """Aim at what the judge will ask, with the dual objective for the primal."""
        total_squares = inner(system.b, system.b)
        dual = system.shift[0] * inner(system.x, system.b + system.r) / 2
        gap = allowed_gap(np.array(dual), np.array(total_squares), self._tol)
        system.goal = min((self._tol / 2) ** 2 * total_squares, float(gap))
        self._budget.report([0], "gap", system.error / 2, system.goal / 2)
        if self._is_trial and system.steps >= TRIAL_SHARE * self._most_steps and system.goal > 0:
            share = system.steps / (HOPELESS * self._most_steps)
            if system.error > total_squares * (system.goal / total_squares) ** share:
                return Status.STEP_LIMIT
        # The judge needs a product too.
        work = 2 * self._exact.n**2 * len(self._systems)
        return None if self._exact.has_time(self._budget, 2, work) else Status.TIME_LIMIT

    def _replace_residuals(self, active: list[System]) -> None:
        """Compute the true residuals, if those of the recurrences have drifted too far."""
        if not (self.is_single and self._steps) or self._budget.expired():
            return
        age = self._steps - self._replaced_at
        if age.bit_count() == 1:  # the first steps are the longest, so the drift soon levels off
            self._drifts = dict(zip(active, self._squared_drifts(active), strict=True))
        if not any(map(self._has_drifted, active)) or not self._exact.has_time(self._budget, 2):
            return
        products = self._exact.times(np.column_stack([system.x for system in active])).T
        for system, product in zip(active, products, strict=True):
            system.replace_residual(system.b - system.shift * system.x - product)
        if age < FEWEST_STEPS_BETWEEN:
            self._stepping = self._exact
        self._replaced_at = self._steps
        self._drifts = {}

    def _has_drifted(self, system: System) -> bool:
        allowed = max(MOST_DRIFT**2 * system.error, HARMLESS_DRIFT**2 * system.goal)
        return not self._drifts.get(system, 0.0) <= allowed

    def _squared_drifts(self, active: list[System]) -> Array:
        """Estimate the squared distance of each residual from the true one, on the sample."""
        A = self._exact
        sample = self._sample
        U = np.column_stack([system.x for system in active])
        believed = np.column_stack([(one.b - one.shift * one.x - one.r)[sample] for one in active])
        drift = A.root[sample] * A.kernel_times(A.rows[sample], A.root * U) - believed
        if A.has_intercept:  # centring would have removed a multiple of this
            mean = A.mean_direction[sample] / np.linalg.norm(A.mean_direction[sample])
            drift -= mean * (mean.T @ drift)
        return np.asarray(column_dots(drift, drift) * A.n / len(sample))
