"""Each kind of support vector machine, stated as the one quadratic programme."""

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.svm.problem import Problem


def classification(rows: Array, y: Array, C: Array, edges: Array) -> Problem:
    """β = yα, with 0 ≤ α ≤ C and Σβ = 0. y holds −1 and +1; problems meet at `edges`."""
    bound = y * C
    lower, upper = np.minimum(bound, 0), np.maximum(bound, 0)
    return Problem(rows, y, lower, upper, np.zeros(len(y)), edges)


def warm_started(problem: Problem, guess: Array) -> Problem:
    """Start from a feasible β near `guess`."""
    start = np.clip(guess, problem.lower, problem.upper)
    for first, last in zip(problem.groups, problem.groups[1:], strict=False):
        beta, lower, upper = (a[first:last] for a in (start, problem.lower, problem.upper))
        excess = beta.sum() - problem.start[first:last].sum()
        room = beta - lower if excess > 0 else upper - beta
        # Free variables go first, since moving them makes no new support vectors.
        order = np.argsort((beta == lower) | (beta == upper), kind="stable")
        room = np.minimum(room[order], abs(excess))
        taken = np.clip(abs(excess) - (np.cumsum(room) - room), 0, room)
        beta[order] -= np.sign(excess) * taken
    return problem._replace(start=np.clip(start, problem.lower, problem.upper))
