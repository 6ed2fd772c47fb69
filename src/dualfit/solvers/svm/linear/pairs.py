"""SMO on the rows' products, which are held where there are about as many features as rows.

A step then reads no row of X. A squared loss adds its D to the products' diagonal.
"""

import dataclasses
import math

import numpy as np

from dualfit.data.samples import Samples
from dualfit.kernels.given import GivenKernel
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.svm.gap import best_bias
from dualfit.solvers.svm.linear import costs
from dualfit.solvers.svm.problem import Problem, Settings
from dualfit.solvers.svm.smo.rounds import BLOCK, RoundSolver

STEPS_PER_TURN = 4  # for each variable
MOST_ROUNDING = 1e-6  # beyond, some columns' units may drown the others in the products


def suits(samples: Samples, problem: Problem, softness: Array | None) -> bool:
    if samples.products is None or samples.small is not None or len(problem.groups) < 2:
        return False
    C = (problem.upper - problem.lower).max() if softness is None else 0.5 / softness.min()
    return bool(EPS * samples.squared_norms.max() * len(problem.rows) * C < MOST_ROUNDING)


class Pairs:
    """Improves its own `beta`, and in place the `bias`."""

    def __init__(
        self,
        samples: Samples,
        problem: Problem,
        bias: Array,
        softness: Array | None,
        settings: Settings,
        budget: Budget,
    ) -> None:
        K = samples.products
        assert K is not None
        if softness is not None:
            K = K.copy()
            K[problem.rows, problem.rows] += softness
        kernel = GivenKernel.precomputed(K, np.arange(len(K)))
        settings = dataclasses.replace(settings, observe=None, cache_bytes=0, needs_gap=False)
        implied = np.bincount(problem.rows, problem.start, len(K))
        residual = problem.target - (K @ implied)[problem.rows] if implied.any() else problem.target
        self._solver, self._bias = RoundSolver(kernel, problem, settings, 0, residual), bias
        self._budget, self._step_cost = budget.silent(), costs.PAIR_STEP * min(len(K), BLOCK)
        self.beta, self.active, self.violation, self.is_stuck = problem.start, 0, math.inf, False

    @property
    def epochs(self) -> int:
        return -(-self._solver.steps // len(self.beta))

    @property
    def spent(self) -> float:
        return self._solver.steps * self._step_cost

    def measure(self) -> None:
        problem, self.beta = self._solver.problem, self._solver.beta
        residual, work = self._solver.posed_residual, np.empty((2, len(self.beta)))
        if not np.isnan(residual[0]):  # or else time has run out
            self.violation = best_bias(problem, self.beta, residual, self._bias, work)
        self.active = int(
            np.count_nonzero((problem.lower < self.beta) & (self.beta < problem.upper))
        )

    def improve(self, tol: float) -> None:
        most = self._solver.steps * 4 // 3 + STEPS_PER_TURN * len(self.beta)
        self.is_stuck = self._solver.solve(tol, most, self._budget) is Status.STALLED
