"""Drive any of the solvers until its solution is certified, or can get no better."""

import math
from typing import Protocol

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.watch import Watch
from dualfit.svm.block import BlockSolver
from dualfit.svm.gap import Optimality
from dualfit.svm.linear.solver import LinearSolver
from dualfit.svm.problem import Settings, Solutions, Stop
from dualfit.svm.tolerance import certificate, judge

PATIENCE = 3  # passes without progress
OBSERVED_REDUCTION = 0.3  # of the violation, between two looks by an observer


class Solver(Protocol):
    beta: Array
    residual: Array
    steps: int

    def solve(self, tol: float, most_steps: float, watch: Watch) -> Stop: ...

    def assess(self) -> tuple[Optimality, float, bool]:
        """The state of the solution, its rounding floor, and whether the problem is convex."""


def converge(solver: Solver, settings: Settings, watch: Watch, part: int) -> tuple[Solutions, Stop]:
    """Tighten the solver's goal until the violation and the relative gap are both within `tol`."""
    tol, best_dual, least_violation, idle = settings.tol, -math.inf, math.inf, 0
    is_stepwise = settings.observe is not None and not isinstance(solver, LinearSolver)
    goal = 1.0 if is_stepwise else tol * settings.first_scale
    while True:
        stop = solver.solve(goal, settings.max_steps, watch)
        if (
            stop is Stop.REACHED
            and isinstance(solver, BlockSolver)
            and (goal <= tol or not is_stepwise)
        ):
            solver.polish(settings.max_steps)
        state, floor, convex = solver.assess()
        verdict = judge(state, floor, settings, convex)
        watch.report([part], "violation", verdict.violation, tol)
        if settings.observe and is_stepwise:
            settings.observe(state.dual + state.gap, state.dual)
            if goal > tol and stop is Stop.REACHED:
                goal = max(goal * OBSERVED_REDUCTION, tol)
                continue
        if max(verdict.violation, verdict.relative_gap, verdict.floor) <= tol:
            stop = Stop.REACHED if verdict.has_margin else Stop.NO_MARGIN
            break
        idle = 0 if state.dual > best_dual or state.violation < least_violation else idle + 1
        best_dual = max(state.dual, best_dual)
        least_violation = min(state.violation, least_violation)
        if stop is Stop.REACHED and (state.violation <= floor or idle == PATIENCE):
            stop = Stop.PRECISION
        if stop is not Stop.REACHED:
            break
        goal = max(min(goal, state.violation * verdict.tighter(tol)), floor)
    proof = certificate(state, verdict, convex, stop, solver.steps)
    w = solver.w[None] if isinstance(solver, LinearSolver) else None
    steps = np.array([solver.steps])
    return Solutions(solver.beta, solver.residual, state.bias[None], steps, proof, w), stop
