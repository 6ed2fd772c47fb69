"""Drive any of the solvers until its solution is certified, or can get no better."""

import math
from dataclasses import replace
from typing import Protocol

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.status import Status
from dualfit.solvers.svm.certificate import AIMED_VIOLATION, certify, judge, next_aim
from dualfit.solvers.svm.gap import Optimality
from dualfit.solvers.svm.linear.solver import LinearSolver
from dualfit.solvers.svm.problem import Settings, Solutions
from dualfit.solvers.svm.smo.block import BlockSolver
from dualfit.solvers.svm.smo.rounds import RoundSolver

PATIENCE = 3  # passes without progress
OBSERVED_REDUCTION = 0.3  # of the violation, between two looks by an observer


class Solver(Protocol):
    steps: int
    aim: float

    def solve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        """Bring the violation of the problem that is aimed at within `tol`."""

    def aim_at(self, aim: float) -> None:
        """From now on, aim so far beyond each margin."""

    def assess(self, settings: Settings) -> Optimality:
        """Measure the model that would be returned, against the problem as it was posed."""


def drive(
    solver: Solver, settings: Settings, budget: Budget, part: int
) -> tuple[Array, Certificate, Status]:
    """Tighten the solver's goal until the judge is content. Return the biases and the proof."""
    tol, best_dual, least_violation, idle = settings.tol, -math.inf, math.inf, 0
    is_stepwise = settings.observe is not None and not isinstance(solver, LinearSolver)
    goal = 1.0 if is_stepwise else tol * settings.first_scale
    while True:
        stop = solver.solve(goal, settings.max_steps, budget)
        if (
            stop is Status.CONVERGED
            and isinstance(solver, BlockSolver)
            and (goal <= tol or not is_stepwise)
        ):
            solver.polish(settings.max_steps)
        state = solver.assess(settings)
        verdict = judge(state, settings)
        budget.report([part], "violation", verdict.violation, tol)
        if settings.observe and is_stepwise:
            settings.observe(state.primal, state.dual)
            if goal > tol and stop is Status.CONVERGED:
                goal = max(goal * OBSERVED_REDUCTION, tol)
                continue
        if stop in (Status.STEP_LIMIT, Status.TIME_LIMIT):
            break
        idle = 0 if state.dual > best_dual or state.violation < least_violation else idle + 1
        best_dual = max(state.dual, best_dual)
        least_violation = min(state.violation, least_violation)
        # With an aim, the violation that was measured is not the solver's own.
        reached = goal if solver.aim else state.violation
        is_stuck = stop is Status.STALLED or reached <= state.rounding or idle == PATIENCE
        if (aim := next_aim(solver.aim, state, settings, is_stuck)) > solver.aim:
            solver.aim_at(aim)
            best_dual, least_violation, idle = -math.inf, math.inf, 0
            goal = max(AIMED_VIOLATION * aim, state.rounding)
        elif verdict.is_within or is_stuck:
            stop = Status.CONVERGED if verdict.is_within else Status.STALLED
            break
        elif solver.aim:
            goal = min(goal, AIMED_VIOLATION * solver.aim) * verdict.tighter(tol)
        else:
            goal = min(goal, state.violation * verdict.tighter(tol))
        goal = max(goal, state.rounding)
    proof = certify(state, verdict, stop, solver.steps)
    return state.bias, proof, Status.CONVERGED if proof.converged else stop


def converge(
    solver: BlockSolver | RoundSolver | LinearSolver, settings: Settings, budget: Budget, part: int
) -> tuple[Solutions, Status]:
    """Drive a solver whose multipliers are in memory, and gather its solution."""
    w = None
    if isinstance(solver, LinearSolver):  # only the gap shows whether its w is the right one
        settings, w = replace(settings, needs_gap=True), solver.w[None]
    bias, proof, stop = drive(solver, settings, budget, part)
    steps = np.array([solver.steps])
    return Solutions(solver.beta, solver.posed_residual, bias[None], steps, proof, w), stop
