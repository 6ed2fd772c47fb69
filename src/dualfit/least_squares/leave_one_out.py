"""Exact leave-one-out errors of ridge, for every λ from one decomposition.

Leaving row i out turns its residual rᵢ into rᵢ / (1 − Hᵢᵢ), for the hat matrix H. In the
spectrum's basis U, with lost = λs / (1 + λs),

    r = (b − UUᵀb) + U · lost · Uᵀb,     1 − Hᵢᵢ = (1 − ‖Uᵢ‖² − wᵢ/W) + Σⱼ Uᵢⱼ² lostⱼ.

The bracketed parts do not depend on λ, and are zero for a row that least squares interpolates.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dualfit.design.shards import stacked
from dualfit.least_squares.problem import Regression
from dualfit.least_squares.ridge import Path
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array

INTERPOLATED = 1e-13  # 1 − ‖Uᵢ‖² below this is rounding
DOUBTFUL = 1e-7  # 1 − Hᵢᵢ below this has lost half its digits, so the row is really left out
MOST_REFIT_WORK = 1e10
MANY_TARGETS = 8
MIX_ACCURACY = 1e-11


class Errors(NamedTuple):
    """Of the weighted squared errors, for each λ, and for each target if they are kept apart."""

    mean: Array
    standard_error: Array
    errors: Array | None  # rows × λ × targets, weighted and not squared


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
    if design.is_local and 0 < len(doubtful) * design.stored * (len(s) + 1) <= MOST_REFIT_WORK:
        refits = {row: _refitted_error(problem, row, lam) for row in sorted(doubtful)}
        first, second, kept, _ = survey(refits, problem)
    mean = first / n
    spread = np.sqrt(np.maximum(second / n - mean**2, 0) / (n - 1))
    return Errors(mean, spread, stacked(kept) if keep else None)


def _survey(
    spectrum: Any,
    shrinkage: _Shrinkage,
    apart: bool,
    keep: bool,
    refits: dict[int, Array],
    problem: Regression,
) -> tuple[Array, Array, list[Array], list[int]]:
    """The sums of the squared errors and of their squares, the errors, and the doubtful rows."""
    (Z, lost, terms, mix, is_square), design = shrinkage, problem.design
    (n, t), length = problem.B.shape, lost.shape[1]
    kept = np.empty((n, length, t)) if keep else None
    share = design.root**2 / design.total_weight * design.centred
    doubtful: list[int] = []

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
            doubtful.extend((rows.start + near[freedom[near].min(axis=1) < DOUBTFUL]).tolist())
        errors = (U @ terms).reshape(len(U), -1, t)
        if mix is None:
            errors += residual[:, None]
            errors /= freedom[:, :, None]
        else:
            weights = np.column_stack([np.ones(length), mix.T]) / freedom[:, :, None]
            errors = weights @ np.concatenate([residual[:, None], errors], axis=1)
        errors[[row - rows.start for row in refits if rows.start <= row < rows.stop]] = 0
        return moments(rows, errors)

    first, second = spectrum.map_basis(design, block, length * t)
    if refits:
        extra = moments(np.array(list(refits)), np.array(list(refits.values())))
        first, second = first + extra[0], second + extra[1]
    return first, second, [] if kept is None else [kept], doubtful


def _refitted_error(problem: Regression, row: int, lam: Array) -> Array:
    rest = problem.rows(np.delete(np.arange(len(problem.B)), row))
    H = Path(rest, lam.min(), lam.max()).coefficients(lam)
    return rest.errors(problem.design.X[[row]], problem.Y[[row]], H)[0] * problem.design.root[row]
