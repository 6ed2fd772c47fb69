"""Each kind of support vector machine, stated as the one quadratic programme.

`rows` are data rows. Several classification problems may lie end to end, meeting at `edges`.
"""

import itertools

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.solvers.svm.problem import Problem


def _signed(rows: Array, target: Array, bound: Array, start: Array, groups: Array) -> Problem:
    """Pose a problem whose each β lies between 0 and its `bound`, which may be negative."""
    return Problem(rows, target, np.minimum(bound, 0), np.maximum(bound, 0), start, groups)


def _filled(capacities: Array, totals: Array, edges: Array) -> Array:
    """Fill each group's variables in turn until they hold its total."""
    before = np.concatenate([[0], capacities.cumsum()])
    left = (totals + before[edges[:-1]]).repeat(np.diff(edges)) - before[:-1]
    # What is within rounding of a bound is on it.
    slack = 1e-12 * totals.repeat(np.diff(edges))
    return np.where(left >= capacities - slack, capacities, np.where(left > slack, left, 0))


def classification(rows: Array, y: Array, C: Array, edges: Array) -> Problem:
    """Pose the C-SVM: β = yα, with 0 ≤ α ≤ C and Σβ = 0. y holds −1 and +1."""
    return _signed(rows, y, y * C, np.zeros(len(y)), edges)


def nu_classification(rows: Array, y: Array, weights: Array, nu: float, edges: Array) -> Problem:
    """Pose the ν-SVM: β = yα, with 0 ≤ α ≤ weight. Each class's Σα is ν/2 of both's weight.

    Here `edges` parts the classes too: each problem is its positive rows, then its negative ones.
    """
    totals = nu / 2 * np.add.reduceat(weights, edges[:-1:2]).repeat(2)
    return _signed(rows, np.zeros(len(y)), y * weights, y * _filled(weights, totals, edges), edges)


def nu_margin(bias: Array) -> Array:
    """Return ρ, half the change of f between the margins. Dividing by it gives the C-SVM's β."""
    return (bias[..., 1] - bias[..., 0]) / 2


def regression(rows: Array, y: Array, C: Array, epsilon: float) -> Problem:
    """Pose ε-regression: for each row, one β raises f to y − ε, and one lowers it to y + ε."""
    target = np.concatenate([y - epsilon, y + epsilon])
    n = len(y)
    return _signed(
        np.tile(rows, 2), target, np.append(C, -C), np.zeros(2 * n), np.array([0, 2 * n])
    )


def absolute_regression(rows: Array, y: Array, C: Array) -> Problem:
    """Pose regression with ε = 0, where a row's two β have the same target, so one serves."""
    return Problem(rows, y, -C, C, np.zeros(len(y)), np.array([0, len(y)]))


def nu_regression(rows: Array, y: Array, C: Array, nu: float) -> Problem:
    """Pose ν-regression: ε is free, and each kind of β sums to ν/2 of all the bounds."""
    start = _filled(C, np.array([nu / 2 * C.sum()]), np.array([0, len(y)]))
    n = len(y)
    problem = regression(rows, y, C, 0.0)
    return problem._replace(start=np.append(start, -start), groups=np.array([0, n, 2 * n]))


def one_class(rows: Array, weights: Array, nu: float) -> Problem:
    """Pose the one-class machine: 0 ≤ β ≤ weight, and Σβ is ν of all the weight."""
    edges = np.array([0, len(rows)])
    start = _filled(weights, np.array([nu * weights.sum()]), edges)
    return _signed(rows, np.zeros(len(rows)), weights, start, edges)


def warm_started(problem: Problem, guess: Array) -> Problem:
    """Start from a feasible β near `guess`."""
    start = np.clip(guess, problem.lower, problem.upper)
    for first, last in itertools.pairwise(problem.groups.tolist()):
        beta, lower, upper = (a[first:last] for a in (start, problem.lower, problem.upper))
        excess = beta.sum() - problem.start[first:last].sum()
        room = beta - lower if excess > 0 else upper - beta
        # Free variables go first, since moving them makes no new support vectors.
        order = ((lower < beta) & (beta < upper)).nonzero()[0]
        if room[order].sum() < abs(excess) - 1e-14 * abs(beta).sum():
            order = np.append(order, ((beta == lower) | (beta == upper)).nonzero()[0])
        room = np.minimum(room[order], abs(excess))
        beta[order] -= np.sign(excess) * np.clip(abs(excess) - (room.cumsum() - room), 0, room)
    return problem._replace(start=np.clip(start, problem.lower, problem.upper))
