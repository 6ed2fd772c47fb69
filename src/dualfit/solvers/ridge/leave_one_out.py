"""Exact leave-one-out errors of ridge, for every λ from one decomposition.

Leaving row i out turns its residual rᵢ into rᵢ / (1 − Hᵢᵢ), for the hat matrix H, as in Allen's
PRESS. In the spectrum's basis U, with shrinkage = λs / (1 + λs),

    r = (b − UUᵀb) + U · shrinkage · Uᵀb,     1 − Hᵢᵢ = (1 − ‖Uᵢ‖² − wᵢ/W) + Σⱼ Uᵢⱼ² shrinkageⱼ.

The bracketed parts do not depend on λ, and are zero for a row that least squares interpolates.
A `border.py` takes a term of low rank off the shrinkage, which is then no longer diagonal.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dualfit.data.matrix import BLOCK_VALUES
from dualfit.data.regression import Regression
from dualfit.data.shards import stacked
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS, Array, Matrix
from dualfit.runtime.threads import split
from dualfit.solvers.ridge.dual_eigenvectors import RowSpectrum
from dualfit.solvers.ridge.filters import Filters, score_precision
from dualfit.solvers.ridge.generalised_svd import Spectrum
from dualfit.solvers.ridge.path import Path, path_work

INTERPOLATED = 1e-13  # 1 − ‖Uᵢ‖² below this is rounding
DOUBTFUL = 1e-7  # 1 − Hᵢᵢ below this has lost half its digits, so the row is really left out
MOST_REFIT_WORK = 2e10  # multiply-adds, about a second's
FEWEST_REFITS = 2  # whatever they cost


class Errors(NamedTuple):
    """Of the weighted squared errors, for each λ, and for each target if they are kept apart."""

    mean: Array
    standard_error: Array
    errors: Array | None  # rows × λ × targets, weighted and not squared


class _Doubt(NamedTuple):
    """A row whose error by the formula has lost digits, for the least λ at any rate."""

    complement: float  # 1 − Hᵢᵢ for the largest λ: the less it is, the more λs are in doubt
    row: int
    errors: Array  # λ × targets


class _Part(NamedTuple):
    """What a run of rows has to tell, besides its sums. Its own first row is number 0."""

    n_rows: int
    doubts: list[_Doubt]
    errors: Array | None


def leave_one_out(path: Path, lam: Array, *, apart: bool, keep: bool) -> Errors:
    """Score each λ, with the targets `apart` or together, and `keep` each row's error if asked."""
    n = path.problem.design.n_rows
    if keep:
        size = 8.0 * n * len(lam) * path.problem.n_targets
        memory.require(size, "Each row's error", "Use fewer alphas, or set cv.")
    squares, fourth_powers, parts = path.problem.total(_Formula.of(path, lam, apart, keep).survey)
    errors = stacked([part.errors for part in parts]) if keep else None

    doubts = []
    first_row = 0
    for part in parts:
        doubts += [doubt._replace(row=first_row + doubt.row) for doubt in part.doubts]
        first_row += part.n_rows
    if doubts:
        doubts.sort(key=lambda doubt: doubt.row)
        doubtful_errors = _mended(path, doubts, lam)
        if errors is not None:
            errors[[doubt.row for doubt in doubts]] = doubtful_errors
        more_squares, more_fourth_powers = _power_sums(doubtful_errors, apart)
        squares = squares + more_squares
        fourth_powers = fourth_powers + more_fourth_powers

    mean = squares / n
    standard_error = np.sqrt(np.maximum(fourth_powers / n - mean**2, 0) / (n - 1))
    return Errors(mean, standard_error, errors)


def left_out_predictions(path: Path, lam: Array, errors: Array) -> Array:
    """Turn the weighted `errors` into predictions. A row of no weight is left out of every fit."""
    problem = path.whole
    root = problem.design.root
    errors = errors / np.where(root > 0, root, 1)[:, None, None]
    if not root.all():
        H = path.coefficients(lam)

        def of_weightless(part: Regression) -> tuple[list[Array]]:
            rows = np.flatnonzero(part.design.root == 0)
            return ([part.errors(part.design.X[rows], part.Y[rows], H)],)

        errors[root == 0] = np.concatenate(problem.total(of_weightless)[0])
    return problem.Y[:, None] - errors


