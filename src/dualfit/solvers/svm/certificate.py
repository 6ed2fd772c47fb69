"""The one judge of every support vector machine, and what it asks of a solver that falls short.

`judge` alone decides whether a model is within the tolerance. It is shown the model as the user
will hold it, measured against the problem as the user posed it.

At a large C, a support vector just short of its margin costs far more than one just beyond it. So
a solver may be told to *aim* at a slightly wider margin, or a slightly narrower tube. Its bounds
stay as they are, so its multipliers still bound the optimum of the problem that was posed.
"""

import math
from typing import NamedTuple

import numpy as np

from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.certificate import NOT_CONVEX, PERFECT_SHARE, STEPS, TIME, Certificate
from dualfit.runtime.jit import strict_jit
from dualfit.runtime.status import Status
from dualfit.solvers.svm.gap import Optimality
from dualfit.solvers.svm.problem import Settings

LEAST_MARGIN = 1e-9  # of the terms of Kβ. A smaller margin is not pursued.
PERFECT_ERRORS = 8  # the gap that a perfect fit may have, in units of its rounding
TINY = 1e-300
# An aim adds twice itself to the violation, and needs the solver's own to be below twice itself.
AIM_SHARE = 0.22  # of tol
AIMED_VIOLATION = 1.6  # times the aim
AIM_ERRORS = 16  # the least aim that rounding cannot undo
AIM_GROWTH = 4  # of an aim that proved too short
# The gap is only roughly in step with the violation, so each new goal is within these factors.
LEAST_TIGHTENING = 0.8
MOST_TIGHTENING = 0.1
WORTH_AIMING = 2  # times tol: a smaller gap is closed as soon by a smaller violation
REPRODUCIBLE = 1e-7  # of the objective: the most that another evaluation should change it by
PRECISION = "The precision of float64 was the limit; scale X, regularise more or raise tol."
NOTES = {
    Status.CONVERGED: "",
    Status.NO_MARGIN: "At this nu the margin is zero, so the model is arbitrary; raise nu.",
    Status.STALLED: PRECISION,
    Status.STEP_LIMIT: STEPS,
    Status.TIME_LIMIT: TIME,
}
UNMEASURED = "There was no time to compute the objectives."


class Verdict(NamedTuple):
    """The violation and the rounding are relative to the problem's scale."""

    violation: float
    relative_gap: float  # with what rounding could add
    rounding: float
    floor: float  # as in `Certificate`
    has_margin: bool
    is_within: bool

    @property
    def error(self) -> float:
        """Return the larger of the two measures that the tolerance bounds."""
        return max(self.violation, self.relative_gap)

    def tightening(self, tol: float) -> float:
        """Return a factor for the violation that should bring the gap within `tol` too."""
        if self.error <= tol:
            return 1.0
        return min(max(LEAST_TIGHTENING * tol / self.error, MOST_TIGHTENING), LEAST_TIGHTENING)


def judge(state: Optimality, settings: Settings) -> Verdict:
    """Decide whether a model is within the tolerance."""
    numbers = np.array(_numbers(state, settings), np.float64)
    needs_gap = state.is_convex and settings.needs_gap
    return Verdict(*_verdict(numbers, float(settings.tol), needs_gap, callable(settings.scale)))


def judge_each(states: Optimality, settings: Settings) -> Verdict:
    """Give the same verdict on several convex models at once. Its fields are then arrays."""
    numbers = np.column_stack(np.broadcast_arrays(*_numbers(states, settings)))
    table = np.empty((len(Verdict._fields), len(numbers)))
    _verdicts(numbers, float(settings.tol), settings.needs_gap, callable(settings.scale), table)
    return Verdict(*table[:-2], *(table[-2:] > 0))


def _numbers(state: Optimality, settings: Settings) -> tuple[float | Array, ...]:
    scale = settings.scale(state.bias) if callable(settings.scale) else settings.scale
    gap = state.gap, state.gap_error, state.zero_loss
    return state.primal, state.dual, *gap, state.violation, state.rounding, scale


