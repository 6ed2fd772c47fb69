"""The linear SVM in its primal variables, by an augmented Lagrangian method.

Each *stage* minimises the smoothed primal by Newton's method, anchors β at the result, and
sharpens the hinge. The stages end at the exact solution, with w, b and β at once, after a number of
steps that hardly depends on C or on the features' units. A squared loss is smooth as it stands,
and takes stages only if Newton's method stalls on it.
"""

import math

import numpy as np

from dualfit.design.samples import Samples
from dualfit.runtime.arrays import EPS, Array, inner
from dualfit.runtime.jit import jit
from dualfit.runtime.watch import Watch
from dualfit.svm.gap import Optimality, optimality
from dualfit.svm.linear import costs, pairs
from dualfit.svm.linear.descent import Descent
from dualfit.svm.linear.smoothed import Smoothed
from dualfit.svm.linear.stage import Allowance, Plane, Stage
from dualfit.svm.problem import Problem, Settings, Stop
from dualfit.svm.reductions import warm_started

SHARPENING = 3  # of the hinge, from one stage to the next
FIRST_PULL = 100  # the most that a typical row may outweigh ‖w‖² in the first stage
STAGE_ACCURACY = 0.01  # an early stage ends when its decrement is this share of the anchor's move
WARM_SHARPNESS = 0.3
MOST_STAGES = 60
PLAIN_STEPS, PLAIN_SHARPNESS = 20, 10  # of a squared loss: more steps call for stages, up to here
PATIENCE = 4
EXACT_SIZE, EXACT_TOL = 512, 1e-11  # a small problem is solved to the end
FEWEST_EPOCHS = 60  # coordinate descent is not tried if Newton's method costs less
FIRST_NU_MARGIN = 1e-2  # a guess, as a share of the most that it could be


def first_sharpness(margin: float, column_squares: Array, rows: int, span: float) -> float:
    """1/σ, per unit of a variable's `span`. At first the hinge is rounded over a `margin`."""
    squares = column_squares[column_squares > 0]
    if not (len(squares) and margin):
        return 1.0
    return float(min(1 / margin, FIRST_PULL / (np.median(squares) * len(squares) / rows * span)))


@jit
def _row_terms(problem: Problem, beta: Array, errors: Array, D: Array) -> tuple[float, ...]:
    linear = slack = rise = fall = 0.0
    for i in range(len(beta)):
        low, high, error = problem.lower[i], problem.upper[i], errors[i]
        softness, best = 0.0, high if error > 0 else low
        if len(D):
            softness, best = D[i], error / D[i]
            best = low if best < low else high if best > high else best
        linear += (problem.target[i] - softness * beta[i] / 2) * beta[i]
        slack += (best - beta[i]) * (error - softness * (best + beta[i]) / 2)
        pull = error - softness * beta[i]
        rise = pull if pull > rise and beta[i] < high else rise
        fall = pull if pull < fall and beta[i] > low else fall
    return linear, slack, rise, fall


def row_terms(problem: Problem, beta: Array, errors: Array, D: Array | None) -> tuple[float, ...]:
    """The dual objective without its −½‖Aᵀβ‖², and the rows' part of the gap.

    Then the largest pull on a β that may rise, and the least on one that may fall.
    """
    return _row_terms(problem, beta, errors, np.empty(0) if D is None else D)


