"""The active-set method for many targets on one Gram matrix, a batch of them to a compiled call.

It wins in sparse coding, where each signal's support is so small that a call from Python would cost
more than its solution. The price is that each penalty builds its factor afresh.
"""

import copy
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
# A batch is so many targets of so many columns, and fewer of more, so that it stays in the cache.
BATCH_TARGETS = 256
BATCH_COLUMNS = 256


def greatest_rank(problem: PathProblem) -> int:
    """Return the most columns that a solution's support can need."""
    design = problem.regression.design
    return design.n_columns if problem.penalties.l2.any() else min(design.n_rows, design.n_columns)


@jit
def _solve_each(
    grams: tuple[Array, Array, Array, Array],
    penalty: Penalty,
    H: Array,
    correlations: Array,
    support: Support,
    scores: Scores,
    most_steps: int,
    table: Array,
    steps: Array,
) -> None:
    """Improve each row of H, and fill in its row of the `table` of measures and its `steps`."""
    G, crosses, norms, total_squares = grams
    is_dropping = len(H) < 0  # False, but not as a literal, for which Numba would compile again
    for target in range(len(H)):
        gram = Gram(G, crosses[target], norms, total_squares[target])
        h = H[target]
        support.size[0] = 0
        steps[target], _ = run_steps(
            gram, penalty, h, correlations, support, scores, most_steps, math.inf, is_dropping
        )
        row = table[target]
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
        G = design.normal_equations(regression.B[:, :1])[0]  # each batch makes its own AᵀB
        norms = np.sqrt(G.diagonal())
        serial_design = copy.copy(design)
        serial_design.threads = 1
        gaps = solutions.measures.gap

        def follow_path(batch: slice) -> None:
            crosses = np.ascontiguousarray(serial_design.rmatmul(regression.B[:, batch]).T)
            grams = (G, crosses, norms, regression.total_squares[batch])
            # Until some drop, newcomers can take a support beyond the rank.
            workspace = (np.empty(k), Support.empty(min(k, 2 * rank) + 1), Scores.empty(k))
            for place in range(length):
                H = solutions.coef[place, batch]
                if place:
                    H[:] = solutions.coef[place - 1, batch]
                penalty = problem.penalties.at(place, regression.penalty)
                allowed = 0 if budget.expired() else most_steps
                results = (solutions.table[place, batch], solutions.steps[place, batch])
                _solve_each(grams, penalty, H, *workspace, allowed, *results)
                parts = range(place * targets + batch.start, place * targets + batch.stop)
                budget.report(parts, "gap", gaps[place, batch].max(), np.inf)

        batches = max(targets * max(k // BATCH_COLUMNS, 1) // BATCH_TARGETS, design.threads)
        parallel_map(follow_path, split(targets, batches), design.threads)
        solutions.methods.fill(self.name)
        solutions.is_measured = is_reliable_on_gram(solutions.measures, regression.total_squares)
