"""The kernel machines' SMO on the rows' products AAᵀ, so that a step reads no row of X.

A squared loss adds its D to the products' diagonal. Without this method, a fit on 1,000 × 3,000
dense values takes one and a half times as long.
"""

import math
from dataclasses import replace

import numpy as np

from dualfit.kernels.given import GivenKernel
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.svm.gap import best_bias
from dualfit.solvers.svm.linear import costs
from dualfit.solvers.svm.linear.task import LinearTask
from dualfit.solvers.svm.smo.decomposition import DecompositionSolver
from dualfit.solvers.svm.smo.rounds import BLOCK

# A turn ends with a product by all of AAᵀ, so it takes so many steps for each variable, and this
# share of all the steps before it.
TURN_STEPS = 4
TURN_GROWTH = 1 / 3


class PairSteps:
    """The `DualSteps` of SMO. The task must have its `row_products`, and a bias."""

    def __init__(self, task: LinearTask, bias: Array, budget: Budget) -> None:
        _, variables, _ = task.in_memory()
        problem = variables.aimed._replace(start=variables.beta)
        K = task.row_products
        assert K is not None
        if variables.softness is not None:
            K = K.copy()
            K[problem.rows, problem.rows] += variables.softness
        kernel = GivenKernel.precomputed(K, np.arange(len(K)))
        settings = replace(task.settings, observe=None, cache_bytes=0, needs_gap=False, scale=1.0)
        residual = problem.target
        if problem.start.any():
            residual = (
                residual - (K @ np.bincount(problem.rows, problem.start, len(K)))[problem.rows]
            )
        self._solver = DecompositionSolver(kernel, problem, settings, 0, residual)
        self._problem = problem
        self._bias = bias
        self._budget = budget.silent()
        self._step_work = costs.PAIR_STEP * min(len(K), BLOCK)
        self.beta = problem.start
        self.n_active = 0
        self.violation = math.inf
        self.is_stalled = False

    @property
    def epochs(self) -> int:
        return math.ceil(self._solver.steps / len(self.beta))

    @property
    def work(self) -> float:
        return self._solver.steps * self._step_work

    def recall(self) -> None:
        """Do nothing, since each turn ends with all the residuals."""

    def measure(self) -> None:
        problem = self._problem
        self.beta, residual, _ = self._solver.point()
        if not np.isnan(residual[0]):  # or else time has run out
            scratch = np.empty((2, len(self.beta)))
            self.violation = best_bias(problem, self.beta, residual, self._bias, scratch)
        is_free = (problem.lower < self.beta) & (self.beta < problem.upper)
        self.n_active = int(np.count_nonzero(is_free))

    def improve(self, tol: float, most_epochs: float) -> None:
        most_steps = int(self._solver.steps * (1 + TURN_GROWTH)) + TURN_STEPS * len(self.beta)
        status = self._solver.solve(
            tol, min(most_steps, most_epochs * len(self.beta)), self._budget
        )
        self.is_stalled = status is Status.STALLED