@strict_jit
def _verdict(
    numbers: Array, tol: float, needs_gap: bool, finds_margin: bool
) -> tuple[float, float, float, float, bool, bool]:
    """Return the fields of `Verdict`. A ν machine `finds_margin`, which is then its scale."""
    primal, dual, gap, gap_error, zero_loss, violation, rounding, scale = numbers
    size = max(abs(primal), abs(dual))
    floor = min(PERFECT_ERRORS * gap_error / tol, PERFECT_SHARE * zero_loss)
    floor = floor if floor > size else 0.0
    gap = (gap + gap_error) / (max(size, floor) + TINY) if size < math.inf else math.inf
    gap = gap if needs_gap else 0.0
    least = LEAST_MARGIN * rounding / EPS + TINY
    is_within = violation <= tol * scale and rounding <= tol * scale and gap <= tol
    if finds_margin and scale < least and not (is_within and scale > 0):
        return violation / least, 0.0, 0.0, floor, False, violation <= tol * least
    return violation / scale, gap, rounding / scale, floor, True, is_within


@strict_jit
def _verdicts(
    numbers: Array, tol: float, needs_gap: bool, finds_margin: bool, table: Array
) -> None:
    for k in range(len(numbers)):
        verdict = _verdict(numbers[k], tol, needs_gap, finds_margin)
        table[0, k], table[1, k], table[2, k], table[3, k], table[4, k], table[5, k] = verdict


def certify(
    state: Optimality, verdict: Verdict, stop: Status, steps: int, method: str
) -> Certificate:
    """Put the verdict into words. `stop` only explains a model that falls short."""
    if verdict.is_within:
        stop = Status.CONVERGED if verdict.has_margin else Status.NO_MARGIN
    elif stop is Status.CONVERGED:
        stop = Status.STALLED
    notes = [NOTES[stop]]
    if not state.is_convex:
        notes.append(NOT_CONVEX)
    if math.isnan(state.primal):
        notes.append(UNMEASURED)
    return Certificate(
        primal=float(state.primal),
        dual=float(state.dual) if state.is_convex else math.nan,
        gap=float(state.gap) if state.is_convex else math.nan,
        violation=float(verdict.violation),
        status=stop,
        iterations=steps,
        note=" ".join(filter(None, notes)),
        floor=float(verdict.floor),
        method=method,
    )


def certify_together(
    states: Optimality, verdicts: Verdict, steps: Array, chosen: Array, method: str
) -> Certificate:
    """Add up the certificates of the `chosen` among several models that were judged at once."""
    sums = np.array([states.primal, states.dual, states.gap, verdicts.floor]) @ chosen
    primal, dual, gap, floor = sums.tolist()
    violation = float(np.max(verdicts.violation, initial=0, where=chosen))
    status = Status.CONVERGED if np.all(verdicts.is_within, where=chosen) else Status.STALLED
    return Certificate(primal, dual, gap, violation, status, int(steps @ chosen), "", floor, method)


def unmeasured(bias: Array) -> Optimality:
    """Describe a model whose residual there was no time to compute."""
    return Optimality(math.nan, math.nan, math.nan, math.nan, bias)


def idle_certificate(objective: float, settings: Settings) -> Certificate:
    """Certify models with w = 0 and β = 0 that no solver has touched, given their `objective`.

    One that lacks a class has no loss, and is optimal.
    """
    state = Optimality(objective, 0.0, objective, 2.0 if objective else 0.0, np.zeros(1))
    state = unmeasured(state.bias) if math.isnan(objective) else state
    return certify(state, judge(state, settings), Status.TIME_LIMIT, 0, "")


def is_reproducible(state: Optimality, settings: Settings) -> bool:
    """Tell whether rounding hardly changes the objective, or else no aim would help."""
    is_sharp = state.gap_error <= min(REPRODUCIBLE, settings.tol / 2) * state.primal
    return is_sharp | (not (settings.most_aim and settings.needs_gap))


def next_aim(aim: float, state: Optimality, settings: Settings, is_stuck: bool = False) -> float:
    """Return by how much a solver should aim beyond the margin, where it has aimed by `aim`."""
    if not (settings.most_aim and settings.needs_gap and state.is_convex and state.free_size):
        return aim
    tol = settings.tol
    worth_aiming = 1 if is_stuck else WORTH_AIMING
    wanted = 0.0
    if state.gap > worth_aiming * tol * state.primal:
        wanted = max(AIM_GROWTH * aim, state.violation, AIM_ERRORS * state.value_error)
    elif not is_reproducible(state, settings):
        wanted = max(state.violation - 2 * aim, AIM_ERRORS * state.value_error)
    # The aim itself opens a gap of aim · Σ|β| over the free variables.
    most = tol * min(AIM_SHARE * settings.first_scale, state.dual / state.free_size / 2)
    wanted = min(wanted, most, settings.most_aim)
    return wanted if wanted > 2 * aim and state.violation <= tol * settings.first_scale else aim
