"""Follow the path on the Gram matrix of all the columns.

It wins on narrow data, on many targets or penalties, and on rows that are on other machines, since
it reads the data only once.
"""

from collections.abc import Callable

import numpy as np

from dualfit.data.matrix import Costs
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.runtime.cost import Cost
from dualfit.runtime.threads import parallel_map
from dualfit.solvers.lasso import active_set, gram_descent
from dualfit.solvers.lasso.certificate import Measures, is_reliable_on_gram, measures_on_gram
from dualfit.solvers.lasso.gram import Gram, update_correlations
from dualfit.solvers.lasso.penalty import Penalty
from dualfit.solvers.lasso.problem import PathMethod, PathProblem, Progress, Solutions
from dualfit.solvers.least_squares import Limits

#: Takes the size of a support, and returns the epochs that descent may take to spare its factor.
GramEpochs = Callable[[int], float]

GRAM_COPIES = 4  # the matrix, its part on the support, and a factor with room to grow


def gram_bytes(columns: int) -> float:
    """Return the memory that solving on the Gram matrix of so many columns takes."""
    return 8.0 * GRAM_COPIES * columns * columns


def gram_cost(regression: Regression, costs: Costs) -> Cost:
    """Estimate the cost of AᵀA, which on wide data is the Gram matrix of the longer side."""
    design = regression.design
    work = costs.gram * max(design.n_columns / design.n_rows, 1)
    return Cost(work, gram_bytes(design.n_columns), longest_call=work)


class GramSolver:
    """Solves for one penalty after another: by descent if that is allowed, and else exactly."""

    def __init__(self, gram_epochs: GramEpochs) -> None:
        self._gram_epochs = gram_epochs
        self._active_set = active_set.ActiveSet()

    def pose(self, G: Array, cross: Array, total_squares: float, h: Array) -> None:
        """Take up a problem whose first columns are the last one's. h will change in place."""
        self._gram = Gram(G, np.array(cross), np.sqrt(G.diagonal()[: len(h)]), total_squares)
        self._h = h
        self._correlations = np.empty(len(h))
        update_correlations(self._gram, h, self._correlations)

    def forget_factor(self) -> None:
        """Take note that the next problem's h will not be the last solution."""
        self._active_set.forget_factor()

    def measure(self, penalty: Penalty) -> Measures[float]:
        """Measure h on the Gram matrix."""
        return Measures(*measures_on_gram(self._gram, penalty, self._h, self._correlations))

    def solve(
        self, penalty: Penalty, limits: Limits, most_steps: int, is_rough: bool = False
    ) -> Progress:
        """Improve h for this penalty. If h `is_rough`, many of its signs may be wrong."""
        state = (self._gram, penalty, self._h, self._correlations)
        epochs = 0
        if not self._active_set.has_factor(penalty):
            horizon = self._gram_epochs(int(np.count_nonzero(self._h)))
            if horizon:
                self.forget_factor()
                epochs, is_done = gram_descent.descend(*state, limits, most_steps, horizon)
                if is_done:
                    return Progress(epochs, gram_descent.NAME)
            elif is_rough:
                gram_descent.settle_signs(*state, limits.budget)
        steps = self._active_set.solve(*state, limits.budget, most_steps - epochs)
        return Progress(epochs + steps, active_set.NAME)


class GramMethod(PathMethod):
    """A method that needs the Gram matrix of all the columns."""

    def cost(self, problem: PathProblem) -> Cost:
        costs = problem.regression.design.costs
        if problem.is_gram_given or costs.round_trip:  # then no other method could do without it
            return Cost()
        return gram_cost(problem.regression, costs)


class GramPath(GramMethod):
    """Each target follows the path with a `GramSolver` of its own."""

    name = active_set.NAME

    def __init__(self, gram_epochs: GramEpochs) -> None:
        self._gram_epochs = gram_epochs

    def improve(self, problem: PathProblem, solutions: Solutions) -> None:
        regression = problem.regression
        limits = problem.limits
        most_steps = problem.most_steps
        G, cross = regression.normal_equations
        length, targets = solutions.steps.shape

        def follow_path(target: int) -> None:
            h = solutions.coef[0, target].copy()
            solver = GramSolver(self._gram_epochs)
            solver.pose(G, cross[:, target], float(regression.total_squares[target]), h)
            method = self.name
            for place in range(length):
                penalty = problem.penalties.at(place, regression.penalty)
                if not limits.budget.expired():
                    steps, method = solver.solve(penalty, limits, most_steps)
                    solutions.steps[place, target] = steps
                measures = solver.measure(penalty)
                solutions.coef[place, target] = h
                solutions.record(place, target, measures, method)
                limits.budget.report([place * targets + target], "gap", measures.gap, np.inf)

        parallel_map(follow_path, range(targets), regression.design.threads)
        solutions.is_measured = is_reliable_on_gram(solutions.measures, regression.total_squares)
