"""Exact leave-one-out errors of kernel ridge, for every λ from one eigendecomposition."""

import numpy as np

from dualfit.least_squares.kernel_ridge import Operator
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.lapack import pivoted_cholesky

NEGLIGIBLE = 1e-9  # of λ: a pivot below it changes no error's leading digits
LOW_RANK = 0.85


def leave_one_out(A: Operator, lam: Array) -> Array:
    """Rows × λ × targets: yᵢ less its prediction from the other rows, rᵢ / (1 − Hᵢᵢ)."""
    M, B, u = A.matrix(), A.targets.B, A.mean_direction
    factor = None
    if A.kernel.is_positive_semidefinite(A.rows, A.root[:, 0]):
        noise = max(NEGLIGIBLE * lam.min(), EPS * M.diagonal().max())
        order, lower = pivoted_cholesky(M.copy(), noise)
        factor = lower[np.argsort(order)] if lower.shape[1] < LOW_RANK * A.n else None
    if factor is not None:  # H = uuᵀ + U diag(1 / (values + λ)) Uᵀ, where UUᵀ = M
        values, V = np.linalg.eigh(factor.T @ factor)
        U, inverse = factor @ V, 1 / (np.maximum(values, 0)[:, None] + lam)
        freedom = 1 - u * u - (U * U) @ inverse
        residual = B[:, None] - np.tensordot(U, inverse[:, :, None] * (U.T @ B)[:, None], 1)
    else:  # I − H = λ (M + λ)⁻¹, off the direction u
        if u.any():
            M += (2 * np.linalg.norm(M) + 1) * u * u.T
        values, U = np.linalg.eigh(M)
        values, U = (values[:-1], U[:, :-1]) if u.any() else (values, U)
        lost = lam / (values[:, None] + lam)
        freedom = (U * U) @ lost
        residual = np.tensordot(U, lost[:, :, None] * (U.T @ B)[:, None], 1)
    return np.asarray(residual / (freedom * A.root)[:, :, None])
