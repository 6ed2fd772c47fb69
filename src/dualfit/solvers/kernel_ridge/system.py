"""The linear system (A + λI) u = B of `operator.py` as its methods see it, and their solutions.

Solution j is for `lam[j]`, and for target j modulo their number.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualfit.runtime.arrays import Array, column_dots
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.kernel_ridge.certificate import Verdict, judge_expansion
from dualfit.solvers.kernel_ridge.operator import Operator
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.loop import Iterate, Method


class Solution(NamedTuple):
    """A column of `coef`, which is a, for each pair of a target and a penalty."""

    coef: Array
    intercept: Array
    verdict: Verdict
    error: Array  # of the linear system
    steps: int
    status: Status  # why the solver stopped
    method: str = ""
    is_iterated: bool = False  # whether conjugate gradients found it

    @property
    def converged(self) -> bool:
        return bool(self.verdict.converged.all())


class KernelSystem(NamedTuple):
    """The system, with what is known of its definiteness."""

    A: Operator
    lam: Array
    limits: Limits
    preconditioner_bytes: float
    is_convex: bool  # the objective, with its intercept if it has one
    is_definite: bool  # K + λI, for every λ

    @property
    def B(self) -> Array:
        targets = self.A.targets
        return targets.B[:, targets.cycle(len(self.lam))]

    @property
    def n_penalties(self) -> int:
        return len(set(self.lam.tolist()))

    def judged(self, U: Array, steps: int, status: Status = Status.STALLED) -> Solution:
        """Turn u into a model, and judge that. The `status` is why its method stopped."""
        A = self.A
        a = A.root * A.centred(U)
        values = A.kernel_times(A.rows, a)
        if status.is_limit and a.any():
            # An early iterate can be worse than no model at all. Its best multiple cannot.
            fitted = A.centred(A.root * values)
            curvature = column_dots(fitted, fitted) + self.lam * column_dots(a, values)
            multiple = column_dots(self.B, fitted) / np.where(curvature > 0, curvature, np.inf)
            a = multiple * a
            values = multiple * values
        which = A.targets.cycle(len(self.lam))
        mean = (A.root * A.mean_direction * values).sum(axis=0) / np.linalg.norm(A.root)
        intercept = A.targets.origin[which] + (A.targets.drift[which] - mean)
        tol = self.limits.tol
        verdict, error = judge_expansion(A, self.lam, a, values, intercept, tol, self.is_convex)
        return Solution(a, intercept, verdict, error, steps, status)


class Constant(Method[KernelSystem, Solution]):
    """The model f = 0, which is all that is left when there is no time for any other."""

    name = "constant"

    def iterates(
        self, problem: KernelSystem, budget: Budget, guess: Solution | None
    ) -> Iterator[Iterate[Solution]]:
        solution = problem.judged(np.zeros(problem.B.shape), 0)
        yield Iterate(solution, solution.converged, np.inf, stop=Status.TIME_LIMIT)