@dataclass(frozen=True)
class _Formula:
    """All that some rows need to compute their errors. It is small enough to send to a worker."""

    spectrum: Spectrum | RowSpectrum
    coordinates: Array  # Uᵀb
    shrinkage: Array  # directions × λ
    filters: Filters  # of the shrinkage
    border: Array | None  # directions × λ × few: each λ's F, whose FFᵀ comes off the shrinkage
    interpolates: bool  # whether least squares fits every row
    apart: bool
    keep: bool

    @classmethod
    def of(cls, path: Path, lam: Array, apart: bool, keep: bool) -> "_Formula":
        design = path.problem.design
        s = path.spectrum.s
        Z = path.coordinates
        lam = np.maximum(lam, 1e-30 / (s.max(initial=0) or 1))  # for 0, the limit from above
        shrinkage = s[:, None] * lam
        shrinkage /= 1 + shrinkage
        border = None
        if path.border is None:
            dtype = np.float64 if keep else score_precision(path.problem)
            filters = Filters.of(shrinkage, Z, dtype)
        else:  # it may cancel most of each product, so those keep all their digits
            filters = Filters(shrinkage, None, Z)
            factors = [value**0.5 * path.border.factors(1 / (1 / s + value))[0] for value in lam]
            border = np.stack(factors, axis=1)
        parameters = len(s) + 1 if design.centred else len(s)
        interpolates = parameters >= design.count
        return cls(path.spectrum, Z, shrinkage, filters, border, interpolates, apart, keep)

    def survey(self, problem: Regression) -> tuple[Array, Array, list[_Part]]:
        """Return the sums of the squares and fourth powers of the errors that are not in doubt."""
        design = problem.design
        n, targets = problem.B.shape
        n_penalties = self.shrinkage.shape[1]
        kept = np.empty((n, n_penalties, targets)) if self.keep else None
        mean_leverage = design.root**2 / design.total_weight if design.centred else np.zeros(n)
        may_cancel = not (self.interpolates and self.spectrum.s.all() and problem.penalty.all())
        doubts: list[_Doubt] = []
        if self.border is not None:
            border_coordinates = np.tensordot(self.border, self.coordinates, (0, 0))

        def block(rows: slice, U: Array) -> tuple[Array, Array]:
            squares = U * U
            outside = 1 - np.einsum("ij->i", squares) - mean_leverage[rows]
            is_outside = (outside > INTERPOLATED) & (not self.interpolates)
            residual = np.zeros((len(U), targets))  # of least squares
            if is_outside.any():
                np.subtract(problem.B[rows], U @ self.coordinates, out=residual)
                residual[~is_outside] = 0
            complement = squares @ self.shrinkage
            complement += np.where(is_outside, outside, 1e-100)[:, None]
            # What is left of the terms of 1 − Hᵢᵢ, as a share of them.
            left = complement if may_cancel else np.ones(complement.shape)
            if self.border is not None:
                UF = np.tensordot(U, self.border, 1)
                left = np.maximum(1 - np.einsum("ilm,ilm->il", UF, UF) / complement, EPS)
                complement *= left
            is_doubtful = outside < DOUBTFUL
            is_doubtful[is_doubtful] = left[is_doubtful].min(axis=1) < DOUBTFUL
            most_left = np.zeros(len(U))
            most_left[is_doubtful] = left[is_doubtful].max(axis=1)
            scales = np.divide(1, complement, out=complement)

            sums = np.zeros((2, n_penalties, targets if self.apart else 1))
            for part, errors in self.filters.blocks(U, residual, scales):
                if self.border is not None:
                    scaled = (UF[part] * scales[part, :, None]).swapaxes(0, 1)
                    errors -= (scaled @ border_coordinates).swapaxes(0, 1)
                for i in np.flatnonzero(is_doubtful[part]).tolist():
                    row = part.start + i
                    doubts.append(_Doubt(most_left[row], rows.start + row, errors[i].astype(float)))
                    errors[i] = 0
                if kept is not None:
                    kept[rows][part] = errors
                for total, term in zip(sums, _power_sums(errors, self.apart), strict=True):
                    total += term
            return sums[0], sums[1]

        width = max(n_penalties, targets) if self.border is None else self.border[0].size
        squares, fourth_powers = self.spectrum.sum_over_basis(design, block, width)
        return squares, fourth_powers, [_Part(n, doubts, kept)]


def _power_sums(errors: Array, apart: bool) -> tuple[Array, Array]:
    """Sum the squared errors over the rows, and their squares. The `errors` may be overwritten."""
    targets = errors.shape[2]
    if apart or targets == 1:
        errors *= errors
        return np.einsum("ilt->lt", errors), np.einsum("ilt,ilt->lt", errors, errors)
    squares = np.einsum("ilt,ilt->il", errors, errors)[:, :, None] / targets
    return squares.sum(axis=0), (squares * squares).sum(axis=0)


def _mended(path: Path, doubts: list[_Doubt], lam: Array) -> Array:
    """Return the doubtful rows' errors, with the most doubtful from refits, as many as pays."""
    problem = path.whole
    errors = np.array([doubt.errors for doubt in doubts])
    rows = np.array([doubt.row for doubt in doubts])
    X, Y, root = problem.values_of(rows)
    order = np.argsort([doubt.complement for doubt in doubts], kind="stable")
    if path.border is None:  # or else they are few, about one for each of its columns at most
        most = max(int(MOST_REFIT_WORK / path_work(problem.design)), FEWEST_REFITS)
        order = order[~_is_interpolated(problem, X)[order]][:most]
    for place in order.tolist():
        refitted = _refitted_error(problem, rows[place], X[[place]], Y[[place]], lam)
        errors[place] = root[place] * refitted
    return errors


def _is_interpolated(problem: Regression, X: Matrix) -> Array:
    """Tell which of the rows X are alone in a penalised column, as a rare category's is.

    Least squares interpolates such a row exactly, so nothing cancels in its formula.
    """
    is_singleton = problem.total(_nonzero_counts)[0] == 1
    is_penalised = problem.penalty > 0
    X = abs(X)
    is_alone = X @ (is_singleton & is_penalised) > 0
    return np.asarray(is_alone & (X @ (is_singleton & ~is_penalised) == 0))


def _nonzero_counts(part: Regression) -> tuple[Array]:
    """Count each column's non-zeros, among the rows with weight."""
    design = part.design
    counts = np.zeros(design.n_columns)
    for rows in split(design.n_rows, design.stored // BLOCK_VALUES):
        counts += np.sign(design.root[rows]) @ (design.X[rows] != 0)
    return (counts,)


def _refitted_error(problem: Regression, row: int, x: Matrix, y: Array, lam: Array) -> Array:
    rest = problem.without(row)
    H = Path(rest, lam.min(), lam.max()).coefficients(lam)
    return np.asarray(rest.errors(x, y, H)[0])
