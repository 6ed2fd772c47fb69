"""What the methods of the linear SVM are given."""

from typing import NamedTuple

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import DataMatrix
from dualfit.data.state import BlockState
from dualfit.runtime.arrays import EPS, Array
from dualfit.solvers.svm.linear.plane import Plane
from dualfit.solvers.svm.linear.variables import Variables
from dualfit.solvers.svm.problem import Problem, Settings


class Loss(NamedTuple):
    """How a machine differs from the plain quadratic programme."""

    is_squared: bool = False
    has_bias: bool = True

    def variables(self, problem: Problem) -> Variables:
        """Pose it. Squaring the loss trades each bound C for a term ½Dβ², with D = 1 / 2C."""
        if not self.has_bias:
            problem = problem._replace(groups=problem.groups[:1])
        if not self.is_squared:
            return Variables(problem)
        softness = 0.5 / np.maximum(problem.upper, -problem.lower)
        lower = np.where(problem.lower < 0, -np.inf, 0)
        upper = np.where(problem.upper > 0, np.inf, 0)
        return Variables(problem._replace(lower=lower, upper=upper), softness)


class Census(NamedTuple):
    """What is known of all the variables, wherever they are."""

    size: int  # their number
    mean_target: float  # of their sizes
    largest_target: float
    mean_price: float  # of a unit of error
    largest_price: float
    start_size: float  # Σ|β| at the start
    # A plane with w = 0 has no loss if its bias lies between these.
    least_bias: float
    most_bias: float

    @classmethod
    def of(cls, variables: BlockState[Variables]) -> "Census":
        count, targets, prices, start_size, extremes = variables.total(Variables.census)
        largest_target, largest_price, rising, falling = map(max, zip(*extremes, strict=True))
        return cls(
            size=count,
            mean_target=float(targets / count),
            largest_target=float(largest_target),
            mean_price=float(prices / count),
            largest_price=float(largest_price),
            start_size=float(start_size),
            least_bias=float(rising),
            most_bias=-float(falling),
        )

    @property
    def margin(self) -> float:
        """Return the unit of the errors."""
        return self.largest_target or 1.0


class Start(NamedTuple):
    """A model that goes with the β from which a problem starts."""

    point: Array  # (w, b)
    violation: float


class LinearTask(NamedTuple):
    """One problem on the rows of a matrix. Its methods improve the `variables` in turn."""

    matrix: DataMatrix
    variables: BlockState[Variables]
    census: Census
    totals: Array  # Σβ in each group that has a bias
    is_squared: bool
    settings: Settings
    part: int  # the problem's place in the progress of the fit
    row_products: Array | None  # AAᵀ, if the plan wants it
    start: Start | None = None

    @classmethod
    def of(
        cls,
        matrix: DataMatrix,
        variables: BlockState[Variables],
        loss: Loss,
        settings: Settings,
        part: int,
        row_products: Array | None,
    ) -> "LinearTask":
        """Several blocks must have one group between them, or none, and start from β = 0."""
        totals = np.zeros(1 if loss.has_bias else 0)
        if (whole := variables.whole) is not None:
            whole.plane = Plane.of(matrix, whole.posed)
            totals = whole.plane.sums(whole.posed.start)
        census = Census.of(variables)
        return cls(matrix, variables, census, totals, loss.is_squared, settings, part, row_products)

    @property
    def has_constant_solution(self) -> bool:
        """Tell whether w = 0 has no loss, as with one class, or targets that lie in the tube."""
        census = self.census
        if len(self.totals) != 1 or census.least_bias > census.most_bias:
            return False
        return bool(self.totals[0] <= EPS * census.start_size * census.size)

    def in_memory(self) -> tuple[LocalMatrix, Variables, Plane]:
        """Return the one block, for a method that the plan chooses only if trips are free."""
        whole = self.variables.whole
        assert isinstance(self.matrix, LocalMatrix)
        assert whole is not None
        assert whole.plane is not None
        return self.matrix, whole, whole.plane
