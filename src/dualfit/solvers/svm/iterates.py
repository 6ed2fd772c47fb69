"""Turn a solver of the quadratic programme into a sequence of judged models.

A solver only knows how to bring its violation within a goal. After each such *pass* the judge
measures the model, and the goal is tightened or the aim raised, as the gap requires.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.monitor import Monitor
from dualfit.runtime.status import Status
from dualfit.solvers import loop
from dualfit.solvers.loop import Iterate, Method
from dualfit.solvers.svm.certificate import AIMED_VIOLATION, Verdict, certify, judge, next_aim
from dualfit.solvers.svm.gap import Optimality
from dualfit.solvers.svm.problem import Settings, Solutions

Task = TypeVar("Task")

PATIENCE = 3  # passes without progress
OBSERVED_REDUCTION = 0.3  # of the violation, between two looks by an observer


class Point(NamedTuple):
    """A solver's variables, in arrays that it will not change."""

    beta: Array
    residual: Array  # that of the problem as it was posed, without the aim
    w: Array | None = None  # if it was found in the primal


class Solver(ABC):
    """The state of one algorithm on one problem."""

    steps: int
    aim: float
    #: Whether it shows `Settings.observe` its own objectives. Otherwise its passes are kept short.
    reports_objectives = False

    @abstractmethod
    def solve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        """Bring the violation of the problem that is aimed at within `tol`."""

    def polish(self, most_steps: float) -> None:  # noqa: B027
        """Go on from a solution within `tol` to the exact one, if that costs next to nothing."""

    @abstractmethod
    def aim_at(self, aim: float) -> None:
        """From now on, aim so far beyond each margin."""

    @abstractmethod
    def assess(self, settings: Settings) -> Optimality:
        """Measure the model that would be returned, against the problem as it was posed."""

    @abstractmethod
    def point(self) -> Point:
        """Return that model."""


class Candidate(NamedTuple):
    """A model, with what was measured of it and what the judge made of that."""

    point: Point
    state: Optimality
    verdict: Verdict
    solver: Solver


def certified_iterates(
    solver: Solver, settings: Settings, budget: Budget, part: int
) -> Iterator[Iterate[Candidate]]:
    """Yield the solver's model after each pass. `part` is the problem's place in the progress."""
    tol = settings.tol
    observe = None if solver.reports_objectives else settings.observe
    goal = 1.0 if observe else tol * settings.first_scale
    monitor = Monitor(budget, PATIENCE)
    while True:
        stop = solver.solve(goal, settings.max_steps, budget)
        is_early = observe is not None and goal > tol
        if stop is Status.CONVERGED and not is_early:
            solver.polish(settings.max_steps)
        state = solver.assess(settings)
        verdict = judge(state, settings)
        budget.report([part], "violation", verdict.violation, tol)
        if observe:
            observe(state.primal, state.dual)
        if is_early and stop is Status.CONVERGED:
            goal = max(goal * OBSERVED_REDUCTION, tol)
            continue

        candidate = Candidate(solver.point(), state, verdict, solver)
        if stop.is_limit:
            yield Iterate(candidate, verdict.is_within, verdict.error, stop=stop)
            return
        # With an aim, the violation that was measured is not the solver's own.
        own_violation = goal if solver.aim else state.violation
        is_stalled = (
            monitor.check(-state.dual, state.violation) is Status.STALLED
            or stop is Status.STALLED
            or own_violation <= state.rounding
        )
        aim = next_aim(solver.aim, state, settings, is_stalled)
        if aim > solver.aim:
            yield Iterate(candidate, False, verdict.error)
            solver.aim_at(aim)
            monitor.reset()
            goal = AIMED_VIOLATION * aim
        else:
            stall = Status.STALLED if is_stalled else None
            yield Iterate(candidate, verdict.is_within, verdict.error, stop=stall)
            goal = _tighter_goal(goal, solver.aim, state.violation, verdict.tightening(tol))
        goal = max(goal, state.rounding)


def _tighter_goal(goal: float, aim: float, violation: float, factor: float) -> float:
    if aim:
        return min(goal, AIMED_VIOLATION * aim) * factor
    return min(goal, violation * factor)


def run_plan(task: Task, plan: Iterable[Method[Task, Candidate]], budget: Budget) -> Solutions:
    """Solve one problem by the methods of a `plan`, and certify the best model."""
    return solutions_of(loop.solve(task, plan, budget))


def solutions_of(outcome: loop.Outcome[Candidate]) -> Solutions:
    """Certify the model that a plan ended with."""
    point, state, verdict, solver = outcome.model
    return Solutions(
        beta=point.beta,
        residual=point.residual,
        bias=state.bias[None],
        steps=np.array([solver.steps]),
        certificate=certify(state, verdict, outcome.status, solver.steps, outcome.method),
        w=None if point.w is None else point.w[None],
    )
