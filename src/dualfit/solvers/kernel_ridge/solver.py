"""Solve kernel ridge, by running its plan."""

from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import Certificate
from dualfit.solvers import loop
from dualfit.solvers.kernel_ridge import plan
from dualfit.solvers.kernel_ridge.kernel_expansion import solve_system
from dualfit.solvers.kernel_ridge.operator import Operator
from dualfit.solvers.kernel_ridge.problem import Fitted, Problem
from dualfit.solvers.kernel_ridge.system import Solution
from dualfit.solvers.least_squares import Limits


def fit(problem: Problem) -> tuple[Fitted, Certificate]:
    """Return the model, on the kernel or on its features, with its certificate."""
    fitted, status, _ = loop.solve(problem, plan.plan(problem), problem.limits.budget)
    return fitted, fitted.certificate(status)


def solve(A: Operator, lam: Array, limits: Limits, most_bytes: float) -> Solution:
    """Solve on a kernel matrix that is at hand, as the folds of a search do."""
    return solve_system(A, lam, limits, most_bytes, plan.system_plan)
