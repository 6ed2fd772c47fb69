"""One linear machine, with its loss plain or squared, and with or without a bias."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dualfit.data.samples import Samples
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.solvers.loop import Iterate, Method
from dualfit.solvers.svm.converge import Candidate, Solver, certified_iterates, run_plan
from dualfit.solvers.svm.hard_margin import LinearGeometry, solve_hard_margin
from dualfit.solvers.svm.linear.solver import LinearSolver
from dualfit.solvers.svm.problem import Problem, Settings, Solutions
from dualfit.solvers.svm.reductions import warm_started


class Loss(NamedTuple):
    is_squared: bool = False
    has_bias: bool = True

    def applied(self, problem: Problem) -> tuple[Problem, Array | None]:
        """Squaring the plain loss trades each bound C for a term ½Dβ², with D = 1 / 2C."""
        problem = problem if self.has_bias else problem._replace(groups=problem.groups[:1])
        if not self.is_squared:
            return problem, None
        lower, upper = (
            np.where(problem.lower < 0, -np.inf, 0),
            np.where(problem.upper > 0, np.inf, 0),
        )
        return problem._replace(lower=lower, upper=upper), 0.5 / np.maximum(
            problem.upper, -problem.lower
        )


@dataclass
class Driven(Method[Solver, Candidate]):
    """Runs a linear solver that has been set up."""

    settings: Settings
    part: int
    name = "semismooth_newton"

    def iterates(
        self, solver: Solver, budget: Budget, guess: Candidate | None
    ) -> Iterator[Iterate[Candidate]]:
        return certified_iterates(solver, replace(self.settings, needs_gap=True), budget, self.part)


def fit_linear(
    samples: Samples,
    problem: Problem,
    loss: Loss,
    guess: Array | None,
    settings: Settings,
    budget: Budget,
    part: int,
) -> Solutions:
    """`problem` states the plain loss."""

    def solve(posed: Problem, settings: Settings, softness: Array | None = None) -> Solutions:
        solver = LinearSolver(samples, posed, settings, part, softness)
        return run_plan(solver, [Driven(settings, part)], budget)

    if (problem.upper - problem.lower).max() == math.inf:
        return solve_hard_margin(problem, LinearGeometry(samples), solve, settings)
    problem, softness = loss.applied(problem)
    return solve(problem if guess is None else warm_started(problem, guess), settings, softness)
