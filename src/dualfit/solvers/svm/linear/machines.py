"""The linear machines: each class against the rest, and regression."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dualfit.data.examples import Examples
from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import DataMatrix
from dualfit.data.state import BlockState
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.threads import parallel_map
from dualfit.solvers.lasso import l1_svm
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.svm import reductions
from dualfit.solvers.svm.certificate import idle_certificate
from dualfit.solvers.svm.hard_margin import LinearGeometry, solve_hard_margin
from dualfit.solvers.svm.iterates import solutions_of
from dualfit.solvers.svm.linear.chunking import ChunkedMachine, Classes, fit_together, groups
from dualfit.solvers.svm.linear.fit import LinearProblems
from dualfit.solvers.svm.linear.hyperplane import Hyperplane, Multipliers
from dualfit.solvers.svm.linear.plan import wants_chunking
from dualfit.solvers.svm.linear.reposed import ReposedVariables
from dualfit.solvers.svm.linear.simultaneous import SimultaneousDescent
from dualfit.solvers.svm.linear.task import Loss
from dualfit.solvers.svm.linear.variables import Variables
from dualfit.solvers.svm.machines import centre_and_spread
from dualfit.solvers.svm.problem import Problem, Settings, Solutions

PARALLEL_VALUES = 50_000  # with fewer, machines that run side by side only wait for the GIL

#: States the problem of some rows with the plain loss, from their numbers, targets and weights.
Pose = Callable[[Array, Array, Array], Problem]


class Request(NamedTuple):
    """The objective that the user asks for, and when to stop."""

    C: float
    loss: Loss
    tol: float
    most_steps: float

    @property
    def settings(self) -> Settings:
        return Settings(self.tol, self.most_steps)


def positive_classes(n_classes: int) -> range:
    """Return the class that each machine tells from the rest. Two classes need only one."""
    return range(1, 2) if n_classes == 2 else range(n_classes)


def one_vs_rest(
    examples: Examples,
    totals: Array,
    request: Request,
    guesses: Sequence[Multipliers],
    budget: Budget,
) -> list[Hyperplane]:
    """Fit classes with these `totals` of weight. `guesses` has one for each machine, or none."""
    count = len(positive_classes(len(totals)))
    if math.inf > request.C and wants_chunking(examples.matrix, count):
        return _by_chunking(examples, totals, request, guesses, budget)
    threads = _threads_each(examples.matrix, count)
    problems = LinearProblems.prepared(examples.matrix, count, budget, request.loss)
    problems = problems.on_threads(threads)

    def fit(machine: int, positive: int) -> Hyperplane:
        pose = partial(_against_rest, positive, request.C)
        guess = guesses[machine] if guesses else None
        return fit_plane(examples, problems, pose, guess, request.settings, budget, machine)

    return _each_class(examples.matrix, totals, request, fit, budget)


def _by_chunking(
    examples: Examples,
    totals: Array,
    request: Request,
    guesses: Sequence[Multipliers],
    budget: Budget,
) -> list[Hyperplane]:
    matrix = examples.matrix
    assert isinstance(matrix, LocalMatrix)
    labels, weights = examples.sample
    prices = request.C * weights
    settings = replace(request.settings, origin=matrix.origin)
    classes = Classes(
        LinearProblems(matrix.with_threads(1), request.loss), labels, prices, settings
    )
    descent = None
    if not (guesses or len(matrix.heavy)):  # huge units leave coordinate descent where it starts
        descent = SimultaneousDescent(matrix, labels, prices, request.loss)
    positives = positive_classes(len(totals))

    def fit_group(group: range) -> list[Hyperplane]:
        machines = [
            ChunkedMachine(classes, positives[k], k, guesses[k] if guesses else None) for k in group
        ]
        for k, machine in zip(group, machines, strict=True):
            machine.found = _idle(matrix, totals, k, request, budget)
        fit_together(matrix, [one for one in machines if one.found is None], descent, budget)
        return [machine.found for machine in machines if machine.found is not None]

    budget.parts = len(positives)
    with budget, serial_blas():
        return [plane for group in groups(matrix, len(positives)) for plane in fit_group(group)]


def sparse_one_vs_rest(
    matrix: LocalMatrix,
    labels: Array,
    weights: Array,
    totals: Array,
    request: Request,
    starts: Sequence[Array],
    budget: Budget,
) -> list[Hyperplane]:
    """Fit with the penalty ‖w‖₁. `starts` has a w for each of the first machines."""
    matrix.measure()
    shared = matrix.with_threads(_threads_each(matrix, len(positive_classes(len(totals)))))
    most_steps = None if request.most_steps == math.inf else max(int(request.most_steps), 1)

    def fit(machine: int, positive: int) -> Hyperplane:
        start = starts[machine] if machine < len(starts) else None
        limits = Limits(request.tol, most_steps, start, budget.silent())
        found = l1_svm.fit(shared, _signs(labels, positive), request.C * weights, limits)
        budget.report([machine], "gap", found.certificate.gap, np.inf)
        w, intercept, beta, certificate = found
        return Hyperplane(w, intercept, Multipliers.of(np.arange(len(beta)), beta), certificate)

    return _each_class(matrix, totals, request, fit, budget)


def regression(
    examples: Examples,
    epsilon: float,
    request: Request,
    guesses: Sequence[Multipliers],
    budget: Budget,
) -> Hyperplane:
    """Fit a tube of half-width `epsilon`. `guesses` has one, or none."""
    guess = guesses[0] if guesses else None
    centre, spread = centre_and_spread(*examples.sample)
    if not request.loss.has_bias:
        centre = 0.0
    pose = partial(_tube, centre, epsilon, request.C)
    settings = replace(request.settings, scale=spread, most_aim=epsilon, offset=abs(centre))
    with serial_blas():
        problems = LinearProblems.prepared(examples.matrix, 1, budget, request.loss)
        plane = fit_plane(examples, problems, pose, guess, settings, budget, 0)
    return plane._replace(intercept=plane.intercept + centre)


def _signs(labels: Array, positive: int) -> Array:
    return np.where(labels == positive, 1.0, -1.0)


def _against_rest(positive: int, C: float, rows: Array, labels: Array, weights: Array) -> Problem:
    edges = np.array([0, len(rows)])
    return reductions.classification(rows, _signs(labels, positive), C * weights, edges)


def _tube(
    centre: float, epsilon: float, C: float, rows: Array, y: Array, weights: Array
) -> Problem:
    if epsilon == 0:
        return reductions.absolute_regression(rows, y - centre, C * weights)
    return reductions.regression(rows, y - centre, C * weights, epsilon)


def _workers(matrix: DataMatrix, count: int) -> int:
    """Return how many of so many machines run side by side."""
    return min(matrix.threads, count) if matrix.stored >= PARALLEL_VALUES else 1


def _threads_each(matrix: DataMatrix, count: int) -> int:
    return matrix.threads // _workers(matrix, count)


def _each_class(
    matrix: DataMatrix,
    totals: Array,
    request: Request,
    fit: Callable[[int, int], Hyperplane],
    budget: Budget,
) -> list[Hyperplane]:
    """Call `fit(machine, positive class)` for each machine that has both sides, and time."""
    classes = positive_classes(len(totals))

    def fit_or_idle(machine: int) -> Hyperplane:
        return _idle(matrix, totals, machine, request, budget) or fit(machine, classes[machine])

    budget.parts = len(classes)
    with budget, serial_blas():
        return parallel_map(fit_or_idle, range(len(classes)), _workers(matrix, len(classes)))


def _idle(
    matrix: DataMatrix, totals: Array, machine: int, request: Request, budget: Budget
) -> Hyperplane | None:
    """Return w = 0 for a machine that lacks a side, or time, and otherwise None."""
    own_class = positive_classes(len(totals))[machine]
    positive = float(totals[own_class])
    negative = float(np.delete(totals, own_class).sum())
    is_one_sided = request.loss.has_bias and not min(positive, negative)
    if not (is_one_sided or (machine > 0 and budget.expired())):
        return None
    intercept = 0.0
    loss = positive + negative
    if request.loss.has_bias:  # the lighter side's rows are then each 2 short of their margin
        intercept = 1.0 if positive > negative else -1.0
        loss = min(positive, negative) * (4 if request.loss.is_squared else 2)
    certificate = idle_certificate(request.C * loss if loss else 0.0, request.settings)
    multipliers = (
        None if matrix.costs.round_trip else Multipliers(np.empty(0, np.intp), np.empty(0))
    )
    return Hyperplane(np.zeros(matrix.n_columns), intercept, multipliers, certificate)


def _posed(
    pose: Pose, loss: Loss, guess: Multipliers | None, y: Array, weights: Array
) -> Variables:
    """Pose a block's rows. A hard margin has no loss to square, and no use for a guess."""
    rows = weights.nonzero()[0]
    problem = pose(rows, y[rows], weights[rows])
    if _is_hard(problem):
        return Variables(problem)
    variables = loss.variables(problem)
    return variables if guess is None else variables.started(guess.of_rows(len(y))[problem.rows])