class LinearSolver:
    """`softness` is a squared loss's D for each variable. A problem without groups has no bias."""

    def __init__(
        self,
        samples: Samples,
        problem: Problem,
        settings: Settings,
        part: int,
        softness: Array | None = None,
    ) -> None:
        self._samples, self._problem, self._settings = samples, problem, settings
        self._softness, self._part = softness, part
        self._plane, d = Plane(samples, problem, settings.threads), samples.n_features
        self._point = np.zeros(d + len(self._plane.groups))
        self.w, self.bias = self._point[:d], self._point[d:]
        self.beta, self.steps = problem.start.copy(), 0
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
        spans = problem.upper - problem.lower if self._softness is None else 0.5 / self._softness
        return first_sharpness(size, squares, len(self._samples.squared_norms), float(spans.mean()))

    def _dual_is_worth_trying(self) -> bool:
        samples, n, is_smooth = self._samples, len(self.beta), self._softness is not None
        if samples.small is not None:
            return samples.rows.is_sparse and samples.n_features > n // 2 and not is_smooth
        steps = costs.NEWTON_STEPS[is_smooth] * costs.factored_step(samples, n)
        is_cheap = steps >= FEWEST_EPOCHS * n * costs.visit(samples)
        return is_cheap or pairs.suits(samples, self._problem, self._softness)

    def solve(self, tol: float, most_steps: float, watch: Watch) -> Stop:
        if self._zero_is_optimal():
            return Stop.REACHED
        tol = min(tol, EXACT_TOL * self._scale()) if len(self.beta) <= EXACT_SIZE else tol
        stop = self._in_the_dual(tol, most_steps, watch) if self._tries_dual else None
        self._tries_dual = stop is not None
        stop = stop or self._stages(tol, most_steps, watch)
        if stop is Stop.PRECISION and self._best is not None:
            _, self._point[:], self.beta = self._best
            self._conclude(from_beta=False)
        return stop

    def _noted_state(self) -> Optimality:
        """Also keep the best that has closed the gap, since rounding can spoil later stages."""
        state = self._plain_state()
        if state.relative_gap <= (self._best[0] if self._best else self._settings.tol):
            self._best = state.relative_gap, self._point.copy(), self.beta.copy()
        return state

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
        pull = self.residual if self._softness is None else self.residual - self._softness * beta
        free = (problem.lower < beta) & (beta < problem.upper)
        for g, group in enumerate(self._plane.groups):
            self.bias[g] = np.median(pull[group][free[group]]) if free[group].any() else 0.0
        state = self._plain_state()
        if state.gap < row_terms(problem, 0 * beta, problem.target, self._softness)[1]:
            self._sharpen_for(state.violation + self._settings.tol * self._scale())
        else:  # worse than no guess: large units magnify any change in β
            self._point[:], self.beta[:] = 0, 0

    def _scale(self) -> float:
        return float(abs(self._problem.target).max()) or 1.0

    def _conclude(self, *, from_beta: bool) -> None:
        """Make β feasible, and recompute what the certificate needs."""
        self.beta = warm_started(self._problem, self.beta).start
        implied = self._plane.pull(self.beta)[: len(self.w)]
        if from_beta:
            self.w[:] = implied
        self._mismatch = self.w - implied
        self.residual = self._problem.target - self._plane.values(self.w)
        if self._settings.observe:
            state = self.assess()[0]
            self._settings.observe(state.dual + state.gap, state.dual)

    def _errors(self) -> Array:
        errors = self.residual.copy()
        for group, bias in zip(self._plane.groups, self.bias, strict=True):
            errors[group] -= bias
        return errors

    def _plain_state(self) -> Optimality:
        """At w and b just as they are."""
        terms = row_terms(self._problem, self.beta, self._errors(), self._softness)
        (linear, slack, rise, fall), implied = terms, self.w - self._mismatch
        gap = max(slack, 0.0) + inner(self._mismatch, self._mismatch) / 2
        return Optimality(rise - fall, gap, linear - inner(implied, implied) / 2, self.bias)

    def assess(self) -> tuple[Optimality, float, bool]:
        floor = EPS * (np.sqrt(self._samples.column_squares / len(self.beta)) @ abs(self.w))
        if callable(self._settings.scale):  # the margin too is lost in rounding at some point
            squares = self._samples.column_squares
            least = squares[squares > 0].min() if squares.any() else 0.0
            floor = max(floor, EPS * least / len(self.beta) * abs(self.beta).sum())
        if self._softness is not None or not len(self.bias):
            return self._plain_state(), float(floor), True
        state = optimality(self._problem, self.beta, self.residual, primal=(self.w, self._mismatch))
        return state, float(floor), True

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

    def _stages(self, tol: float, most_steps: float, watch: Watch) -> Stop:
        least, idle, accuracy = math.inf, 0, STAGE_ACCURACY
        errors = self._problem.target - self._plane.values(self._point)
        for number in range(MOST_STAGES):
            (loss, ease), anchor = self._rounded(), self.beta.copy()
            is_smooth = ease is None
            most = (
                min(most_steps, self.steps + PLAIN_STEPS)
                if is_smooth and not number
                else most_steps
            )
            allowance = Allowance(self.steps, most, watch)
            stage = Stage(self._point, 0.0 if is_smooth else accuracy, allowance)
            stop, self.steps = stage.run(self._plane, loss, errors, self.beta), allowance.taken
            if stop is Stop.STEPS and self.steps < most_steps:  # as stiff as a hard margin
                self.beta[:], self._sharpness = 0, self._first_sharpness()
                continue
            # A β that the stage has moved by δ is off its optimality condition by σδ.
            anchor -= self.beta
            violation = 0.0 if ease is None else 2 * float((abs(anchor) / (ease + 1e-300)).max())
            del anchor, ease, loss
            if stop or violation <= 2 * tol or self._settings.observe:
                self._conclude(from_beta=False)
                state = self._noted_state()
                violation, worst = state.violation, self._excess(state, tol)
                if stop or worst <= 1:
                    return stop or Stop.REACHED
                is_early = violation > 2 * tol and self._settings.observe and not is_smooth
                is_better = worst < 0.9 * least or is_early
                least, idle = (worst, 0) if is_better else (least, idle + 1)
                if idle == PATIENCE:
                    return Stop.PRECISION
                errors = self._errors()
            watch.report([self._part], "violation", violation, tol)
            if violation <= SHARPENING**2 * tol:
                accuracy = 0.0
            self._sharpness *= SHARPENING
        self._conclude(from_beta=False)
        self._noted_state()
        return Stop.PRECISION

    def _in_the_dual(self, tol: float, most_steps: float, watch: Watch) -> Stop | None:
        """None if Newton's method should take over."""
        samples, problem, D = self._samples, self._problem._replace(start=self.beta), self._softness
        method: Descent | pairs.Pairs = (
            pairs.Pairs(samples, problem, self.bias, D, self._settings, watch)
            if pairs.suits(samples, problem, D)
            else Descent(self._plane, self.bias, self.beta, D)
        )
        first_step, race, goal = self.steps, costs.Race(), tol
        while goal >= min(tol, EXACT_TOL * self._scale()):
            method.measure()
            violation, self.steps = method.violation, first_step + method.epochs
            watch.report([self._part], "violation", violation, tol)
            stop, rival = (
                Allowance(self.steps, most_steps, watch).end(),
                costs.newton(samples, method.active, D is not None),
            )
            is_lost = violation > goal and (
                method.is_stuck or race.is_lost(method.spent, violation, goal, rival)
            )
            if stop or is_lost or violation <= goal:
                self.beta = method.beta.copy()
                self._conclude(from_beta=True)
                state = self._noted_state()
                if (excess := self._excess(state, tol)) <= 1 or stop:
                    return Stop.REACHED if excess <= 1 else stop
                if is_lost:
                    break
                goal = violation / min(2 * excess, 100)
            method.improve(goal)
        self._sharpen_for(state.violation + tol)
        return None

    def _excess(self, state: Optimality, tol: float) -> float:
        """At most 1, if both the violation and the gap are small enough."""
        return max(state.violation / tol, state.relative_gap / self._settings.tol)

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
