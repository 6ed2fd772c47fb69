"""Solve quadratic programmes that share a kernel matrix, and certify each solution."""

import dataclasses
import math
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from dualfit.kernels.matrix import KernelMatrix
from dualfit.kernels.stored import COSTLY_ENTRY
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import combine
from dualfit.runtime.status import Status
from dualfit.runtime.threads import parallel_map
from dualfit.solvers.svm.converge import converge
from dualfit.solvers.svm.hard_margin import KernelGeometry, LinearGeometry, solve_hard_margin
from dualfit.solvers.svm.linear import costs
from dualfit.solvers.svm.linear.solver import LinearSolver
from dualfit.solvers.svm.problem import Problem, Scale, Settings, Solutions
from dualfit.solvers.svm.products import product
from dualfit.solvers.svm.smo import tiny
from dualfit.solvers.svm.smo.block import LARGEST_BLOCK, POLISHED_SIZE, BlockSolver
from dualfit.solvers.svm.smo.rounds import RoundSolver

Result = TypeVar("Result")

LEAST_PARALLEL_VARIABLES = 2000  # fewer are solved before threads would pay
LINEAR_ROUNDING = 1e-7  # if SMO's rounding could exceed this, a linear kernel goes to the primal


def _primal_suits(kernel: KernelMatrix, sizes: Array, largest_bound: float) -> bool:
    """For a linear kernel. SMO suits problems that are small, in rows and in features."""
    size = int(sizes.max())
    if not EPS * float(kernel.magnitudes.max()) ** 2 * size * largest_bound < LINEAR_ROUNDING:
        return True
    if size <= POLISHED_SIZE and kernel.entry_work < COSTLY_ENTRY:
        return False
    d = kernel.samples.n_features
    is_large = size > LARGEST_BLOCK or d > size or kernel.entry_work >= COSTLY_ENTRY
    return is_large and memory.fits(32.0 * len(sizes) * d)  # each problem's w is dense


