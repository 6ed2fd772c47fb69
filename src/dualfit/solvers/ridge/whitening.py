"""Find J with orthonormal A·J, and so A's rank, however ill-conditioned A is.

A Gram matrix resolves only what stands well above its rounding. So accept the columns that a
pivoted Cholesky factor shows clearly independent, subtract their span from the others, and measure
what is left against the data itself. A remainder no larger than the rounding of the data is a null
vector; the rest go round again. Units play no part until the end, where J is made orthogonal to the
null vectors, so that J·JᵀAᵀb is the solution of least penalty in the user's units.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from dualfit.data.double_double import exact_residual
from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import ROUNDINGS
from dualfit.linalg.lapack import pivoted_cholesky, solve_lower
from dualfit.runtime.arrays import EPS, Array, column_dots

# A pivot is accepted above this share of its squared norm. Small problems can afford more passes.
CLEAR_PIVOT, CHEAP_PIVOT = 1e-3, 1e-7
SMALL_WORK = 2e5
MOST_PASSES = 30
LARGEST_DEPENDENT = 1e-10  # whatever its offset, a column that differs by more is its own
LARGEST_MULTIPLIER = 100
UNPENALISED = 1e-9  # such a column's cost for a change in the fit, beside the cheapest other's


class Whitening(NamedTuple):
    J: Array  # columns × rank
    R: Array  # rank × columns, with A = (AJ)R
    project: Callable[[Array], Array]  # takes the null vectors out of a matrix's columns
    basic: Array  # J before that, which is zero on the dependent columns
    null: Array  # the null vectors times `weights`
    weights: Array  # √P, or a trace

    def penalised(self) -> Array:
        """Return M, for which MᵀM = JᵀPJ, without the rows that the null vectors make redundant.

        Those rows would hold only rounding, which hides the least singular values. Reflections
        remove them, and mix no row into another unless a null vector joins the two.
        """
        M, count = self.J * self.weights, self.null.shape[1]
        if not count:
            return M
        order = linalg.qr(self.null.T, mode="r", pivoting=True)[1]
        Q = np.linalg.qr(self.null[order], mode="complete")[0]
        return np.asarray(Q[:, count:].T @ M[order])


def whiten(
    design: LocalMatrix, G: Array, penalty: Array, magnitudes: Array | None = None
) -> Whitening:
    """`magnitudes` replace the design's, if it stands for other data."""
    k, norms = design.n_columns, np.sqrt(design.squared_norms)
    computed = np.hypot(norms, design.drift * design.total_weight**0.5)
    magnitudes = design.magnitudes if magnitudes is None else magnitudes
    is_small = design.stored * k <= SMALL_WORK * 10
    pending = norms.nonzero()[0]
    V, F = np.eye(k)[:, pending], G[np.ix_(pending, pending)]  # F is the Gram matrix of A·V
    J, R, null = np.empty((k, 0)), np.empty((0, k)), np.empty((k, 0))
    sizes, threshold = norms[pending], CLEAR_PIVOT if is_small else CHEAP_PIVOT

    def noise(V: Array, own_norms: Array) -> Array:
        stored = np.minimum(ROUNDINGS * EPS * (magnitudes @ abs(V)), LARGEST_DEPENDENT * own_norms)
        return np.maximum(stored, 2 * ROUNDINGS * EPS * (computed @ abs(V)))

    for _ in range(MOST_PASSES):
        order, lower = pivoted_cholesky(F / sizes / sizes[:, None], threshold)
        rank = lower.shape[1]
        lower, pending, V = lower * sizes[order, None], pending[order], V[:, order]
        accepted = solve_lower(lower[:rank], V[:, :rank].T).T
        J, R = np.hstack([J, accepted]), np.vstack([R, np.zeros((rank, k))])
        R[len(R) - rank :, pending] = lower.T
        pending, V = pending[rank:], V[:, rank:] - accepted @ lower[rank:].T
        if not len(pending):
            break
        pull, F = design.through(V, lambda _, E: (E, E.T @ E))
        sizes, within = np.sqrt(F.diagonal()), J.T @ pull
        V, F = V - J @ within, F - within.T @ within
        R[:, pending] += within
        real = F.diagonal() > noise(V, norms[pending]) ** 2
        null = np.hstack([null, V[:, ~real]])
        pending, V, F, sizes = pending[real], V[:, real], F[np.ix_(real, real)], sizes[real]
        threshold = CLEAR_PIVOT
    else:
        null = np.hstack([null, V])

    weights = _norm_weights(penalty, norms)
    if not null.shape[1]:
        return Whitening(J, R, lambda M: M, J, null, weights)
    if design.is_local and design.stored * null.shape[1] <= SMALL_WORK:
        zeros = np.zeros((design.n_rows, null.shape[1]))
        for _ in range(2):
            null += J @ (J.T @ exact_residual(design, zeros, null, np.zeros(1)).pull)
    null = _well_conditioned(_cleaned(null, norms) * weights)
    project = _projector(null, weights)
    projected = project(project(project(J)))  # each leaves its own rounding
    return Whitening(projected, R, project, J, null, weights)


def _cleaned(null: Array, norms: Array) -> Array:
    """Zero what is mere rounding: on a column of tiny units, it would pass for a large entry."""
    shares = abs(null) * norms[:, None]
    return np.where(shares > ROUNDINGS * EPS * shares.sum(axis=0), null, 0.0)


def _norm_weights(penalty: Array, norms: Array) -> Array:
    """√P, with a trace for unpenalised columns, so that dependent ones still share evenly."""
    root, is_free = np.sqrt(penalty), (penalty == 0) & (norms > 0)
    costs = (root / (norms + 1e-300))[(penalty > 0) & (norms > 0)]
    trace = UNPENALISED * norms[is_free].min() * costs.min() if is_free.any() and len(costs) else 1
    return np.where(penalty > 0, root, trace)[:, None]


def _projector(N: Array, root: Array) -> Callable[[Array], Array]:
    factor = linalg.cho_factor(N.T @ N)
    return lambda M: M - N @ linalg.cho_solve(factor, N.T @ (M * root)) / root


def _well_conditioned(N: Array) -> Array:
    """The same span, with an identity for some rows and no large entry, by exchanging pivots.

    On entry, each vector is alone in some row: that of the column that it shows dependent.
    """
    alone = np.count_nonzero(N, axis=1) == 1
    own = abs(N[alone]).max(axis=0, initial=0)
    N = N / np.where(own > 0, own, np.sqrt(column_dots(N, N)))
    while True:
        row, column = np.unravel_index(abs(N).argmax(), N.shape)
        if abs(N[row, column]) <= LARGEST_MULTIPLIER:
            return N
        pivot = N[:, column] / N[row, column]
        removed = np.outer(pivot, N[row])
        N -= removed
        N[abs(N) <= 4 * ROUNDINGS * EPS * abs(removed)] = 0
        N[:, column] = pivot
