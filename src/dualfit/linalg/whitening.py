"""Find J with orthonormal A·J, and so A's rank, however ill-conditioned A is.

A Gram matrix resolves only what stands well above its rounding. So accept the columns that a
pivoted Cholesky factor shows clearly independent, subtract their span from the others, and measure
what is left against the data itself. A remainder no larger than the rounding of the data is a null
vector; the rest go round again. Units play no part until the end, where J is made orthogonal to the
null vectors, so that J·JᵀAᵀb is the solution of least penalty in the user's units. The
test against the data is our own.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg

from dualfit.linalg.lapack import lower_inverse, pivoted_cholesky, solve_lower
from dualfit.runtime.arrays import EPS, ROUNDINGS, Array, column_dots

# A pivot is accepted above this share of its squared norm. The stricter bound costs more passes.
CLEAR_PIVOT = 1e-3
CHEAP_PIVOT = 1e-7
CHEAP_PASS_WORK = 2e6  # multiply-adds: passes this small are too quick to be worth saving
EXACT_WORK = 2e5  # products, up to which double-double costs less than a millisecond
MOST_PASSES = 30  # each gains three digits of a squared norm, and float64 has far fewer to give
LARGEST_DEPENDENT = 1e-10  # whatever its offset, a column that differs by more is its own
LARGEST_MULTIPLIER = 100  # in a basis of the null vectors, whose Gram matrix then factors safely
UNPENALISED = 1e-9  # such a column's cost for a change in the fit, beside the cheapest other's


class Columns(Protocol):
    """What whitening must know of A, besides its Gram matrix."""

    @property
    def stored(self) -> int: ...
    @property
    def squared_norms(self) -> Array: ...
    @property
    def drift(self) -> Array: ...
    @property
    def total_weight(self) -> float: ...
    def through(
        self, H: Array, change: Callable[[slice, Array], tuple[Array, Array]], /
    ) -> tuple[Array, Array]: ...


class Whitening(NamedTuple):
    """A·J is orthonormal, and A = (AJ)R."""

    J: Array  # columns × rank
    R: Array  # rank × columns
    project: Callable[[Array], Array]  # takes the null vectors out of a matrix's columns
    basic: Array  # J before that, which is zero on the dependent columns
    null: Array  # the null vectors times `weights`
    weights: Array  # √P, or a trace

    def penalised(self) -> Array:
        """Return M, for which MᵀM = JᵀPJ, without the rows that the null vectors make redundant.

        Those rows would hold only rounding, which hides the least singular values. Reflections
        remove them, and mix no row into another unless a null vector joins the two.
        """
        M = self.J * self.weights
        nullity = self.null.shape[1]
        if not nullity:
            return M
        order = linalg.qr(self.null.T, mode="r", pivoting=True)[1]
        Q = np.linalg.qr(self.null[order], mode="complete")[0]
        return np.asarray(Q[:, nullity:].T @ M[order])


def whiten(
    A: Columns,
    G: Array,
    penalty: Array,
    magnitudes: Array,
    exact_normal_times: Callable[[Array], Array],
) -> Whitening:
    """Whiten A, given G = AᵀA and a way to multiply by AᵀA in double-double.

    The rounding of each stored column is relative to its entry of `magnitudes`.
    """
    J, R, null = _orthonormalise(A, G, magnitudes)
    norms = np.sqrt(A.squared_norms)
    weights = _norm_weights(penalty, norms)
    if not null.shape[1]:
        return Whitening(J, R, lambda M: M, J, null, weights)
    if A.stored * null.shape[1] <= EXACT_WORK:
        for _ in range(2):
            null -= J @ (J.T @ exact_normal_times(null))
    null = _well_conditioned(_cleaned(null, norms) * weights)
    project = _projector(null, weights)
    projected = project(project(project(J)))  # each leaves its own rounding
    return Whitening(projected, R, project, J, null, weights)


def _orthonormalise(A: Columns, G: Array, magnitudes: Array) -> tuple[Array, Array, Array]:
    """Return J, R and the null vectors, by repeated Cholesky QR with pivoting."""
    k = len(G)
    norms = np.sqrt(A.squared_norms)
    uncentred_norms = np.hypot(norms, A.drift * A.total_weight**0.5)

    def noise(V: Array, own_norms: Array) -> Array:
        """Bound the norms of A·V that the rounding of the data, or of the product, could give."""
        stored = np.minimum(ROUNDINGS * EPS * (magnitudes @ abs(V)), LARGEST_DEPENDENT * own_norms)
        return np.maximum(stored, 2 * ROUNDINGS * EPS * (uncentred_norms @ abs(V)))

    J = np.empty((k, 0))
    R = np.empty((0, k))
    null = np.empty((k, 0))
    # A·V is what is left of the pending columns. Its Gram matrix is F, and its norms are `sizes`.
    pending = norms.nonzero()[0]
    V = np.empty((k, 0))  # in the first pass it is the identity, which is not formed
    F = G.take(pending, 0).take(pending, 1)
    sizes = norms[pending]
    threshold = CLEAR_PIVOT if A.stored * k <= CHEAP_PASS_WORK else CHEAP_PIVOT
    for n_passes in range(MOST_PASSES):
        F /= sizes
        F /= sizes[:, None]
        order, lower = pivoted_cholesky(F, threshold)
        rank = lower.shape[1]
        lower *= sizes[order, None]
        pending = pending[order]
        if n_passes == 0:
            J = accepted = np.zeros((k, rank))
            accepted[pending[:rank]] = lower_inverse(lower[:rank]).T
            R = _at_columns(lower.T, pending, k)
            V = _at_columns(np.eye(len(pending) - rank), pending[rank:], k).T
        else:
            accepted = solve_lower(lower[:rank], V[:, order[:rank]].T).T
            J = np.hstack([J, accepted])
            R = np.vstack([R, _at_columns(lower.T, pending, k)])
            V = V[:, order[rank:]]
        pending = pending[rank:]
        V = V - accepted @ lower[rank:].T
        if not len(pending):
            break

        correlations, F = A.through(V, lambda _, E: (E, E.T @ E))
        sizes = np.sqrt(F.diagonal())
        within = J.T @ correlations
        V = V - J @ within
        F = F - within.T @ within
        R[:, pending] += within

        is_real = F.diagonal() > noise(V, norms[pending]) ** 2
        null = np.hstack([null, V[:, ~is_real]])
        pending = pending[is_real]
        V = V[:, is_real]
        F = F[np.ix_(is_real, is_real)]
        sizes = sizes[is_real]
        threshold = CLEAR_PIVOT
        if not len(pending):
            break
    return J, R, np.hstack([null, V])


def _at_columns(M: Array, places: Array, width: int) -> Array:
    """Return a wider matrix, which has M's columns in these `places`, and zeros in the others."""
    if not M.size:
        return np.zeros((len(M), width))
    sources = np.full(width, -1)
    sources[places] = np.arange(len(places))
    wide = M.take(sources, axis=1)  # several times as quick as assigning to the columns
    wide[:, sources < 0] = 0
    return wide


