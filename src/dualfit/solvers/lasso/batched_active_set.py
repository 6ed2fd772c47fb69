"""The active-set method for many solutions on one Gram matrix, a batch of them to a compiled call.

It wins in sparse coding and on the paths of small problems, where each support is so small that a
call from Python would cost more than its solution.
"""

import math

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import jit
from dualfit.runtime.threads import parallel_map, split
from dualfit.solvers.lasso.active_set import Scores, run_steps
from dualfit.solvers.lasso.certificate import is_reliable_on_gram, measures_on_gram
from dualfit.solvers.lasso.gram import Gram
from dualfit.solvers.lasso.gram_path import GramMethod
from dualfit.solvers.lasso.penalty import Penalty
from dualfit.solvers.lasso.problem import PathProblem, Solutions
from dualfit.solvers.lasso.support import Support

STEPS_PER_RANK = 100  # a target that needs more is left to the next method
# A batch is so many solutions of so many columns, and fewer of more, so that it stays in the cache.
BATCH_SOLUTIONS = 256
BATCH_COLUMNS = 256


def greatest_rank(problem: PathProblem) -> int:
    """Return the most columns that a solution's support can need."""
    design = problem.regression.design
    return design.n_columns if problem.penalties.l2.any() else min(design.n_rows, design.n_columns)


@jit
def _solve_each(
    grams: tuple[Array, Array, Array, Array],
    penalties: tuple[Array, Array, Array, bool],
    results: tuple[Array, Array, Array],
    places: tuple[int, int],
    first_target: int,
    correlations: Array,
    support: Support,
    scores: Scores,
    most_steps: int,
) -> None:
    """Take each target of the `grams` along these `places`, and fill in its `results`."""
    G, crosses, norms, total_squares = grams
    l1, l2, factors, positive = penalties
    coef, table, steps = results
    is_dropping = len(G) < 0  # False, but not as a literal, for which Numba would compile again
    for member in range(len(crosses)):
        gram = Gram(G, crosses[member], norms, total_squares[member])
        target = first_target + member
        for place in range(*places):
            h = coef[place, target]
            if place:
                for j in range(len(h)):
                    h[j] = coef[place - 1, target, j]
            if place == places[0] or l2[place] != l2[place - 1]:  # else the factor still serves
                support.size[0] = 0
            penalty = Penalty(l1[place], l2[place], factors, positive)
            steps[place, target], _ = run_steps(
                gram, penalty, h, correlations, support, scores, most_steps, math.inf, is_dropping
            )
            row = table[place, target]
            row[0], row[1], row[2], row[3] = measures_on_gram(gram, penalty, h, correlations)


class BatchedActiveSet(GramMethod):
    """Each thread takes a batch of targets along the path."""

    name = "batched_active_set"

    def improve(self, problem: PathProblem, solutions: Solutions) -> None:
        regression = problem.regression
        design = regression.design
        budget = problem.limits.budget
        length, targets, k = solutions.coef.shape
        rank = greatest_rank(problem)
        most_steps = min(problem.most_steps, STEPS_PER_RANK * rank)
        size = max(BATCH_SOLUTIONS // max(k // BATCH_COLUMNS, 1), 1)
        batches = split(targets, max(targets // size, design.threads))
        is_cross_whole = regression.has_gram or len(batches) == 1  # else each batch makes its own
        if is_cross_whole:
            G, cross = regression.normal_equations
        else:
            G, cross = design.normal_equations(regression.B[:, :1])
        norms = np.sqrt(G.diagonal())
        l1, l2, positive = problem.penalties
        penalties = (np.array(l1, float), np.array(l2, float), regression.penalty, bool(positive))
        results = (solutions.coef, solutions.table, solutions.steps)
        gaps = solutions.measures.gap

        def follow_path(batch: slice) -> None:
            if is_cross_whole:
                crosses = cross[:, batch].T
            else:
                crosses = design.with_threads(1).rmatmul(regression.B[:, batch]).T
            grams = (G, np.array(crosses, order="C"), norms, regression.total_squares[batch])
            # Until some drop, newcomers can take a support beyond the rank.
            workspace = (np.empty(k), Support.empty(min(k, 2 * rank) + 1), Scores.empty(k))
            for part in split(length, length * len(crosses) // size):
                allowed = 0 if budget.expired() else most_steps
                places = (part.start, part.stop)
                _solve_each(grams, penalties, results, places, batch.start, *workspace, allowed)
                solved = [
                    place * targets + target
                    for place in range(*places)
                    for target in range(batch.start, batch.stop)
                ]
                budget.report(solved, "gap", gaps[part, batch].max(), np.inf)

        parallel_map(follow_path, batches, design.threads)
        solutions.methods.fill(self.name)
        solutions.is_measured = is_reliable_on_gram(solutions.measures, regression.total_squares)
