"""Choose among the ridge solvers: primal, dual or iterative, as the shape and the memory ask."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.data.regression import Regression, is_wide
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.status import Status
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.ridge import dual, iterative, primal, rotation
from dualfit.solvers.ridge.rotation import Rotation
from dualfit.solvers.ridge.spectrum import Spectrum

MATRIX_COPIES = 8  # of the Gram matrix's size, at the worst moment of a direct solve
STEP_WORK = 60  # a stored value's time in a step of CG, in multiply-adds of a factorisation
BATCHED_SHARE = 0.25  # of a step's time, for each further solution
FEWEST_STEPS = 150  # CG rarely needs fewer, so it is not tried on a smaller allowance
FACTORS_PER_PATH = 10  # an eigendecomposition's time
PATH_OVERHEAD = 2e7  # a millisecond in Python, in multiply-adds
FACTORS_PER_ROTATION = 12  # its own factor, the rotated problem's Gram matrix, and its whitening
NEARLY_SQUARE = 1.5  # columns for each row, up to which a rotation saves less than it costs
FACTORS_PER_WHITENING = 4
QR_WORK = 20  # for each row squared and each column: pivoting keeps half of it from matrix products
STEPS_PER_COLUMN = 20
GRID_BELOW, GRID_ABOVE = 1e-5, 1e3  # times the least and the largest eigenvalue
THREADED_BLAS_SIZE = 1000  # below this, NumPy's and SciPy's BLAS threads only slow each other


def direct_bytes(design: LocalMatrix) -> float:
    return 8.0 * MATRIX_COPIES * min(design.n_rows, design.n_columns) ** 2


def _step_work(design: LocalMatrix) -> int:
    return STEP_WORK * (design.stored + 4 * design.n_columns)


def _factor_work(design: LocalMatrix) -> float:
    """Count the multiply-adds of a Gram matrix on the shorter side, and of its factor."""
    size, length = sorted((design.n_rows, design.n_columns))
    gram_work = 20 * design.stored**2 / length if design.is_sparse else design.stored * size / 2
    return size**3 / 6 + 300 * size**2 + gram_work


def steps_worth_a_factor(design: LocalMatrix) -> float:
    """How many steps of CG take as long as a direct solve."""
    if not memory.fits(direct_bytes(design)):
        return np.inf
    return _factor_work(design) / _step_work(design) if design.is_sparse else 0


def path_work(design: LocalMatrix) -> float:
    """Count the multiply-adds of a `Path`."""
    return FACTORS_PER_PATH * _factor_work(design) + PATH_OVERHEAD


def blas_for(design: LocalMatrix) -> AbstractContextManager[None]:
    return serial_blas(min(design.n_rows, design.n_columns) < THREADED_BLAS_SIZE)


class _Direct(NamedTuple):
    """A direct method. `solve` returns None if the method proves not to apply."""

    solve: Callable[[], Fit | None]
    work: float  # multiply-adds
    size: float  # bytes


def _direct_methods(problem: Regression, lam: Array, limits: Limits, keep: bool) -> list[_Direct]:
    """List them in the order in which to try them."""
    design = problem.design
    work, size = _factor_work(design), direct_bytes(design)
    in_primal = partial(primal.solve, problem, lam, limits, keep)
    if not is_wide(design.n_rows, design.n_columns):
        return [_Direct(in_primal, work, size)]
    methods = [_Direct(partial(dual.solve, problem, lam, limits), work, size)]
    if design.is_sparse and (ratio := design.n_columns / design.n_rows) <= NEARLY_SQUARE:
        return [*methods, _Direct(in_primal, FACTORS_PER_WHITENING * work, size * ratio**2)]
    for basis in rotation.bases_for(design):
        rotated = partial(rotation.solve, basis, problem, lam, limits, keep)
        method = _Direct(rotated, FACTORS_PER_ROTATION * work, size)
        if basis is rotation.qr_basis:
            qr_work = QR_WORK * design.n_rows**2 * design.n_columns
            method = _Direct(rotated, method.work + qr_work, size + rotation.qr_bytes(design))
        methods.append(method)
    return methods


def solve(
    problem: Regression, lam: Array, limits: Limits | None = None, *, keep: bool = False
) -> Fit:
    """Solution j is for `lam[j]` and for target j modulo their number. `keep` the residual?"""
    limits = limits or Limits()
    fit = _by_each_method(problem, lam, limits, keep)
    return _mended(fit, problem, lam, limits, keep) if len(lam) > 1 and np.ptp(lam) else fit


def _mended(fit: Fit, problem: Regression, lam: Array, limits: Limits, keep: bool) -> Fit:
    """Give each λ that a shared spectrum left short a factor of its own.

    A λ some 1e30 times a column's squared norm magnifies the rounding of the spectrum's directions.
    """
    if fit.status is not Status.STALLED:
        return fit
    targets = problem.n_targets
    for value in np.unique(lam[~fit.converged]):
        own = _by_each_method(problem, np.full(targets, value), limits, keep)
        for j in np.flatnonzero((lam == value) & ~fit.converged).tolist():
            if own.converged[j % targets]:
                fit.put(j, own, j % targets)
    return fit


def _by_each_method(problem: Regression, lam: Array, limits: Limits, keep: bool) -> Fit:
    """Try one method after another, until one converges.

    Before each direct method, a sparse design gets conjugate gradients for as long as that method
    would take. They also take over from any that time or memory does not allow.
    """
    design = problem.design
    step_work = _step_work(design) * (1 + (len(lam) - 1) * BATCHED_SHARE)
    most_steps = limits.max_iter or STEPS_PER_COLUMN * min(design.n_rows, design.n_columns)
    fits: list[Fit] = []
    is_ruled_out, given_steps = False, 0
    for method in _direct_methods(problem, lam, limits, keep):
        allowance = int(method.work / step_work) if design.is_sparse else 0
        if not design.is_local:  # its first pass has made a Gram matrix, if that pays
            allowance = 0 if problem.has_gram else max(allowance, FEWEST_STEPS)
        is_ruled_out = not (memory.fits(method.size) and limits.budget.affords(method.work))
        if not is_ruled_out and allowance >= FEWEST_STEPS and given_steps < most_steps:
            given_steps = min(allowance, most_steps)
            fits.append(fit := iterative.solve(problem, lam, limits, given_steps))
            if fit.converged.all() or given_steps == limits.max_iter:
                return fit
            is_ruled_out = not limits.budget.affords(method.work)
        if is_ruled_out:
            break
        with blas_for(design):
            found = method.solve()
        if found is not None and found.converged.all():
            return found
        fits += [] if found is None else [found]
        is_ruled_out = found is None
    if is_ruled_out and not (fits and (given_steps == most_steps or limits.budget.expired())):
        fits.append(iterative.solve(problem, lam, limits, most_steps))
    best = min(fits, key=lambda fit: (not fit.converged.all(), fit.primal.sum()))
    if not best.converged.all() and limits.budget.expired():
        best.status = Status.TIME_LIMIT
    return best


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
        self.whole = self.problem = problem  # `problem` is the one that is decomposed
        self._rotation: Rotation | None = None
        spectrum: Spectrum | dual.RowSpectrum | None = None
        if is_wide(design.n_rows, design.n_columns):
            spectrum = dual.decompose(problem, least)
            for basis in rotation.bases_for(design) if spectrum is None else ():
                if (rotated := Rotation.of(problem, basis)) is not None:
                    self._rotation, self.problem = rotated, rotated.problem
                    break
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
            H = problem.design.rmatmul(alpha) / problem.penalty[:, None]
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
        limits = Limits()
        fit: Fit | None
        if isinstance(self.spectrum, Spectrum):
            system = primal.decomposed(self.problem, lam, self.spectrum)
            system = self._rotation.lifted(system) if self._rotation else system
            fit = primal.refine(self.whole, lam, system, limits, keep)
        else:
            fit = dual.solve(self.whole, lam, limits, self.spectrum)
        assert fit is not None
        return _mended(fit, self.whole, lam, limits, keep)