def _is_hard(problem: Problem) -> bool:
    return bool((problem.upper - problem.lower).max(initial=0) == math.inf)


def fit_plane(
    examples: Examples,
    problems: LinearProblems,
    pose: Pose,
    guess: Multipliers | None,
    settings: Settings,
    budget: Budget,
    part: int,
) -> Hyperplane:
    """Fit the one machine that `pose` states. `part` is its place in the progress of the fit."""
    matrix = problems.matrix
    settings = replace(settings, origin=matrix.origin, threads=matrix.threads)
    make = partial(_posed, pose, problems.loss, guess)
    variables = examples.states(
        make if matrix.feature_map is None else partial(ReposedVariables, make)
    )
    whole = variables.whole
    if whole is not None and whole.softness is None and _is_hard(whole.posed):
        found = _hard_margin(whole.posed, problems, settings, budget, part)
    else:
        found = solutions_of(problems.solve(variables, settings, budget, part))
    assert found.w is not None
    multipliers = None
    if whole is not None:
        beta = np.bincount(whole.posed.rows, found.beta, matrix.n_rows)
        multipliers = Multipliers.of(np.arange(len(beta)), beta)
    return Hyperplane.about(matrix.origin, found.w[0], found.bias, multipliers, found.certificate)


def _hard_margin(
    problem: Problem, problems: LinearProblems, settings: Settings, budget: Budget, part: int
) -> Solutions:
    plain = problems._replace(loss=Loss())
    assert isinstance(plain.matrix, LocalMatrix)

    def solve(soft: Problem, inner: Settings) -> Solutions:
        return solutions_of(plain.solve(BlockState(Variables(soft)), inner, budget, part))

    return solve_hard_margin(problem, LinearGeometry(plain.matrix), solve, settings)
