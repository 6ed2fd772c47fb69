"""Solve quadratic programmes that share a kernel matrix, and certify each solution."""

import dataclasses
import math
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from dualfit.kernels.matrix import KernelMatrix
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import Certificate, combine
from dualfit.runtime.threads import parallel_map
from dualfit.runtime.watch import Watch
from dualfit.svm import tiny
from dualfit.svm.block import LARGEST_BLOCK, BlockSolver, rounding_floor
from dualfit.svm.gap import Optimality, optimality, tighter
from dualfit.svm.problem import Problem, Settings, Solutions, Stop
from dualfit.svm.rounds import RoundSolver, product

Result = TypeVar("Result")

LEAST_PARALLEL_VARIABLES = 2000  # fewer are solved before threads would pay
PATIENCE = 3  # passes without progress
NOT_CONVEX = "The kernel is not positive semi-definite, so this is a stationary point, with no gap."


class Batch:
    """Problems of these `sizes` on one kernel matrix, each posed only when its turn comes.

    Many or small problems run side by side; a few large ones take all the threads in turn.
    """

    def __init__(
        self, kernel: KernelMatrix, sizes: Array, settings: Settings, watch: Watch
    ) -> None:
        self._kernel, self._watch = kernel, watch
        self._tasks = tiny.bundles(sizes, kernel.entry_work)
        self._workers = min(settings.threads, len(self._tasks))
        few_and_large = sizes.max() > LARGEST_BLOCK and len(sizes) < 2 * settings.threads
        if few_and_large or sizes.sum() < LEAST_PARALLEL_VARIABLES:
            self._workers = 1
        self._settings = dataclasses.replace(
            settings,
            threads=settings.threads // self._workers,
            cache_bytes=settings.cache_bytes / self._workers,
        )
        self._capacity = int(sizes[sizes <= LARGEST_BLOCK].max(initial=0))
        self._local = threading.local()

    def map(self, task: Callable[[range], Result]) -> list[Result]:
        """Run `task(parts)`, which poses and solves those problems, until every part is done."""
        return parallel_map(task, self._tasks, self._workers)

    def solve(self, problems: Problem, parts: range) -> Solutions:
        """`problems` is those of the `parts`, laid end to end, each with as many groups."""
        n_groups = (len(problems.groups) - 1) // len(parts)
        if len(parts) == 1:
            return self._solve_one(problems, parts[0])
        block = self._block(n_groups)
        beta, residual = problems.start.copy(), problems.target.copy()
        bias, steps = np.empty((len(parts), n_groups)), np.zeros(len(parts), np.int64)
        certificates, left = [], list(range(len(parts)))
        if tiny.can_solve(block, problems, self._settings) and not self._watch.expired():
            done, left = tiny.solve(
                block, problems, self._settings.tol, beta, residual, bias, steps
            )
            certificates.append(done)
            self._watch.report(parts, "violation", done.violation, self._settings.tol)
        for k in left:
            span = slice(*problems.groups[[k * n_groups, (k + 1) * n_groups]])
            one = self._solve_one(problems.part(k * n_groups, n_groups), parts[k])
            beta[span], residual[span], bias[k], steps[k] = *one[:2], one.bias[0], one.steps[0]
            certificates.append(one.certificate)
        return Solutions(beta, residual, bias, steps, combine(certificates))

    def _block(self, n_groups: int) -> BlockSolver:
        if not hasattr(self._local, "block"):
            self._local.block = BlockSolver(self._kernel, self._capacity, n_groups)
        return self._local.block

    def _solve_one(self, problem: Problem, part: int) -> Solutions:
        kernel, settings, residual = self._kernel, self._settings, problem.target
        if problem.start.any():
            residual = residual - product(kernel, problem.rows, problem.start, settings.threads)
        solver: BlockSolver | RoundSolver
        if len(problem.rows) > LARGEST_BLOCK:
            solver = RoundSolver(kernel, problem, residual, settings, part)
        else:
            solver = self._block(len(problem.groups) - 1)
            solver.load(problem, residual)
        return _solve(solver, problem, settings, self._watch, part)


def _solve(
    solver: BlockSolver | RoundSolver, problem: Problem, settings: Settings, watch: Watch, part: int
) -> Solutions:
    """Tighten the solver's goal until the violation and the relative gap are both within `tol`."""
    tol = goal = settings.tol
    best_dual, least_violation, idle = -math.inf, math.inf, 0
    while True:
        stop = solver.solve(goal, settings.max_steps, watch)
        if stop is Stop.REACHED and isinstance(solver, BlockSolver):
            solver.polish(settings.max_steps)
        state = optimality(problem, solver.beta, solver.residual)
        watch.report([part], "violation", state.violation, tol)
        floor = rounding_floor(solver.kernel.magnitudes, problem.rows, solver.beta)
        convex = solver.kernel.is_positive_semidefinite(problem.rows, solver.beta)
        gap = state.relative_gap if convex else 0.0
        if max(state.violation, gap, floor) <= tol:
            stop = Stop.REACHED
            break
        idle = 0 if state.dual > best_dual or state.violation < least_violation else idle + 1
        best_dual, least_violation = (
            max(state.dual, best_dual),
            min(state.violation, least_violation),
        )
        if stop is Stop.REACHED and (state.violation <= floor or idle == PATIENCE):
            stop = Stop.PRECISION
        if stop is not Stop.REACHED:
            break
        if state.violation <= tol:
            goal = min(goal, tighter(state.violation, gap, tol))
        goal = max(goal, floor)
    certificate = _certificate(state, convex, stop, solver.steps)
    return Solutions(
        solver.beta, solver.residual, state.bias[None], np.array([solver.steps]), certificate
    )


def _certificate(state: Optimality, convex: bool, stop: Stop, steps: int) -> Certificate:
    return Certificate(
        primal=state.dual + state.gap,
        dual=state.dual,
        gap=state.gap if convex else math.nan,
        violation=state.violation,
        converged=stop is Stop.REACHED,
        iterations=steps,
        note=" ".join(filter(None, [stop.value, "" if convex else NOT_CONVEX])),
    )
