"""What the methods of a plan share: the problem, and the table of solutions that they fill in.

There is a solution for each pair of a place on the path of penalties and a target. Each method
takes up only those that the methods before it left uncertified.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.threads import parallel_map
from dualfit.solvers.lasso.certificate import Measures, is_within
from dualfit.solvers.lasso.penalty import Penalties
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.loop import Iterate, Method

UNLIMITED = 2**62  # steps: an integer, so that compiled code needs no second version


class PathProblem(NamedTuple):
    """A regression, to be solved for each of its targets at each of the `penalties`."""

    regression: Regression
    penalties: Penalties
    limits: Limits
    is_gram_given: bool = False  # the caller has paid for AᵀA, as folds that share it have

    @property
    def most_steps(self) -> int:
        """Return the steps that all the methods together may spend on one solution."""
        return self.limits.max_iter or UNLIMITED


class Progress(NamedTuple):
    """What became of one penalty's solve: the steps that it took, and the method that ended it."""

    steps: int
    method: str


class Solutions:
    """The solutions so far. Every array is indexed by the place on the path, then the target."""

    def __init__(self, problem: PathProblem) -> None:
        regression = problem.regression
        design = regression.design
        shape = (len(problem.penalties.l1), regression.n_targets)
        self.coef = np.zeros((*shape, design.n_columns))
        self.table = np.zeros((*shape, len(Measures._fields)))  # `measures`, for compiled code
        self.steps = np.zeros(shape, np.int64)
        self.methods = np.empty(shape, object)
        self.is_measured = np.zeros(shape, bool)  # whether the measures can be relied on
        self.is_certified = np.zeros(shape, bool)

        start = problem.limits.start
        if start is not None and start.shape == (design.n_columns, regression.n_targets):
            self.coef[0] = np.maximum(start.T, 0) if problem.penalties.positive else start.T
            self.coef[0] *= design.squared_norms > 0

    @property
    def measures(self) -> Measures[Array]:
        """Return views of the measures of all the solutions."""
        table = self.table
        return Measures(table[..., 0], table[..., 1], table[..., 2], table[..., 3])

    def record(self, place: int, target: int, measures: Measures[float], method: str) -> None:
        """Note the measures of the coefficients that are now stored, and who found them."""
        self.table[place, target] = measures
        self.methods[place, target] = method
        self.is_measured[place, target] = True


class PathMethod(Method[PathProblem, Solutions]):
    """A method that goes along the path once, and improves the solutions in place."""

    @abstractmethod
    def improve(self, problem: PathProblem, solutions: Solutions) -> None:
        """Solve for the penalties from the largest down, each starting from the last."""

    def iterates(
        self, problem: PathProblem, budget: Budget, guess: Solutions | None
    ) -> Iterator[Iterate[Solutions]]:
        solutions = guess or Solutions(problem)
        self.improve(problem, solutions)
        total_squares = problem.regression.total_squares
        meets_tol = is_within(problem.limits.tol, solutions.measures, total_squares)
        solutions.is_certified = solutions.is_measured & meets_tol
        yield Iterate(solutions, bool(solutions.is_certified.all()), merit=0.0)


def unfinished(problem: PathProblem, solutions: Solutions) -> Array:
    """Tell which solutions are not certified, and may still take steps."""
    return ~solutions.is_certified & (solutions.steps < problem.most_steps)


def for_each_target(
    regression: Regression, is_chosen: Array, task: Callable[[Regression, int, list[int]], None]
) -> None:
    """Call `task(its own regression in memory, target, places)` for the chosen solutions."""
    targets = np.flatnonzero(is_chosen.any(axis=0)).tolist()
    if not targets:
        return
    local = regression.local()

    def run(target: int) -> None:
        own = local if regression.n_targets == 1 else local.targets([target])
        task(own, target, is_chosen[:, target].nonzero()[0].tolist())

    parallel_map(run, targets, regression.design.threads)