def _cleaned(null: Array, norms: Array) -> Array:
    """Zero what is mere rounding: on a column of tiny units, it would pass for a large entry."""
    shares = abs(null) * norms[:, None]
    return np.where(shares > ROUNDINGS * EPS * shares.sum(axis=0), null, 0.0)


def _norm_weights(penalty: Array, norms: Array) -> Array:
    """Return √P, with a trace for unpenalised columns, so that dependent ones share evenly."""
    root = np.sqrt(penalty)
    is_free = (penalty == 0) & (norms > 0)
    costs = (root / (norms + 1e-300))[(penalty > 0) & (norms > 0)]
    trace = UNPENALISED * norms[is_free].min() * costs.min() if is_free.any() and len(costs) else 1
    return np.where(penalty > 0, root, trace)[:, None]


def _projector(N: Array, root: Array) -> Callable[[Array], Array]:
    factor = linalg.cho_factor(N.T @ N)
    weighted = (N * root).T
    null = N / root

    def project(M: Array) -> Array:
        along = null @ linalg.cho_solve(factor, weighted @ M, check_finite=False)
        return np.asarray(np.subtract(M, along, out=along))

    return project


def _well_conditioned(N: Array) -> Array:
    """Return the same span, with an identity for some rows and no large entry.

    On entry, each vector is alone in some row: that of the column that it shows dependent. Pivots
    are exchanged from there.
    """
    is_alone = np.count_nonzero(N, axis=1) == 1
    own = abs(N[is_alone]).max(axis=0, initial=0)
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
