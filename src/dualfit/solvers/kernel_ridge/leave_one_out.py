"""Exact leave-one-out errors of kernel ridge: yᵢ less its prediction from the other rows.

One eigendecomposition serves every λ. But its rounding is relative to the heaviest rows, so very
uneven weights take an inverse for each λ.
"""

import numpy as np

from dualfit.linalg.lapack import pivoted_cholesky
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.kernel_ridge.operator import COPY_WORK, EIGEN_WORK, Operator

NEGLIGIBLE = 1e-9  # of λ: a pivot below it changes no error's leading digits
LOW_RANK = 0.85  # of the rows: below it, a factor saves more of the decomposition than it costs
UNEVEN_WEIGHTS = 1e4  # the largest over the least, at which light rows have lost four digits
INVERSE_WORK = 1.5  # times n³, in multiply-adds
# eps times the condition number. Beyond this, errors may be wrong in their third digit.
MOST_ROUNDING = 1e-2


def leave_one_out(A: Operator, lam: Array, budget: Budget) -> tuple[Array, list[Status]]:
    """Return the errors, rows × λ × targets, and each λ's status. Only CONVERGED has errors."""
    errors = np.zeros((A.n, len(lam), A.targets.n_targets))
    statuses = [Status.TIME_LIMIT] * len(lam)
    weights = A.root[:, 0] ** 2
    is_uneven = weights.max() > UNEVEN_WEIGHTS * weights.min()
    work = (INVERSE_WORK if is_uneven else EIGEN_WORK) * A.n**3 + COPY_WORK * A.n**2
    if not A.has_time(budget, 1, work):
        return errors, statuses
    if not is_uneven:
        trace = weights @ A.kernel.magnitudes[A.rows] ** 2
        is_sound = EPS * trace < MOST_ROUNDING * lam
        if is_sound.any():
            errors[:, is_sound] = _by_eigenvectors(A, lam[is_sound])
        return errors, [Status.CONVERGED if sound else Status.STALLED for sound in is_sound]
    K = A.kernel_block()
    for k, penalty in enumerate(lam):
        if A.has_time(budget, 0, work):
            errors[:, k], condition = _by_inverse(A, K, penalty / weights)
            statuses[k] = Status.CONVERGED if EPS * condition < MOST_ROUNDING else Status.STALLED
    return errors, statuses


def _by_eigenvectors(A: Operator, lam: Array) -> Array:
    """Return each rᵢ / (1 − Hᵢᵢ), for the hat matrix H."""
    M = A.matrix()
    B = A.targets.B
    u = A.mean_direction
    if (factor := _low_rank_factor(A, M, lam.min())) is not None:
        # H = uuᵀ + U diag(1 / (values + λ)) Uᵀ, where UUᵀ = M.
        values, V = np.linalg.eigh(factor.T @ factor)
        U = factor @ V
        inverse = 1 / (np.maximum(values, 0)[:, None] + lam)
        complement = 1 - u * u - (U * U) @ inverse
        residual = B[:, None] - np.tensordot(U, inverse[:, :, None] * (U.T @ B)[:, None], 1)
    else:
        # I − H = λ (M + λ)⁻¹, off the direction u.
        if A.has_intercept:
            # Lift u above every other eigenvalue, and above the rounding that centring left.
            size = np.linalg.norm(M) + A.root[:, 0] ** 2 @ abs(A.kernel.diagonal[A.rows])
            M += (2 * size or 1) * u * u.T
        values, U = np.linalg.eigh(M)
        if A.has_intercept:
            values = values[:-1]
            U = U[:, :-1]
        shrinkage = lam / (values[:, None] + lam)
        complement = (U * U) @ shrinkage
        residual = np.tensordot(U, shrinkage[:, :, None] * (U.T @ B)[:, None], 1)
    return np.asarray(residual / (complement * A.root)[:, :, None])


def _low_rank_factor(A: Operator, M: Array, least: float) -> Array | None:
    """Return a pivoted Cholesky factor of M, if its rank is low enough to pay."""
    if not A.kernel.is_trusted:  # a factor would drop even the slightly negative eigenvalues
        return None
    noise = max(NEGLIGIBLE * least, EPS * M.diagonal().max())
    order, lower = pivoted_cholesky(M.copy(), noise)
    return lower[np.argsort(order)] if lower.shape[1] < LOW_RANK * A.n else None


def _by_inverse(A: Operator, K: Array, ridge: Array) -> tuple[Array, float]:
    """Return each (Gy)ᵢ / Gᵢᵢ, where G inverts K + diag(ridge), bordered for an intercept.

    Return also an estimate of the condition number, after scaling to a unit diagonal.
    """
    n = A.n
    size = n + 1 if A.has_intercept else n
    scales = 1 / np.sqrt(abs(K.diagonal()) + ridge)[:, None]
    M = np.zeros((size, size))
    np.multiply(K, scales, out=M[:n, :n])
    M[:n, :n] *= scales.T
    M[range(n), range(n)] += ridge * scales[:, 0] ** 2
    if A.has_intercept:
        M[n, :n] = M[:n, n] = scales[:, 0] / scales.max()
    try:
        G = np.linalg.inv(M)[:n, :n]
    except np.linalg.LinAlgError:
        return np.zeros(A.targets.B.shape), np.inf
    diagonal = G.diagonal()[:, None]
    errors = G @ (scales * A.targets.B / A.root) / (scales * diagonal)
    return errors, float(np.linalg.norm(M) * abs(diagonal).max())
