"""What `summary()` and `singular_` need to know of the rows, in room that grows as the columns."""

from dataclasses import dataclass

import numpy as np

from dualfit.data.dense import DenseMatrix
from dualfit.data.incremental_qr import IncrementalQR
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array, SparseMatrix, column_dots
from dualfit.solvers.ridge.generalised_svd import Spectrum

IDENTIFIED = 1e-6  # how nearly a coefficient must lie in the span of the rows
SPANNED = 1e-9  # of a constant's squared norm, which may lie outside the span of the columns


@dataclass(frozen=True)
class Statistics:
    """A model `has_constant` if it has an intercept, or if its columns add up to one."""

    weight: float
    count: int  # of the rows with weight
    has_whole_weights: bool
    centred: bool
    has_constant: bool
    total_squares: Array  # of each target: about its mean, if the model has a constant
    eigenvalues: Array  # the non-zero ones of AP⁻¹Aᵀ, from the largest; infinite if unpenalised
    variances: Array  # the diagonal of (XᵀWX)⁻¹, with the intercept first; NaN if undetermined

    @classmethod
    def of(cls, factor: IncrementalQR, penalty_factors: Array | None) -> "Statistics":
        """Compute them from a factor that knows its curvature, and has no need of the rows."""
        eigenvalues = np.sort(_eigenvalues(factor, penalty_factors))[::-1]
        level = factor.level
        variances = np.full(len(factor.x.origin) + 1, np.nan)  # wide: nothing is determined
        spans_constant = len(eigenvalues) >= factor.count
        if factor.curvature.has_root:
            problem = factor.problem(None)
            squared_norms = problem.design.squared_norms
            J, R, *_ = problem.whitening(squared_norms)
            variances = _variances(factor, J, R, np.sqrt(squared_norms))
            if level is not None:
                inside = level.x_sums @ J
                spans_constant = inside @ inside >= (1 - SPANNED) * level.weight
        own_constant = level if spans_constant else None
        return cls(
            weight=factor.weight,
            count=factor.count,
            has_whole_weights=factor.has_whole_weights,
            centred=factor.centred,
            has_constant=factor.centred or own_constant is not None,
            total_squares=factor.total_squares if own_constant is None else own_constant.y_squares,
            eigenvalues=eigenvalues,
            variances=variances,
        )


def _eigenvalues(factor: IncrementalQR, penalty_factors: Array | None) -> Array:
    curvature = factor.curvature
    if curvature.rotated is not None:
        rotated, penalty = curvature.rotated
        R = np.vstack([rotated.dense_root(), np.zeros(len(penalty))])
        problem = Regression(DenseMatrix(R, None, False, 1), np.zeros((len(R), 1)), penalty)
        problem.magnitudes = np.sqrt(column_dots(R, R))
    elif curvature.has_root:
        problem = factor.problem(penalty_factors)
    else:
        return curvature.row_eigenvalues()
    with np.errstate(divide="ignore"):
        return 1 / Spectrum.of(problem).s


def contrast_variances(factor: IncrementalQR, C: SparseMatrix) -> tuple[Array, int]:
    """Return the variances of C·(b, w) at unit noise, and the number of independent parameters.

    A variance is NaN if the data do not determine that combination. The factor must have a root.
    """
    problem = factor.problem(None)
    squared_norms = problem.design.squared_norms
    J, R, *_ = problem.whitening(squared_norms)
    dense = C.toarray()
    # With b = ȳ − x̄ᵀw, a combination is a multiple of ȳ and an independent one of w.
    of_mean = dense[:, 0] if factor.centred else np.zeros(len(dense))
    of_coef = dense[:, 1:] - np.outer(of_mean, factor.x.value)
    whitened = of_coef @ J
    variances = of_mean**2 / factor.weight + (whitened * whitened).sum(axis=1)
    if len(R) < len(squared_norms):
        norms = np.sqrt(np.where(squared_norms > 0, squared_norms, 1.0))
        missed = (abs(whitened @ R - of_coef) / norms).max(axis=1)
        sizes = (abs(dense[:, 1:]) + abs(np.outer(of_mean, factor.x.value))) / norms
        variances[missed > IDENTIFIED * sizes.max(axis=1)] = np.nan
    return variances, len(R) + 1 if factor.centred else len(R)


def _variances(factor: IncrementalQR, J: Array, R: Array, norms: Array) -> Array:
    """Return the diagonal of (XᵀWX)⁻¹, given that A·J is orthonormal and A = (AJ)R."""
    mean = factor.x.value
    along_mean = mean @ J
    variances = np.append(1 / factor.weight + along_mean @ along_mean, (J * J).sum(axis=1))
    if len(R) < len(mean):
        missed = abs(along_mean @ R - mean) > IDENTIFIED * (abs(mean) + norms / factor.weight**0.5)
        is_undetermined = abs(1 - (J * R.T).sum(axis=1)) > IDENTIFIED
        variances[np.append(missed.any(), is_undetermined)] = np.nan
    return variances
