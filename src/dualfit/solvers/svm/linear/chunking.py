"""Vapnik's chunking, for the machines of many classes at once.

A machine that tells one class from the rest has few support vectors. So it is fitted on a *working
set* of rows, and then shown the others. Those nearest its margin join the set, and it is fitted
again. A row beyond its margin adds nothing to either objective, so once all the others are, the
optimum of the set is that of the whole problem.

The machines advance in step, so that one matrix product shows all the rows to all of them. With a
start from `simultaneous.py`, the first working set is usually the last.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.data.state import BlockState
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.runtime.threads import parallel_map, split
from dualfit.solvers.loop import Outcome
from dualfit.solvers.svm import gap, reductions
from dualfit.solvers.svm.certificate import certify, judge
from dualfit.solvers.svm.iterates import Candidate
from dualfit.solvers.svm.linear.fit import LinearProblems
from dualfit.solvers.svm.linear.hyperplane import Hyperplane, Multipliers
from dualfit.solvers.svm.linear.simultaneous import LANES, SimultaneousDescent, Sketch
from dualfit.solvers.svm.linear.task import Start
from dualfit.solvers.svm.linear.variables import Variables
from dualfit.solvers.svm.problem import Settings

FEWEST_ROWS = 256  # that join a working set: a fit on fewer takes no less time
SPARE_SHARE = 0.35  # of the support: so many more rows take part, which usually spares a round
MOST_GROWTH = 2  # of the support in a round, since few of the rows that a poor fit misses matter
MOST_MACHINES = 64  # a product with more is no quicker for each


class Classes(NamedTuple):
    """The rows of all the machines."""

    problems: LinearProblems
    labels: Array
    prices: Array  # of a unit of each row's loss
    settings: Settings

    def signs(self, positive: int, rows: Array | slice = slice(None)) -> Array:
        return np.where(self.labels[rows] == positive, 1.0, -1.0)

    def variables(self, positive: int, rows: Array, start: Array) -> Variables:
        """Pose one class against the rest on some rows, from a feasible β near `start`."""
        edges = np.array([0, len(rows)])
        problem = reductions.classification(
            rows, self.signs(positive, rows), self.prices[rows], edges
        )
        return self.problems.loss.variables(problem).started(start)


class ChunkedMachine:
    """The class `positive` against the rest. `part` is its place in the progress of the fit."""

    def __init__(
        self, classes: Classes, positive: int, part: int, guess: Multipliers | None
    ) -> None:
        self._classes = classes
        self.positive = positive
        self._part = part
        self._guess = guess
        self.rows = np.empty(0, np.intp)  # the working set
        self._beta = np.empty(0)
        self._start: Start | None = None
        self._steps = 0
        self._is_last_try = False
        self._outcome: Outcome[Candidate]
        self.found: Hyperplane | None = None

    def begin(self, sketch: Sketch | None) -> None:
        """Choose the first working set: by the `sketch`, or else the class and some other rows."""
        classes = self._classes
        if sketch is not None and np.isfinite(sketch.point).all():
            self._start = Start(sketch.point, sketch.violation + classes.settings.tol)
            beta = classes.signs(self.positive) * sketch.alpha
            self._grow(beta != 0, beta, sketch.shortfalls, 0)
            return
        n = len(classes.labels)
        beta = np.zeros(n) if self._guess is None else self._guess.of_rows(n)
        is_working = (beta != 0) | (classes.labels == self.positive)
        self._grow(is_working, beta, np.random.default_rng(self._part).random(n), 0)

    @property
    def w(self) -> Array:
        w = self._outcome.model.point.w
        assert w is not None
        return w

    def fit(self, budget: Budget) -> None:
        """Solve the problem of the working set."""
        problems, _, _, settings = classes = self._classes
        inner = replace(settings, is_whole=False, max_steps=settings.max_steps - self._steps)
        variables = BlockState(classes.variables(self.positive, self.rows, self._beta))
        self._outcome = problems.solve(variables, inner, budget.silent(), self._part, self._start)
        self._beta = self._outcome.model.point.beta
        self._steps += self._outcome.model.solver.steps

    def review(self, values: Array, budget: Budget) -> None:
        """Judge the fit on all the rows, whose `values` are Aw. End, or choose the next set."""
        classes = self._classes
        settings = classes.settings
        state = self._outcome.model.state
        shortfalls = 1 - classes.signs(self.positive) * (values + state.bias.sum())
        is_working = np.zeros(len(values), bool)
        is_working[self.rows] = True
        is_missed = (shortfalls > -state.value_error) & ~is_working & (classes.prices > 0)
        if len(missed := np.flatnonzero(is_missed)):
            others = classes.variables(self.positive, missed, np.zeros(len(missed)))
            others.residual = others.posed.target - values[missed]
            ([terms], _) = others.terms(state.bias, state.value_error)
            state = gap.with_others(state, terms)
        verdict = judge(state, settings)
        budget.report([self._part], "violation", verdict.violation, settings.tol)

        status = Status.TIME_LIMIT if budget.expired() else self._outcome.status
        if verdict.is_within or status.is_limit or self._is_last_try:
            name = f"chunked_{self._outcome.method}"
            certificate = certify(state, verdict, status, self._steps, name)
            multipliers = Multipliers.of(self.rows, self._beta)
            origin = classes.problems.matrix.origin
            self.found = Hyperplane.about(origin, self.w, state.bias, multipliers, certificate)
        elif len(missed):
            self._start = Start(np.append(self.w, state.bias), state.violation + settings.tol)
            beta = Multipliers(self.rows, self._beta).of_rows(len(values))
            self._grow(is_working, beta, shortfalls, len(missed))
        else:  # it has stalled, as a warm start can among huge units
            self._is_last_try = True
            self._start = None
            self.rows = np.flatnonzero(classes.prices)
            self._beta = np.zeros(len(self.rows))

    def _grow(self, is_working: Array, beta: Array, shortfalls: Array, n_missed: int) -> None:
        """Add the rows that fall the most short of their margins. The arrays are overwritten."""
        is_priced = self._classes.prices > 0
        n_support = int(np.count_nonzero(beta))
        wanted = min(n_missed + SPARE_SHARE * n_support, MOST_GROWTH * n_support)
        wanted = min(max(math.ceil(wanted), FEWEST_ROWS), len(beta))
        shortfalls[is_working | ~is_priced] = -math.inf
        is_working[np.argpartition(shortfalls, -wanted)[-wanted:]] = True
        self.rows = np.flatnonzero(is_working & is_priced)
        self._beta = beta[self.rows]


def groups(matrix: LocalMatrix, count: int) -> list[range]:
    """Cut so many machines into groups, whose decision values take about as much memory as X."""
    most = max(min(matrix.stored // matrix.n_rows, MOST_MACHINES), LANES * matrix.threads)
    return [range(count)[part] for part in split(count, math.ceil(count / most), LANES)]


def fit_together(
    matrix: LocalMatrix,
    machines: Sequence[ChunkedMachine],
    descent: SimultaneousDescent | None,
    budget: Budget,
) -> None:
    """Go on until each machine has `found` its hyperplane. A `descent` gives them their starts."""

    def begin(some: Sequence[ChunkedMachine]) -> None:
        sketches: Sequence[Sketch | None] = [None] * len(some)
        if descent is not None:
            sketches = descent.sketches([machine.positive for machine in some], budget)
        for machine, sketch in zip(some, sketches, strict=True):
            machine.begin(sketch)

    def review(pair: tuple[ChunkedMachine, Array]) -> None:
        machine, values = pair
        machine.review(values, budget)

    parts = split(len(machines), math.ceil(len(machines) / LANES))
    parallel_map(begin, [machines[part] for part in parts], matrix.threads)
    while pending := [machine for machine in machines if machine.found is None]:
        pending.sort(key=lambda machine: -len(machine.rows))  # so that the threads end together
        parallel_map(methodcaller("fit", budget), pending, matrix.threads)
        values = matrix.matmul_by_output(np.array([machine.w for machine in pending]))
        parallel_map(review, list(zip(pending, values, strict=True)), matrix.threads)
