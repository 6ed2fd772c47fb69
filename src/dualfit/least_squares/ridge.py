"""Choose among the ridge solvers: primal, dual or iterative, as the shape and the memory ask."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from dualfit.design.matrix import Design
from dualfit.least_squares import dual, iterative, primal
from dualfit.least_squares.problem import Fit, Limits, Regression, is_wide
from dualfit.least_squares.spectrum import Spectrum
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.certificate import TIME

MATRIX_COPIES = 8  # of the Gram matrix's size, at the worst moment of a direct solve
STEP_WORK = 60  # a stored value's time in a step of CG, in multiply-adds of a factorisation
BATCHED_SHARE = 0.25  # of a step's time, for each further solution
FEWEST_STEPS = 150  # CG rarely needs fewer, so it is not tried on a smaller allowance
FACTORS_PER_PATH = 10  # an eigendecomposition's time
STEPS_PER_COLUMN = 20
GRID_BELOW, GRID_ABOVE = 1e-5, 1e3  # times the least and the largest eigenvalue
THREADED_BLAS_SIZE = 1000  # below this, NumPy's and SciPy's BLAS threads only slow each other


def direct_bytes(design: Design) -> float:
    return 8.0 * MATRIX_COPIES * min(design.n_rows, design.n_columns) ** 2


def _step_work(design: Design) -> int:
    return STEP_WORK * (design.stored + 4 * design.n_columns)


def steps_worth_a_factor(design: Design) -> float:
    """How many steps of CG take as long as a direct solve."""
    if not memory.fits(direct_bytes(design)):
        return np.inf
    if not design.is_sparse:
        return 0
    size = min(design.n_rows, design.n_columns)
    factor_work = (
        size**3 / 6 + 300 * size**2 + 20 * design.stored**2 / max(design.n_rows, design.n_columns)
    )
    return float(factor_work / _step_work(design))


def blas_for(design: Design) -> AbstractContextManager[None]:
    return serial_blas(min(design.n_rows, design.n_columns) < THREADED_BLAS_SIZE)


def solve(
    problem: Regression, lam: Array, limits: Limits | None = None, *, keep: bool = False
) -> Fit:
    """Solution j is for `lam[j]` and for target j modulo their number. `keep` the residual?"""
    design, limits = problem.design, limits or Limits()
    batch = 1 + (len(lam) - 1) * BATCHED_SHARE
    allowance = steps_worth_a_factor(design) / batch
    most_steps = limits.max_iter or STEPS_PER_COLUMN * min(design.n_rows, design.n_columns)
    if not design.is_local:  # its first pass has made a Gram matrix, if that pays
        allowance = 0 if problem.has_gram else max(allowance, FEWEST_STEPS)
    if allowance >= FEWEST_STEPS:
        fit = iterative.solve(problem, lam, limits, int(min(allowance, most_steps)))
        if fit.converged.all() or allowance >= most_steps or fit.note == TIME:
            return fit
    with blas_for(design):
        if not is_wide(design.n_rows, design.n_columns):
            return primal.solve(problem, lam, keep)
        if (solved := dual.solve(problem, lam)) is not None:
            return solved
        # Rotating fills in a sparse design, which is worth many more steps.
        allowance = design.n_rows**2 * design.n_columns / _step_work(design) / batch
        if design.is_sparse and allowance >= FEWEST_STEPS and lam.all() and problem.penalty.all():
            fit = iterative.solve(problem, lam, limits, int(min(allowance, most_steps)))
            if fit.converged.all() or fit.note == TIME:
                return fit
        rotation = dual.Rotation(problem)
        return rotation.fit_back(primal.solve(rotation.problem, lam, keep))


def _shrunk(directions_times: Callable[[Array], Array], Z: Array, s: Array, lam: Array) -> Array:
    rank, targets = Z.shape
    Z = Z[:, None, :] / (1 + s[:, None] * lam)[:, :, None]
    H = directions_times(Z.reshape(rank, len(lam) * targets))
    return H.reshape(len(H), len(lam), targets).transpose(1, 0, 2)


class FactoredPath(NamedTuple):
    directions: Array
    coordinates: Array
    s: Array
    lam: Array

    def coefficients(self) -> Array:
        return _shrunk(lambda Z: self.directions @ Z, self.coordinates, self.s, self.lam)


class Path:
    """One decomposition, for every λ in a range; `least` is None for a range not yet chosen."""

    def __init__(self, problem: Regression, least: float | None, largest: float) -> None:
        design = problem.design
        memory.require(
            direct_bytes(design),
            f"A ridge path on {design.n_rows} × {design.n_columns}",
            "Give an integer cv and a list of alphas, which are then solved iteratively.",
        )
        self.problem, self._rotation = problem, None
        spectrum: Spectrum | dual.RowSpectrum | None = None
        if (
            is_wide(design.n_rows, design.n_columns)
            and (spectrum := dual.decompose(problem, least)) is None
        ):
            self._rotation = dual.Rotation(problem)
            self.problem = self._rotation.problem
        self.spectrum = spectrum or primal.decompose(self.problem, largest)
        # Uᵀb: the targets' coordinates in the spectrum's orthonormal basis.
        if isinstance(self.spectrum, Spectrum):
            self.coordinates = self.spectrum.coordinates(self.problem)
        else:
            self.coordinates = self.spectrum.U.T @ problem.B

    def _directions_times(self, Z: Array) -> Array:
        spectrum, problem = self.spectrum, self.problem
        if isinstance(spectrum, Spectrum):
            H = spectrum.directions @ Z
        else:
            alpha = spectrum.U @ (Z * spectrum.s[:, None])
            H = problem.design.transposed_times(alpha) / problem.penalty[:, None]
        return self._rotation.back(H) if self._rotation else H

    def coefficients(self, lam: Array) -> Array:
        """λ × columns × targets, straight from the decomposition."""
        return _shrunk(self._directions_times, self.coordinates, self.spectrum.s, lam)

    def compact(self, lam: Array) -> "Array | FactoredPath":
        """The coefficients, or their factors if those are smaller."""
        rank, targets = self.coordinates.shape
        if len(lam) * targets <= rank:
            return self.coefficients(lam)
        directions = self._directions_times(np.eye(rank))
        return FactoredPath(directions, self.coordinates, self.spectrum.s, lam)

    def grid(self, count: int) -> Array:
        """From a λ that shrinks no direction noticeably to one that leaves next to nothing."""
        s = self.spectrum.s[self.spectrum.s > 0]
        if not len(s):
            return np.geomspace(GRID_BELOW, GRID_ABOVE, count)
        least = GRID_BELOW / s.max()
        if not isinstance(self.spectrum, Spectrum):
            least = max(least, 1 / s.min() / dual.DOUBLE_CONDITION)
        return np.geomspace(least, GRID_ABOVE / s.min(), count)

    def solve(self, lam: Array, *, keep: bool = False) -> Fit:
        """Refined and certified, as `solve` is."""
        if isinstance(self.spectrum, Spectrum):
            fit = primal.solve(self.problem, lam, keep, self.spectrum)
            return self._rotation.fit_back(fit) if self._rotation else fit
        solved = dual.solve(self.problem, lam, self.spectrum)
        assert solved is not None
        return solved
