"""Solve a large problem in passes, each of which ends with an exact residual.

A pass (`rounds.py`) works on a shrinking set of active variables, and in float32 while the noise of
that is far below the violation. Its residual is therefore an estimate. Afterwards the residual is
computed for every variable in float64, and the next pass corrects whatever that reveals.
"""

import time

import numpy as np

from dualfit.kernels.matrix import KernelMatrix
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.svm.certificate import unmeasured
from dualfit.solvers.svm.gap import Optimality, chosen_bias, sides
from dualfit.solvers.svm.iterates import Point, Solver
from dualfit.solvers.svm.problem import Problem, Settings
from dualfit.solvers.svm.products import Clock, product, sampled_residual
from dualfit.solvers.svm.smo.block import assess
from dualfit.solvers.svm.smo.noise import NOISE_MARGIN, Noise
from dualfit.solvers.svm.smo.rounds import Pass

NOISY_PASSES = 2  # in float32. The second makes smaller changes, so it may have far less noise.


class DecompositionSolver(Solver):
    """Its residual is NaN if there was no time to compute it."""

    def __init__(
        self,
        kernel: KernelMatrix,
        problem: Problem,
        settings: Settings,
        part: int,
        residual: Array | None,
    ) -> None:
        self._kernel = kernel.localised
        self._rough = self._kernel.rough
        self._problem = problem
        self._settings = settings
        self._part = part
        self._beta = problem.start.copy()
        self._posed_residual = np.full(len(self._beta), np.nan) if residual is None else residual
        self._is_measured = residual is not None
        # The latest β whose residual is known in float64.
        self._exact = (
            Point(self._beta, residual)
            if residual is not None
            else Point(0 * self._beta, problem.target)
        )
        self._clock = Clock()
        self._noisy_passes = 0
        self.steps = 0
        self.aim = 0.0

    def aim_at(self, aim: float) -> None:
        self.aim = aim

    def point(self) -> Point:
        return Point(self._beta, self._posed_residual)

    def assess(self, settings: Settings) -> Optimality:
        kernel = self._kernel
        if not self._is_measured:
            part, residual = sampled_residual(kernel, self._problem, self._beta, settings.threads)
            return unmeasured(chosen_bias(part, part.start, residual, 0.0, 0.0, settings))
        state = assess(kernel, self._problem, self._beta, self._posed_residual, self.aim, settings)
        return state._replace(is_convex=kernel.is_convex_with_bias)

    def _measure(self, kernel: KernelMatrix, budget: Budget) -> bool:
        """Compute the residual of β with this `kernel`, and say whether there was time."""
        change = self._beta - self._exact.beta
        started = time.perf_counter()
        values = product(kernel, self._problem.rows, change, self._settings.threads, budget)
        self._is_measured = values is not None
        self._posed_residual = self._exact.residual - (np.nan if values is None else values)
        if values is not None and kernel is self._kernel:
            self._exact = self.point()
        elif change.any():
            self._clock.count(started, len(change), int(np.count_nonzero(change)))
        return self._is_measured

    def solve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        """Run one pass towards a violation of `tol`."""
        if not self._is_measured:
            first = self._rough if self._beta.any() else self._kernel
            if not self._measure(first, budget):
                return Status.TIME_LIMIT
        noise = Noise(self._rough, self._kernel, self._problem, self._exact)
        noise.count(self._problem.rows, self._beta - self._exact.beta)
        self._clock.expect(self._beta != self._exact.beta)
        rounds = Pass(
            self._rough,
            self._problem,
            self.point(),
            self.aim,
            self._settings,
            noise,
            self._clock,
            budget,
        )
        stop = rounds.run(tol, most_steps - self.steps, self._part)
        self.steps += rounds.steps
        self.aim = rounds.aim
        active = rounds.active
        self._beta = active.beta
        if not self._measure(self._kernel, budget):
            return Status.TIME_LIMIT
        if self._rough is self._kernel:
            return stop
        estimate = active.residual - self.aim * sides(active.problem)
        true_noise = abs(self._posed_residual[active.variables] - estimate).max()
        if rounds.was_noisy or NOISE_MARGIN * true_noise > tol:
            self._noisy_passes += 1
        needs_newton = stop is Status.STALLED and not rounds.was_noisy
        if needs_newton or self._noisy_passes == NOISY_PASSES:
            self._rough = self._kernel
        return Status.CONVERGED if stop is Status.STALLED else stop
