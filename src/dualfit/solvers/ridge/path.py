"""One decomposition that gives the ridge coefficients for every λ in a range."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dualfit.data.matrix import DataMatrix
from dualfit.data.regression import Regression, is_wide
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.status import Status
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.ridge import dual, plan, primal, solver
from dualfit.solvers.ridge.batches import in_batches
from dualfit.solvers.ridge.dual_eigenvectors import DualEigenvectors, RowSpectrum
from dualfit.solvers.ridge.generalised_svd import GeneralisedSVD, Spectrum
from dualfit.solvers.ridge.problem import Problem, factor_cost
from dualfit.solvers.ridge.row_basis import Rotation

BORDERED = "bordered_eigenvectors"
FACTORS_PER_PATH = 10  # Cholesky solves that take as long as an eigendecomposition
PATH_OVERHEAD = 2e7  # a millisecond in Python, in multiply-adds
# The ends of a grid, over the least and the largest eigenvalue. Beyond, the model hardly changes.
GRID_BELOW = 1e-5
GRID_ABOVE = 1e3
ROUNDING_CONDITION = 1e20  # columns that cancel to ten digits leave only their rounding


def path_work(design: DataMatrix) -> float:
    """Count the multiply-adds of a `Path`."""
    overhead = PATH_OVERHEAD + design.costs.round_trip
    return factor_cost(design, FACTORS_PER_PATH).work + overhead


def _shrunk(coefficients_of: Callable[[Array], Array], Z: Array, s: Array, lam: Array) -> Array:
    """Shrink the coordinates Z by each λ, and return the coefficients, λ × columns × targets."""
    rank, targets = Z.shape
    Z = Z[:, None, :] / (1 + s[:, None] * lam)[:, :, None]
    H = coefficients_of(Z.reshape(rank, len(lam) * targets))
    return H.reshape(len(H), len(lam), targets).transpose(1, 0, 2)


class FactoredPath(NamedTuple):
    """The coefficients along a path, as factors that are smaller than they are."""

    directions: Array
    coordinates: Array
    s: Array
    lam: Array

    def coefficients(self) -> Array:
        """Return them as λ × columns × targets."""
        return _shrunk(lambda Z: self.directions @ Z, self.coordinates, self.s, self.lam)


class DeferredPath:
    """A path that is larger than its data. It is solved on a copy of those, when first wanted."""

    def __init__(self, solve: Callable[[], Array | FactoredPath]) -> None:
        self._solve = solve

    @cached_property
    def solved(self) -> Array | FactoredPath:
        return self._solve()


class _Decomposition(NamedTuple):
    method: str
    spectrum: Spectrum | RowSpectrum
    rotation: Rotation | None = None  # if the spectrum is of its problem


def _decompose(data: Regression, least: float | None, largest: float) -> _Decomposition:
    """Take the first that applies of the methods that `plan` lists for several λ.

    Here the dual's eigenvectors may have a border, since no statistics are wanted of them.
    """
    design = data.design
    if is_wide(design.n_rows, design.n_columns):
        if (spectrum := RowSpectrum.of(data, least, may_border=True)) is not None:
            name = DualEigenvectors.name if spectrum.border is None else BORDERED
            return _Decomposition(name, spectrum)
        for method in plan.row_bases(design):
            if (rotation := method.rotation(data)) is not None:
                return _Decomposition(method.name, Spectrum.of(rotation.data, largest), rotation)
    return _Decomposition(GeneralisedSVD.name, Spectrum.of(data, largest))


class Path:
    """It serves λ from `least` to `largest`. `least` is None for a range not yet chosen."""

    def __init__(self, problem: Regression, least: float | None, largest: float) -> None:
        design = problem.design
        memory.require(
            factor_cost(design).memory,
            f"A ridge path on {design.n_rows} × {design.n_columns}",
            "Give an integer cv and a list of alphas, which are then solved iteratively.",
        )
        self.method, self.spectrum, self._rotation = _decompose(problem, least, largest)
        self.whole = problem
        self.problem = problem if self._rotation is None else self._rotation.data  # as decomposed
        self.coordinates = self.spectrum.coordinates(self.problem)  # Uᵀb
        self.border = self.spectrum.border if isinstance(self.spectrum, RowSpectrum) else None

    def _coefficients_of(self, Z: Array) -> Array:
        H = self.spectrum.coefficients(self.problem, Z)
        return H if self._rotation is None else self._rotation.back(H)

    def coefficients(self, lam: Array) -> Array:
        """Return them straight from the decomposition, as λ × columns × targets."""
        if isinstance(self.spectrum, RowSpectrum) and self.border is not None:
            return self.spectrum.bordered_coefficients(self.problem, lam)
        return _shrunk(self._coefficients_of, self.coordinates, self.spectrum.s, lam)

    def directions(self) -> Array:
        """Return the coefficients of each direction of a spectrum that has no border."""
        if isinstance(self.spectrum, Spectrum) and self._rotation is None:
            return self.spectrum.directions
        return self._coefficients_of(np.eye(len(self.coordinates)))

    def is_factored(self, lam: Array) -> bool:
        """Tell whether the `directions` are fewer than the solutions along this path."""
        rank, targets = self.coordinates.shape
        return self.border is None and rank < len(lam) * targets

    def compact(self, lam: Array) -> Array | FactoredPath:
        """Return the coefficients, or their factors if those are smaller."""
        if not self.is_factored(lam):
            return self.coefficients(lam)
        return FactoredPath(self.directions(), self.coordinates, self.spectrum.s, lam)

    def grid(self, count: int) -> Array:
        """Go from a λ that shrinks no direction noticeably to one that leaves next to nothing."""
        s = self.spectrum.s
        if isinstance(self.spectrum, Spectrum):
            conditions = self.problem.design.squared_norms @ self.spectrum.directions**2
            s = s[conditions < ROUNDING_CONDITION]
        s = s[s > 0]
        if not len(s):
            return np.geomspace(GRID_BELOW, GRID_ABOVE, count)
        least = GRID_BELOW / s.max()
        if isinstance(self.spectrum, RowSpectrum):
            least = max(least, 1 / s.min() / dual.DOUBLE_CONDITION)
        if self.border is not None:
            s = np.append(s, self.border.s[self.border.s > 0])
        return np.geomspace(least, GRID_ABOVE / s.min(), count)

    def solve(self, lam: Array, *, keep: bool = False) -> Fit:
        """Return a fit that is refined and certified, as `solver.solve` does."""
        problem = Problem.of(self.whole, lam, Limits(), keep)
        if isinstance(self.spectrum, RowSpectrum):
            fit = self.spectrum.refined(problem)
        elif self._rotation is None:
            factor = self.spectrum.factor
            fit = in_batches(
                problem, lambda part, _: primal.refine(part, factor(part.data, part.lam))
            )
        else:
            rotated = self.spectrum.factor(self.problem, lam)
            fit = primal.refine(problem, self._rotation.lifted(rotated))
        fit.method = self.method
        if fit.status is Status.STALLED:
            solver.mend(fit, problem)
        return fit
