"""Exact leave-one-out errors of ridge, for every λ from one decomposition.

Leaving row i out turns its residual rᵢ into rᵢ / (1 − Hᵢᵢ), for the hat matrix H. In the
spectrum's basis U, with lost = λs / (1 + λs),

    r = (b − UUᵀb) + U · lost · Uᵀb,     1 − Hᵢᵢ = (1 − ‖Uᵢ‖² − wᵢ/W) + Σⱼ Uᵢⱼ² lostⱼ.

The bracketed parts do not depend on λ, and are zero for a row that least squares interpolates.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import BLOCK_VALUES
from dualfit.data.regression import Regression
from dualfit.data.shards import stacked
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.threads import split
from dualfit.solvers.ridge.path import Path, path_work

INTERPOLATED = 1e-13  # 1 − ‖Uᵢ‖² below this is rounding
DOUBTFUL = 1e-7  # 1 − Hᵢᵢ below this has lost half its digits, so the row is really left out
MOST_REFIT_WORK = 2e10  # multiply-adds, about a second's
FEWEST_REFITS = 2  # whatever they cost
MANY_TARGETS = 8
MIX_ACCURACY = 1e-11


class Errors(NamedTuple):
    """Of the weighted squared errors, for each λ, and for each target if they are kept apart."""

    mean: Array
    standard_error: Array
    errors: Array | None  # rows × λ × targets, weighted and not squared


class Doubt(NamedTuple):
    """A row whose error by the formula has lost digits, for the least λ at any rate."""

    freedom: float  # 1 − Hᵢᵢ for the largest λ: the less it is, the more λs are in doubt
    row: int


class _Shrinkage(NamedTuple):
    coordinates: Array
    lost: Array
    terms: Array
    mix: Array | None
    is_square: bool


def _mixtures(lost: Array, Z: Array) -> tuple[Array, Array]:
    """lost ≈ basis @ mix. Being smooth in λ, it has far fewer independent columns than λ has."""
    sizes = np.sqrt((Z * Z).sum(axis=1, keepdims=True))
    sizes += 1e-3 * sizes.max() + 1e-300
    scale = np.sqrt(((lost * sizes) ** 2).sum(axis=0)) + 1e-300
    left, values, right = np.linalg.svd(lost * sizes / scale, full_matrices=False)
    rank = max(np.count_nonzero(values > MIX_ACCURACY * values[0]), 1)
    return left[:, :rank] * values[:rank] / sizes, right[:rank] * scale


def leave_one_out(path: Path, lam: Array, *, apart: bool, keep: bool) -> Errors:
    problem, s, Z = path.problem, path.spectrum.s, path.coordinates
    design, n, t = problem.design, problem.design.n_rows, problem.n_targets
    if keep:
        memory.require(8.0 * n * len(lam) * t, "Each row's error", "Use fewer alphas, or set cv.")
    # For λ = 0, the limit from above.
    lost = s[:, None] * np.maximum(lam, 1e-30 / (s.max(initial=0) or 1))
    lost /= 1 + lost
    basis, mix = _mixtures(lost, Z) if t >= MANY_TARGETS and len(s) else (lost, None)
    terms = (basis[:, :, None] * Z[:, None, :]).reshape(len(s), basis.shape[1] * t)
    is_square = len(s) + design.centred >= design.count
    survey = partial(
        _survey, path.spectrum, _Shrinkage(Z, lost, terms, mix, is_square), apart, keep
    )
    first, second, kept, doubtful = problem.total(partial(survey, {}))
    if design.is_local and len(rows := _rows_to_refit(path.whole, doubtful)):
        refits = {row: _refitted_error(path.whole, row, lam) for row in rows}
        first, second, kept, _ = survey(refits, problem)
    mean = first / n
    spread = np.sqrt(np.maximum(second / n - mean**2, 0) / (n - 1))
    return Errors(mean, spread, stacked(kept) if keep else None)


def left_out_predictions(path: Path, lam: Array, errors: Array) -> Array:
    """Turn the weighted `errors` into predictions. A row of no weight is left out of every fit."""
    problem, root = path.whole, path.whole.design.root
    errors = errors / np.where(root > 0, root, 1)[:, None, None]
    if not root.all():
        H = path.coefficients(lam)

        def of_weightless(part: Regression) -> tuple[list[Array]]:
            rows = np.flatnonzero(part.design.root == 0)
            return ([part.errors(part.design.X[rows], part.Y[rows], H)],)

        errors[root == 0] = np.concatenate(problem.total(of_weightless)[0])
    return problem.Y[:, None] - errors


def _survey(
    spectrum: Any,
    shrinkage: _Shrinkage,
    apart: bool,
    keep: bool,
    refits: dict[int, Array],
    problem: Regression,
) -> tuple[Array, Array, list[Array], list[Doubt]]:
    """The sums of the squared errors and of their squares, the errors, and the doubtful rows."""
    (Z, lost, terms, mix, is_square), design = shrinkage, problem.design
    (n, t), length = problem.B.shape, lost.shape[1]
    kept = np.empty((n, length, t)) if keep else None
    share = design.root**2 / design.total_weight * design.centred
    doubtful: list[Doubt] = []

    def moments(rows: slice | Array, errors: Array) -> tuple[Array, Array]:
        if kept is not None:
            kept[rows] = errors
        if apart or t == 1:
            errors *= errors
            return np.einsum("ilt->lt", errors), np.einsum("ilt,ilt->lt", errors, errors)
        squares = np.einsum("ilt,ilt->il", errors, errors)[:, :, None] / t
        return squares.sum(axis=0), (squares * squares).sum(axis=0)

    def block(rows: slice, U: Array) -> tuple[Array, Array]:
        squares = U * U
        outside = 1 - np.einsum("ij->i", squares) - share[rows]
        is_outside = (outside > INTERPOLATED) & (not is_square)
        residual = (problem.B[rows] - U @ Z) * is_outside[:, None]
        freedom = squares @ lost
        freedom += np.where(is_outside, outside, 1e-100)[:, None]
        if not (is_square and spectrum.s.all() and problem.penalty.all()):
            near = (outside < DOUBTFUL).nonzero()[0]
            near = near[freedom[near].min(axis=1) < DOUBTFUL]
            doubtful.extend(map(Doubt, freedom[near].max(axis=1), (rows.start + near).tolist()))
        errors = (U @ terms).reshape(len(U), -1, t)
        if mix is None:
            errors += residual[:, None]
            errors /= freedom[:, :, None]
        else:
            weights = np.column_stack([np.ones(length), mix.T]) / freedom[:, :, None]
            errors = weights @ np.concatenate([residual[:, None], errors], axis=1)
        errors[[row - rows.start for row in refits if rows.start <= row < rows.stop]] = 0
        return moments(rows, errors)

    first, second = spectrum.sum_over_basis(design, block, length * t)
    if refits:
        extra = moments(np.array(list(refits)), np.array(list(refits.values())))
        first, second = first + extra[0], second + extra[1]
    return first, second, [] if kept is None else [kept], doubtful


def _nonzero_counts(design: LocalMatrix) -> Array:
    """Count each column's non-zeros, among the rows with weight."""
    counts = np.zeros(design.n_columns)
    for rows in split(design.n_rows, design.stored // BLOCK_VALUES):
        counts += np.sign(design.root[rows]) @ (design.X[rows] != 0)
    return counts


def _rows_to_refit(problem: Regression, doubtful: list[Doubt]) -> list[int]:
    """Choose the most doubtful rows, as many as the budget allows.

    A row that is alone in a penalised column, as a rare category's is, needs no refit. Least
    squares interpolates it exactly, so nothing cancels in its formula.
    """
    if not doubtful:
        return []
    design, rows = problem.design, np.array([doubt.row for doubt in sorted(doubtful)])
    is_lone = _nonzero_counts(design) == 1
    is_penalised = problem.penalty > 0
    X = abs(design.X[rows])
    is_interpolated = (X @ (is_lone & is_penalised) > 0) & (X @ (is_lone & ~is_penalised) == 0)
    most = max(int(MOST_REFIT_WORK / path_work(design)), FEWEST_REFITS)
    return sorted(rows[~is_interpolated][:most].tolist())


def _refitted_error(problem: Regression, row: int, lam: Array) -> Array:
    rest = problem.rows(np.delete(np.arange(len(problem.B)), row))
    H = Path(rest, lam.min(), lam.max()).coefficients(lam)
    return rest.errors(problem.design.X[[row]], problem.Y[[row]], H)[0] * problem.design.root[row]
