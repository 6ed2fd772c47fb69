"""Ridge by preconditioned conjugate gradients, for designs too large in both directions to factor.

Since AᵀA + λP ⪰ λP, the gap is at most ½ gᵀ(λP)⁻¹g. Without a penalty on every column there is no
such bound, and the smallest curvature that the iteration has met stands in for λ.
"""

import contextlib
import math
from collections.abc import Generator
from typing import Any

import numpy as np
from scipy import linalg

from dualfit.design.heavy import heavy_columns
from dualfit.design.matrix import BATCH, Design
from dualfit.least_squares.problem import Fit, Limits, Regression
from dualfit.runtime.arrays import Array, column_dots
from dualfit.runtime.certificate import TIME
from dualfit.runtime.conjugate import conjugate_step
from dualfit.runtime.threads import parallel_map, split

STEPS = "It stopped at max_iter; raise max_iter or the penalty, or scale the columns."
ESTIMATE = "With no penalty on some columns, the gap of conjugate gradients is an estimate."
RITZ_EVERY = 20
RITZ_MARGIN = 100  # the least curvature met may well exceed the least there is
# Rows for each column that the preconditioner scales, in a tall design and in a wide one.
ROWS_PER_SCALED_COLUMN = 10, 200


def _flattened_diagonal(problem: Regression) -> Array:
    """AᵀA's diagonal, but flat over the lesser columns: scaling them would scatter the cluster
    of eigenvalues that a wide design has at λ."""
    design, squares = problem.design, problem.design.squared_norms
    scaled = design.n_rows // ROWS_PER_SCALED_COLUMN[design.n_columns > design.n_rows]
    position = max(len(squares) - 1 - scaled, 0)
    least = squares[squares > 0].min(initial=1.0)
    return np.maximum(squares, max(np.partition(squares, position)[position], least))


def _least_ritz_value(steps: list[tuple[float, float]]) -> float:
    """Of the Lanczos matrix that the steps' coefficients define."""
    length, turn = np.array(steps).T
    diagonal = 1 / length + np.append(0, turn[:-1] / length[:-1])
    beside = np.sqrt(turn[:-1]) / length[:-1]
    return max(float(linalg.eigvalsh_tridiagonal(diagonal, beside, "i", (0, 0))[0]), 1e-300)


def _gap_without_heavy(design: Design, pull: Array, bounds: Array) -> Array:
    """For any z, the gap is at most ½‖z‖² plus the bound for g − Aᵀz. Cancel g's heavy part."""
    heavy = heavy_columns(design.squared_norms, design.n_rows)
    if not len(heavy):
        return np.full(pull.shape[1], np.inf)
    part, norms = design.columns(heavy), np.sqrt(design.squared_norms[heavy, None])
    G = part.gram(np.zeros((design.n_rows, 1)))[0] / norms / norms.T
    z = part.times(np.linalg.lstsq(G, pull[heavy] / norms)[0] / norms)
    rest = pull - design.transposed_times(z)
    return np.asarray(column_dots(z, z) + column_dots(rest, rest * bounds)) / 2


def solve(problem: Regression, lam: Array, limits: Limits, most_steps: int) -> Fit:
    """Stop when the fitted values are within `tol` of the optimum's, relative to the target."""
    design, penalties = problem.design, np.outer(lam, problem.penalty).T
    goals = limits.tol**2 * problem.total_squares[problem.cycle(len(lam))] / 2
    H, diagonal = np.zeros(penalties.shape, order="F"), _flattened_diagonal(problem)
    if limits.start is not None and limits.start.shape == H.shape and penalties.all():
        H[:] = limits.start
    pulls, bounds = problem.gradient(H, False)[0] - penalties * H, np.empty_like(H)
    batches = split(len(lam), -(-len(lam) // BATCH))
    threads = design.threads // math.gcd(design.threads, len(batches))  # within a batch

    def descend(j: int) -> Generator[Array, Array, None]:
        """Yields each direction, and is sent its product with AᵀA."""
        h, pull, penalty = H[:, j], pulls[:, j].copy(), penalties[:, j]
        # Without a penalty, only unscaled steps stay at the minimum norm.
        inverse = 1 / (diagonal + penalty) if lam[j] else np.ones(len(h))
        scales = np.array([penalty, inverse, 1 / penalty if penalty.all() else inverse])
        direction, least = inverse * pull, 1.0 if penalty.all() else 1e-30
        energy, size = float((pull * direction).sum()), float((pull * pull * scales[2]).sum())
        steps: list[tuple[float, float]] = []
        while size > least * goals[j] and len(steps) < most_steps and not limits.watch.expired():
            bent = yield direction
            length, turn, energy, size = conjugate_step(h, pull, direction, bent, scales, energy)
            if length == 0:
                break
            steps.append((length, turn))
            if not penalty.all() and len(steps) % RITZ_EVERY == 1:
                least = _least_ritz_value(steps) / RITZ_MARGIN
            limits.watch.report([j], "gap", size / least / 2, goals[j])
        bounds[:, j], taken[j] = scales[2] / least, len(steps)

    def run(batch: slice) -> None:
        answers: dict[Any, Any] = dict.fromkeys(map(descend, range(batch.start, batch.stop)))
        while True:
            asked = {}
            for one, answer in answers.items():
                with contextlib.suppress(StopIteration):
                    asked[one] = one.send(answer)
            if not asked:
                return
            answers = dict(
                zip(asked, design.normal_times(list(asked.values()), threads), strict=True)
            )

    taken = [0] * len(lam)
    parallel_map(run, batches, design.threads // threads)
    steps = max(taken)
    pull, squares, residual = problem.gradient(H, True)
    pull -= penalties * H
    gap = (pull * pull * bounds).sum(axis=0) / 2
    if design.is_local and (gap > goals).any():
        gap = np.minimum(gap, _gap_without_heavy(design, pull, bounds))
    fit = problem.fit(H, lam, pull, squares, gap, steps)
    fit.gap = np.minimum(fit.gap, fit.primal)  # the objective is never negative
    fit.converged, fit.residual = fit.gap <= goals, residual
    if fit.converged.all():
        fit.note = "" if penalties.all() else ESTIMATE
    else:
        fit.note = TIME if limits.watch.expired() else STEPS if steps == most_steps else ""
    return fit
