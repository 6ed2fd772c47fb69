"""The linear SVM in its primal variables, by an augmented Lagrangian method.

Each *stage* minimises the smoothed primal by Newton's method, anchors β at the result, and
sharpens the hinge. The stages end at the exact solution, with w, b and β at once, after a number of
steps that hardly depends on C or on the features' units. A squared loss is smooth as it stands,
and takes stages only if Newton's method stalls on it.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from dualfit.data.samples import Samples
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.svm import gap
from dualfit.solvers.svm.certificate import judge
from dualfit.solvers.svm.converge import Point, Solver
from dualfit.solvers.svm.gap import Optimality
from dualfit.solvers.svm.linear import costs, pairs
from dualfit.solvers.svm.linear.descent import Descent
from dualfit.solvers.svm.linear.newton import NewtonSystem
from dualfit.solvers.svm.linear.smoothed import Smoothed
from dualfit.solvers.svm.linear.stage import Allowance, Plane, Stage
from dualfit.solvers.svm.problem import Problem, Settings
from dualfit.solvers.svm.reductions import warm_started

SHARPENING = 3  # of the hinge, from one stage to the next
# The same, while the hinge is very round, and short stages leave the violation large.
LEAP, EASY_STEPS, IDLE_VIOLATION = 100, 2, 0.1
FIRST_PULL = 100  # the most that a typical row may outweigh ‖w‖² in the first stage
STAGE_ACCURACY = 0.01  # an early stage ends when its decrement is this share of the anchor's move
WARM_SHARPNESS = 0.3
MOST_STAGES = 60
PLAIN_STEPS, PLAIN_SHARPNESS = 20, 10  # of a squared loss: more steps call for stages, up to here
PATIENCE = 4
EXACT_SIZE, EXACT_TOL = 512, 1e-11  # a small problem is solved to the end
FEWEST_EPOCHS = 60  # coordinate descent is not tried if Newton's method costs less
FIRST_NU_MARGIN = 1e-2  # a guess, as a share of the most that it could be
CANCELLATION = 1e4  # terms of Aᵀβ this many times √objective magnify the errors of β too much
MOST_REFINEMENTS = 3
WILD_ERROR = 1e10  # margins: only a step that huge units have led astray makes such an error
STALE_ERRORS = 1e3  # errors that have shrunk this much are mostly the rounding of larger ones
RESOLVED_BETA = 1e-8  # of a row's slope or its span: a smaller β has too few correct digits


def first_sharpness(margin: float, column_squares: Array, rows: int, span: float) -> float:
    """1/σ, per unit of a variable's `span`. At first the hinge is rounded over a `margin`."""
    squares = column_squares[column_squares > 0]
    if not (len(squares) and margin):
        return 1.0
    return float(min(1 / margin, FIRST_PULL / (np.median(squares) * len(squares) / rows * span)))


def sharpening(roundness: float, violation: float, steps: int) -> float:
    """Return the next stage's sharpness over that of one which took so many Newton `steps`.

    Huge units make the first hinge very round. Its `roundness` and the `violation` are in margins.
    """
    is_idle = roundness > LEAP**2 and violation > IDLE_VIOLATION and steps <= EASY_STEPS
    return LEAP if is_idle else SHARPENING


def softer_slope(largest_beta: float, slope: float, span: float, spreads: Array) -> float | None:
    """Return a slope to start again with, if β is too small for this one to resolve.

    Where a column of huge units parts the classes, Σ|β| = ‖w‖² is below the rounding of slope · e.
    """
    if not largest_beta < RESOLVED_BETA * min(slope, span):
        return None
    softer = FIRST_PULL / (float(spreads.max()) ** 2 or 1.0)
    return softer if softer < RESOLVED_BETA * slope else None


def plane_rounding(
    spreads: Array, w: Array, bias: Array, settings: Settings
) -> tuple[float, float]:
    """Return the rounding of a value of the plane, for the centred rows and for the user's own."""
    size = abs(w)
    rounding = EPS * float(spreads @ size)
    offset = settings.offset + float(abs(bias).sum())
    if settings.origin is not None:
        offset += float(abs(settings.origin) @ size)
    return rounding, rounding + EPS * offset


def needs_refinement(state: Optimality, terms: gap.Terms, tol: float) -> bool:
    """Whether only columns of huge units keep the gap open, by magnifying the errors of β."""
    size = abs(state.primal)
    is_blocked = state.gap > tol * size / 2 and state.gap > 2 * terms.slack
    return bool(is_blocked and state.largest_sum > CANCELLATION * math.sqrt(size))


def excess(state: Optimality, aim: float, tol: float, settings: Settings) -> float:
    """At most 1, if the solver's own violation is within `tol` and the gap is small enough."""
    relative_gap = judge(state, settings).relative_gap
    return max((state.violation - 2 * aim) / tol, relative_gap / settings.tol)


