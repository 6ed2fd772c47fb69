"""Share the threads and the memory among quadratic programmes that have one kernel matrix."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

import numpy as np

from dualfit.kernels.matrix import KernelMatrix
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import combine
from dualfit.runtime.threads import parallel_map
from dualfit.solvers.svm.hard_margin import KernelGeometry, LinearGeometry, solve_hard_margin
from dualfit.solvers.svm.iterates import run_plan
from dualfit.solvers.svm.linear.fit import LinearProblems
from dualfit.solvers.svm.methods import SMO, Primal
from dualfit.solvers.svm.plan import Workload, plan
from dualfit.solvers.svm.problem import Problem, Scale, Settings, Solutions
from dualfit.solvers.svm.smo import tiny
from dualfit.solvers.svm.smo.block import LARGEST_BLOCK
from dualfit.solvers.svm.smo.workspace import Workspace
from dualfit.solvers.svm.task import Task

Result = TypeVar("Result")

LEAST_PARALLEL_VARIABLES = 2000  # fewer are solved before threads would pay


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
        self.kernel = kernel
        self.tol = float(settings.tol)
        self._budget = budget
        largest = int(sizes.max())
        workload = Workload(kernel, len(sizes), largest, float(largest_bound), settings.method)
        self._plan = cache(partial(plan, workload))
        self.is_primal = isinstance(self._plan(largest)[0], Primal)
        self.workspace = Workspace(kernel, min(largest, LARGEST_BLOCK))

        can_bundle = not self.is_primal and largest_bound < math.inf and repeats is None
        self._runs = tiny.bundles(sizes, kernel.entry_work if can_bundle else math.inf)
        self._workers = min(settings.threads, len(self._runs))
        are_few_and_large = largest > LARGEST_BLOCK and len(sizes) < 2 * settings.threads
        if are_few_and_large or sizes.sum() < LEAST_PARALLEL_VARIABLES:
            self._workers = 1
        self._repeaters = 1
        if repeats and largest >= LEAST_PARALLEL_VARIABLES // 2:
            self._repeaters = min(settings.threads // self._workers, repeats)
        sharers = self._workers * self._repeaters
        self._settings = replace(
            settings,
            threads=settings.threads // sharers,
            cache_bytes=settings.cache_bytes / sharers,
        )
        self._linear = None
        if self.is_primal:
            linear = LinearProblems(kernel.samples.with_threads(settings.threads))
            if settings.method == "auto":
                linear = LinearProblems.prepared(linear.matrix, len(sizes), budget)
            self._linear = linear.on_threads(self._settings.threads)

    def map(self, job: Callable[[range], Result]) -> list[Result]:
        """Run `job(parts)`, which poses and solves those problems, until every part is done."""
        with serial_blas(self.is_primal):
            return parallel_map(job, self._runs, self._workers)

    def repeat(self, job: Callable[[int], None], count: int) -> None:
        """Within a job of `map`, run one for each of the repeats."""
        parallel_map(job, range(count), self._repeaters)

    def solve(
        self,
        problems: Problem,
        parts: range,
        scale: Scale = 1.0,
        residual: Array | None = None,
        *,
        is_fold: bool = False,
    ) -> Solutions:
        """Solve the `problems` of the `parts`, which lie end to end and have equally many groups.

        `residual` is that of their start, if it is known.
        """
        n_groups = problems.n_groups // len(parts)
        settings = self._settings
        if scale != 1 or is_fold:
            settings = replace(settings, scale=scale, needs_gap=not is_fold)
        if n_groups > 1 or settings.encloses:  # a ν machine sets its own margin
            settings = replace(settings, most_aim=0.0)
        if len(parts) > 1:
            return self._solve_bundle(problems, parts, settings)
        if (problems.upper - problems.lower).max() < math.inf:
            return self._solve_one(problems, settings, parts[0], residual)
        kernel = self.kernel
        geometry = LinearGeometry(kernel.samples) if kernel.is_linear else KernelGeometry(kernel)
        solve_soft = partial(self._solve_one, part=parts[0])
        return solve_hard_margin(problems, geometry, solve_soft, settings)

    def allows_compiled_loop(self, size: int) -> bool:
        """Tell whether compiled code may run the plan of a problem, and measure its solution."""
        return (
            isinstance(self._plan(size)[0], SMO)
            and self._settings.max_steps == math.inf
            and self.kernel.is_convex_with_bias
        )

    def _solve_one(
        self, problem: Problem, settings: Settings, part: int, residual: Array | None = None
    ) -> Solutions:
        task = Task(self.kernel, problem, settings, self.workspace, part, residual, self._linear)
        return run_plan(task, self._plan(len(problem.rows)), self._budget)

    def _solve_bundle(self, problems: Problem, parts: range, settings: Settings) -> Solutions:
        """Solve tiny problems in one compiled call, and then any that it left, one by one."""
        n_groups = problems.n_groups // len(parts)
        edges = problems.groups[::n_groups]
        block = self.workspace.block(n_groups)
        beta = problems.start.copy()
        residual = problems.target.copy()
        bias = np.empty((len(parts), n_groups))
        steps = np.zeros(len(parts), np.int64)
        certificates = []
        left = list(range(len(parts)))
        if block.is_lazy and self.allows_compiled_loop(int(edges[1])):
            done, left = tiny.solve(block, problems, settings, beta, residual, bias, steps)
            certificates.append(done)
            self._budget.report(parts, "violation", done.violation, self.tol)
        for k in left:
            found = self._solve_one(problems.part(k * n_groups, n_groups), settings, parts[k])
            beta[edges[k] : edges[k + 1]] = found.beta
            residual[edges[k] : edges[k + 1]] = found.residual
            bias[k] = found.bias[0]
            steps[k] = found.steps[0]
            certificates.append(found.certificate)
        return Solutions(beta, residual, bias, steps, combine(certificates))