class Batch:
    """Problems of these `sizes` on one kernel matrix, each posed only when its turn comes.

    Many or small problems run side by side; a few large ones take all the threads in turn.
    `largest_bound` is that of any |β|. Each problem may come in so many `repeats`, such as folds.
    """

    def __init__(
        self,
        kernel: KernelMatrix,
        sizes: Array,
        largest_bound: float,
        settings: Settings,
        budget: Budget,
        repeats: int | None = None,
    ) -> None:
        self.kernel, self.tol, self._budget = kernel, float(settings.tol), budget
        self.is_primal = kernel.is_linear and settings.method == "primal"
        if kernel.is_linear and settings.method == "auto":
            self.is_primal = _primal_suits(kernel, sizes, float(largest_bound))
            if self.is_primal and costs.has_time_for_products(kernel.samples, budget):
                kernel.samples.hold_products(settings.threads)
        can_bundle = not self.is_primal and largest_bound < math.inf and repeats is None
        self._tasks = tiny.bundles(sizes, kernel.entry_work if can_bundle else math.inf)
        self._workers = min(settings.threads, len(self._tasks))
        few_and_large = sizes.max() > LARGEST_BLOCK and len(sizes) < 2 * settings.threads
        if few_and_large or sizes.sum() < LEAST_PARALLEL_VARIABLES:
            self._workers = 1
        self._repeaters = min(settings.threads // self._workers, repeats or 1)
        self._repeaters = self._repeaters if sizes.max() >= LEAST_PARALLEL_VARIABLES // 2 else 1
        sharers = self._workers * self._repeaters
        self._settings = dataclasses.replace(
            settings,
            threads=settings.threads // sharers,
            cache_bytes=settings.cache_bytes / sharers,
        )
        self._capacity = int(min(sizes.max(), LARGEST_BLOCK))
        self._local = threading.local()

    def map(self, task: Callable[[range], Result]) -> list[Result]:
        """Run `task(parts)`, which poses and solves those problems, until every part is done."""
        with serial_blas(self.is_primal):
            return parallel_map(task, self._tasks, self._workers)

    def repeat(self, task: Callable[[int], None], count: int) -> None:
        """Within a task of `map`, run one for each of the repeats."""
        parallel_map(task, range(count), self._repeaters)

    def solve(
        self,
        problems: Problem,
        parts: range,
        scale: Scale = 1.0,
        residual: Array | None = None,
        *,
        is_fold: bool = False,
    ) -> Solutions:
        """`problems` is those of the `parts`, laid end to end, each with as many groups.

        `residual` is that of their start, if it is known.
        """
        n_groups, settings = (len(problems.groups) - 1) // len(parts), self._settings
        if scale != 1 or is_fold:
            settings = dataclasses.replace(settings, scale=scale, needs_gap=not is_fold)
        if n_groups > 1 or settings.encloses:  # a ν machine sets its own margin
            settings = dataclasses.replace(settings, most_aim=0.0)
        if len(parts) == 1 and (problems.upper - problems.lower).max() == math.inf:
            kernel, solve = self.kernel, partial(self._solve_one, part=parts[0])
            geometry = (
                LinearGeometry(kernel.samples) if kernel.is_linear else KernelGeometry(kernel)
            )
            return solve_hard_margin(problems, geometry, solve, settings)
        if len(parts) == 1:
            return self._solve_one(problems, settings, parts[0], residual)[0]
        block = self.block(n_groups)
        beta, residual = problems.start.copy(), problems.target.copy()
        bias, steps = np.empty((len(parts), n_groups)), np.zeros(len(parts), np.int64)
        certificates, left = [], list(range(len(parts)))
        if block.is_lazy and self.is_plain(problems):
            done, left = tiny.solve(block, problems, settings, beta, residual, bias, steps)
            certificates.append(done)
            self._budget.report(parts, "violation", done.violation, self._settings.tol)
        for k in left:
            span = slice(*problems.groups[[k * n_groups, (k + 1) * n_groups]])
            one, _ = self._solve_one(problems.part(k * n_groups, n_groups), settings, parts[k])
            beta[span], residual[span], bias[k], steps[k] = *one[:2], one.bias[0], one.steps[0]
            certificates.append(one.certificate)
        return Solutions(beta, residual, bias, steps, combine(certificates))

    def is_plain(self, problem: Problem) -> bool:
        """Whether compiled code may solve and certify it alone."""
        return (
            not self.is_primal
            and self._settings.max_steps == math.inf
            and self.kernel.is_positive_semidefinite(problem.rows, problem.start)
        )

    def block(self, n_groups: int) -> BlockSolver:
        """This thread's."""
        blocks = vars(self._local).setdefault("blocks", {})
        if n_groups not in blocks:
            blocks[n_groups] = BlockSolver(self.kernel, self._capacity, n_groups)
        return blocks[n_groups]

    def _solve_one(
        self, problem: Problem, settings: Settings, part: int, residual: Array | None = None
    ) -> tuple[Solutions, Status]:
        kernel = self.kernel
        if not self.is_primal:
            found, stop = self._solve_dual(problem, settings, part, residual)
            # Units that drown the products between rows do no harm in the primal.
            if not (stop is Status.STALLED and kernel.is_linear and settings.method == "dual"):
                return found, stop
        return converge(
            LinearSolver(kernel.samples, problem, settings, part), settings, self._budget, part
        )

    def _solve_dual(
        self, problem: Problem, settings: Settings, part: int, residual: Array | None
    ) -> tuple[Solutions, Status]:
        kernel, budget = self.kernel, self._budget

        def in_rounds() -> tuple[Solutions, Status]:
            rounds = RoundSolver(kernel, problem, settings, part, residual)
            return converge(rounds, settings, budget, part)

        if len(problem.rows) > LARGEST_BLOCK:
            return in_rounds()
        solver = self.block(len(problem.groups) - 1)
        if not solver.reload(problem, residual):
            if residual is None:
                values = product(kernel, problem.rows, problem.start, settings.threads, budget)
                if values is None:  # rounds know how to end without a residual
                    return in_rounds()
                residual = problem.target - values
            solver.load(problem, residual)
        return converge(solver, settings, budget, part)