class LinearSolver(Solver):
    """`softness` is a squared loss's D for each variable. A problem without groups has no bias."""

    reports_objectives = True

    def __init__(
        self,
        samples: Samples,
        problem: Problem,
        settings: Settings,
        part: int,
        softness: Array | None = None,
    ) -> None:
        self._samples, self._settings = samples, replace(settings, scale=1.0, needs_gap=True)
        self._posed = self._problem = problem  # the second has the targets that are aimed at
        self.aim, self._is_softened = 0.0, False
        self._margin_floor = 0.0
        if callable(settings.scale) and (squares := samples.column_squares).any():
            # The margin of a ν machine too is lost in rounding at some point.
            least = squares[squares > 0].min() / len(problem.rows)
            self._margin_floor = float(EPS * least * abs(problem.start).sum())
        self._softness, self._part = softness, part
        self._plane, d = Plane(samples, problem, settings.threads), samples.n_features
        self._point = np.zeros(d + len(self._plane.groups))
        self.w, self.bias = self._point[:d], self._point[d:]
        self.beta, self.steps = problem.start.copy(), 0
        self._state: Optimality | None = None  # at the solver's own bias, since it last concluded
        self._implied: Array  # Aᵀβ
        self._best: tuple[float, Array, Array] | None = None
        self._sharpness = self._first_sharpness() if softness is None else math.inf
        self._tries_dual = self._dual_is_worth_trying()
        # The start of a ν problem is merely feasible; any other that is not zero is a guess.
        if self.beta.any() and len(self.bias) < 2 and problem.target.any():
            self._resume()

    def _first_sharpness(self) -> float:
        problem, squares = self._problem, self._samples.column_squares
        if not problem.upper.any():
            return 1.0
        size = (
            float(np.mean(abs(problem.target)))
            or self._samples.squared_norms.mean() * abs(problem.start).sum() * FIRST_NU_MARGIN
        )
        return first_sharpness(size, squares, len(self._samples.squared_norms), self._span)

    @cached_property
    def _span(self) -> float:
        """The mean price of a unit of error."""
        problem = self._problem
        spans = problem.upper - problem.lower if self._softness is None else 0.5 / self._softness
        return float(spans.mean())

    def _soften(self, largest_error: float) -> bool:
        """Start again from a far rounder hinge, if that is called for."""
        is_astray = largest_error > WILD_ERROR * self._scale()
        span, largest = self._span, 0.0 if is_astray else float(abs(self.beta).max())
        slope = span * min(self._sharpness, PLAIN_SHARPNESS)
        softer = softer_slope(largest, slope, span, self._samples.spreads)
        if softer is None or self._is_softened or not self._problem.target.any():
            return False
        self._sharpness, self._is_softened = softer / span, True
        self._point[:], self.beta[:] = 0, self._problem.start
        return True

    def _dual_is_worth_trying(self) -> bool:
        samples, n, is_smooth = self._samples, len(self.beta), self._softness is not None
        if samples.small is not None:
            return samples.rows.is_sparse and samples.n_features > n // 2 and not is_smooth
        steps = costs.NEWTON_STEPS[is_smooth] * costs.factored_step(samples, n)
        is_cheap = steps >= FEWEST_EPOCHS * n * costs.visit(samples)
        return is_cheap or pairs.suits(samples, self._problem, self._softness)

    def aim_at(self, aim: float) -> None:
        posed = self._posed
        self._problem = posed._replace(target=posed.target + aim * gap.sides(posed))
        self._plane.problem = self._problem
        self.aim, self._best = aim, None

    def solve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        if self._zero_is_optimal():
            return Status.CONVERGED
        tol = min(tol, EXACT_TOL * self._scale()) if len(self.beta) <= EXACT_SIZE else tol
        stop = self._in_the_dual(tol, most_steps, budget) if self._tries_dual else None
        self._tries_dual = stop is not None
        stop = stop or self._stages(tol, most_steps, budget)
        if stop is Status.STALLED and self._best is not None:
            _, self._point[:], self.beta = self._best
            self._conclude(from_beta=False)
        return stop

    def _noted_state(self, budget: Budget) -> Optimality:
        """Also keep the best that has closed the gap, since rounding can spoil later stages."""
        state, terms = self._measure(self.bias)
        for _ in range(MOST_REFINEMENTS):
            if not needs_refinement(state, terms, self._settings.tol) or budget.expired():
                break
            before = self.beta, self._implied
            self._refine_multipliers(budget)
            refined, terms = self._measure(self.bias)
            if not refined.gap < state.gap:
                self.beta, self._implied = before
                break
            state = refined
        relative_gap = judge(state, self._settings).relative_gap
        self._state = state
        if relative_gap <= (self._best[0] if self._best else self._settings.tol):
            self._best = relative_gap, self._point.copy(), self.beta.copy()
        return state

    def _refine_multipliers(self, budget: Budget) -> None:
        """Take a Newton step in β alone, which brings Aᵀβ to w in the columns of huge units.

        A step in w would be lost in the rounding of the errors, from which β is computed.
        """
        problem, plane, beta = self._problem, self._plane, self.beta
        room = np.minimum(beta - problem.lower, problem.upper - beta)
        if self._softness is not None:
            room = np.minimum(room, abs(beta).max())
        if not room.any():
            return
        slopes = room / (float(abs(problem.target - self.posed_residual).mean()) or 1.0)
        descent = np.concatenate([self._implied - self.w, plane.sums(beta - problem.start)])
        system = NewtonSystem(self._samples, problem, plane.threads)
        change = slopes * plane.values(system.solve(room > 0, slopes, descent, budget))
        self.beta = warm_started(problem, beta - change).start
        self._implied = plane.pull(self.beta)[: len(self.w)]

    def _zero_is_optimal(self) -> bool:
        """As with one class, or a target that lies within the tube."""
        problem = self._problem
        top = problem.target[problem.upper > 0].max(initial=-np.inf)
        bottom = problem.target[problem.lower < 0].min(initial=np.inf)
        if len(self.bias) != 1 or top > bottom:
            return False
        if problem.start.sum() > EPS * abs(problem.start).sum() * len(self.beta):
            return False
        ends = [end for end in (top, bottom) if math.isfinite(end)]
        self.beta[:], self.bias[0] = 0, np.mean(ends) if ends else 0
        self._conclude(from_beta=True)
        return True

    def _resume(self) -> None:
        """Start from the w and b that β implies, as sharply as their violation allows."""
        self._conclude(from_beta=True)
        problem, beta = self._problem, self.beta
        pull = self.posed_residual
        pull = pull if self._softness is None else pull - self._softness * beta
        free = (problem.lower < beta) & (beta < problem.upper)
        for g, group in enumerate(self._plane.groups):
            self.bias[g] = np.median(pull[group][free[group]]) if free[group].any() else 0.0
        state = self._measure(self.bias)[0]
        if state.gap < state.zero_loss:
            self._sharpen_for(state.violation + self._settings.tol * self._scale())
        else:  # worse than no guess: large units magnify any change in β
            self._point[:], self.beta[:] = 0, 0

    def _scale(self) -> float:
        return float(abs(self._problem.target).max()) or 1.0

    def _conclude(self, *, from_beta: bool) -> None:
        """Make β feasible, and recompute what the certificate needs."""
        self.beta = warm_started(self._problem, self.beta).start
        self._implied, self._state = self._plane.pull(self.beta)[: len(self.w)], None
        if from_beta:
            self.w[:] = self._implied
        self.posed_residual = self._posed.target - self._plane.values(self.w)
        if self._settings.observe:
            state = self.assess(self._settings)
            self._settings.observe(state.primal, state.dual)

    def _errors(self) -> Array:
        """Those of the problem that is aimed at."""
        errors = self.posed_residual + (self._problem.target - self._posed.target)
        for group, bias in zip(self._plane.groups, self.bias, strict=True):
            errors[group] -= bias
        return errors

    def _measure(self, bias: Array) -> tuple[Optimality, gap.Terms]:
        samples, beta = self._samples, self.beta
        rounding, blur = plane_rounding(samples.spreads, self.w, bias, self._settings)
        terms = gap.measure(self._posed, beta, self.posed_residual, bias, blur, self._softness)
        plane = gap.Plane(self.w, self._implied, samples.term_sizes(beta))
        rounding = max(rounding, self._margin_floor)
        return gap.plane_optimality(terms, plane, bias, rounding, blur), terms

    def point(self) -> Point:
        return Point(self.beta.copy(), self.posed_residual, self.w.copy())

    def assess(self, settings: Settings) -> Optimality:
        if self._softness is not None or not len(self.bias):
            return self._state or self._measure(self.bias)[0]
        rounding = plane_rounding(self._samples.spreads, self.w, self.bias, settings)[1]
        residual = self.posed_residual
        bias = gap.chosen_bias(self._posed, self.beta, residual, rounding, self.aim, settings)
        state, terms = self._measure(bias)
        return state._replace(violation=terms.violation)

    def _rounded(self) -> tuple[Smoothed, Array | None]:
        """The next stage's loss, and its 1/σ, unless σ is zero."""
        problem, D = self._problem, self._softness
        if D is None:
            ease = (problem.upper - problem.lower) * self._sharpness
            return Smoothed(self.beta.copy(), ease, problem.lower, problem.upper), ease
        if self._sharpness > PLAIN_SHARPNESS:
            return Smoothed(np.zeros(len(D)), 1 / D, problem.lower, problem.upper), None
        ease, share = self._sharpness / 2 / D, 1 / (1 + self._sharpness / 2)
        return Smoothed(share * self.beta, share * ease, problem.lower, problem.upper), ease

    def _stages(self, tol: float, most_steps: float, budget: Budget) -> Status:
        least, idle, accuracy = math.inf, 0, STAGE_ACCURACY
        errors = self._problem.target - self._plane.values(self._point)
        peak = 0.0  # of the errors, since they were last computed afresh
        for number in range(MOST_STAGES):
            (loss, ease), anchor = self._rounded(), self.beta.copy()
            is_smooth = ease is None
            most = (
                min(most_steps, self.steps + PLAIN_STEPS)
                if is_smooth and not number
                else most_steps
            )
            allowance = Allowance(self.steps, most, budget)
            stage = Stage(self._point, 0.0 if is_smooth else accuracy, allowance)
            stop = stage.run(self._plane, loss, errors, self.beta)
            taken, self.steps = allowance.taken - self.steps, allowance.taken
            if stop is Status.STEP_LIMIT and self.steps < most_steps:  # as stiff as a hard margin
                self.beta[:], self._sharpness = 0, self._first_sharpness()
                continue
            largest = max(float(errors.max()), -float(errors.min()))
            if not stop and self._soften(largest):
                errors, peak = self._problem.target.copy(), 0.0
                continue
            if (peak := max(peak, largest)) > STALE_ERRORS * largest:
                errors, peak = self._problem.target - self._plane.values(self._point), largest
            # A β that the stage has moved by δ is off its optimality condition by σδ.
            anchor -= self.beta
            violation = 0.0 if ease is None else 2 * float((abs(anchor) / (ease + 1e-300)).max())
            del anchor, ease, loss
            if stop or violation <= 2 * tol or self._settings.observe:
                self._conclude(from_beta=False)
                state = self._noted_state(budget)
                violation = state.violation - 2 * self.aim
                worst = excess(state, self.aim, tol, self._settings)
                if stop or worst <= 1:
                    return stop or Status.CONVERGED
                is_early = violation > 2 * tol and self._settings.observe and not is_smooth
                is_better = worst < 0.9 * least or is_early
                least, idle = (worst, 0) if is_better else (least, idle + 1)
                if idle == PATIENCE:
                    return Status.STALLED
                errors = self._errors()
            budget.report([self._part], "violation", violation, tol)
            if violation <= SHARPENING**2 * tol:
                accuracy = 0.0
            scale = self._scale()
            self._sharpness *= sharpening(1 / (self._sharpness * scale), violation / scale, taken)
        self._conclude(from_beta=False)
        self._noted_state(budget)
        return Status.STALLED

    def _in_the_dual(self, tol: float, most_steps: float, budget: Budget) -> Status | None:
        """None if Newton's method should take over."""
        samples, problem, D = self._samples, self._problem._replace(start=self.beta), self._softness
        method: Descent | pairs.Pairs = (
            pairs.Pairs(samples, problem, self.bias, D, self._settings, budget)
            if pairs.suits(samples, problem, D)
            else Descent(self._plane, self.bias, self.beta, D)
        )
        first_step, race, goal = self.steps, costs.Race(), tol
        while goal >= min(tol, EXACT_TOL * self._scale()):
            method.measure()
            violation, self.steps = method.violation, first_step + method.epochs
            budget.report([self._part], "violation", violation, tol)
            stop, rival = (
                Allowance(self.steps, most_steps, budget).end(),
                costs.newton(samples, method.active, D is not None),
            )
            is_lost = violation > goal and (
                method.is_stuck or race.is_lost(method.spent, violation, goal, rival)
            )
            if stop or is_lost or violation <= goal:
                self.beta = method.beta.copy()
                self._conclude(from_beta=True)
                state = self._noted_state(budget)
                if (worst := excess(state, self.aim, tol, self._settings)) <= 1 or stop:
                    return Status.CONVERGED if worst <= 1 else stop
                if is_lost:
                    break
                goal = violation / min(2 * worst, 100)
            method.improve(goal)
        self._sharpen_for(state.violation + tol)
        return None

    def _sharpen_for(self, violation: float) -> None:
        """Round the hinge so that this `violation` moves a β by about its own size."""
        problem, is_held = self._problem, self.beta != 0
        if self._softness is not None:
            return
        share = (
            np.mean(abs(self.beta[is_held]) / (problem.upper - problem.lower)[is_held])
            if is_held.any()
            else 0.0
        )
        self._sharpness = max(self._sharpness, float(WARM_SHARPNESS * share / violation))
