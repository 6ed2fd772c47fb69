"""The axes of a search's grid: their values, how they grow, and when an edge deserves a warning."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from dualfit.runtime.arrays import Array

Parameters: TypeAlias = dict[str, float]
Place: TypeAlias = tuple[int, ...]  # an index into each of some axes
#: What the user asks of each axis: its values, or how many. With no values, it is not searched.
Requests: TypeAlias = Mapping[str, Array | int]

PENALTY_STEP = 10**0.5  # scores change little over half a decade of a penalty
GAMMA_STEP = 3.0  # and likewise over a factor of three in γ
# Times the typical γ. Smoother kernels win more often than sharper ones.
FIRST_GAMMAS = GAMMA_STEP ** np.arange(-3, 2)
MOST_EXTENSIONS = 3  # on each side: noiseless data would otherwise never stop gaining
LEAST_GAIN = 1e-9  # a smaller lead is a tie, up to rounding
CLEAR_GAIN = 0.01  # of the score: a last step that gained so much deserves a warning


class Edge(enum.StrEnum):
    LOWER = "lower"
    UPPER = "upper"


class Curve(NamedTuple):
    """The mean scores along one axis, through the best point of the grid."""

    scores: Array
    squared_errors: Array  # values × folds; NaN unless the path model reports them
    best: int
    runner_up: float  # the best score anywhere in the grid at another value of this axis
    others: Parameters
    place: Place  # of the `others`

    @property
    def lead(self) -> float:
        return float(self.scores[self.best] - self.runner_up)


@dataclass(frozen=True)
class Axis:
    """Values that are searched as they stand."""

    values: Array
    may_grow: ClassVar[bool] = False

    def values_at(self, others: Parameters) -> Array:
        """Return the values to try when the other parameters are these."""
        return self.values

    def grown(self, curve: Curve) -> "Axis | None":
        """Return a longer axis, if values beyond an edge are worth trying."""
        return None

    def is_open(self, edge: Edge, curve: Curve) -> bool:
        """Tell whether a choice on this edge suggests that the grid is too short."""
        return False


class OpenAxis(Axis):
    """Values that may well stop short of the best one, on either side."""

    def is_open(self, edge: Edge, curve: Curve) -> bool:
        return True


@dataclass(frozen=True)
class GrowingAxis(Axis):
    """Ascending values, which grow by the factor `step` while an edge scores best."""

    step: float
    lower_extensions: int = 0
    upper_extensions: int = 0
    may_grow: ClassVar[bool] = True

    def grown(self, curve: Curve) -> Axis | None:
        if not curve.lead > LEAST_GAIN:
            return None
        if curve.best == len(self.values) - 1 and self.upper_extensions < MOST_EXTENSIONS:
            values = np.append(self.values, self.values[-1] * self.step)
            return replace(self, values=values, upper_extensions=self.upper_extensions + 1)
        if curve.best == 0 and self.lower_extensions < MOST_EXTENSIONS:
            values = np.append(self.values[0] / self.step, self.values)
            return replace(self, values=values, lower_extensions=self.lower_extensions + 1)
        return None

    def is_open(self, edge: Edge, curve: Curve) -> bool:
        return bool(curve.lead > CLEAR_GAIN * abs(curve.scores[curve.best]))


#: An axis for each parameter. The first is the penalty, along which fits are solved as a path.
Grid: TypeAlias = dict[str, Axis]


def gamma_axis(typical_gamma: float) -> Axis:
    """Return the default values of γ, for every kernel method."""
    return GrowingAxis(typical_gamma * FIRST_GAMMAS, GAMMA_STEP)


def requests_of(**values: object) -> dict[str, Array]:
    """Return the lists among a CV class's parameters, as arrays. None asks for the default."""
    return {name: np.array(given, float) for name, given in values.items() if given is not None}


def grid_of(defaults: Mapping[str, Callable[[], Axis]], requests: Requests) -> Grid:
    """Return the axes that the user asked for, and the `defaults` for the rest.

    A default is computed only if it is needed, since it may take a pass over the data.
    """
    grid = {}
    for name in {**defaults, **requests}:
        request = requests.get(name)
        if request is None:
            grid[name] = defaults[name]()
        elif isinstance(request, int):
            span = defaults[name]().values
            grid[name] = Axis(np.geomspace(span[0], span[-1], request))
        elif len(request):
            grid[name] = Axis(request)
    return grid
