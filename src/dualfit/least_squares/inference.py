"""Statistics of a fitted linear model, from its digest alone."""

import math
from dataclasses import dataclass

import numpy as np

from dualfit.least_squares import primal
from dualfit.least_squares.digest import Digest
from dualfit.least_squares.whitening import whiten
from dualfit.runtime.arrays import Array

IDENTIFIED = 1e-6  # how nearly a coefficient must lie in the span of the rows
NO_FACTOR = "This fit kept no factor of X, since X was too large, or too wide, to factor."


def eigenvalues(digest: Digest, factors: Array | None) -> Array:
    """The non-zero ones of AP⁻¹Aᵀ, from the largest down; infinite for unpenalised directions."""
    values = digest.curvature.row_eigenvalues()
    if digest.curvature.has_root:
        with np.errstate(divide="ignore"):
            values = 1 / primal.decompose(digest.problem(factors)).s
    if values is None:
        raise AttributeError(NO_FACTOR)
    return np.sort(values)[::-1]


def _table(header: list[str], labels: list[str], columns: list[Array]) -> str:
    # A feature's name must not be able to steer the terminal.
    labels = [label if label.isprintable() else repr(label) for label in labels]
    width = max(map(len, [header[0], *labels]))
    lines = [header[0].ljust(width) + "".join(f"{title:>14}" for title in header[1:])]
    for label, *values in zip(labels, *columns, strict=True):
        lines.append(label.ljust(width) + "".join(f"{value:14.6g}" for value in values))
    return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class LeastSquaresSummary:
    """Each array has an entry for each of `names`: the intercept, if any, then the features.

    A coefficient that the data do not determine has NaN for its standard error.
    """

    names: list[str]
    coef: Array
    std_error: Array
    t: Array
    p: Array
    interval: Array  # a lower and an upper end for each
    confidence: float
    r_squared: float
    adjusted_r_squared: float
    residual_std: float
    observations: float
    residual_df: float
    rank: int
    condition_number: float

    def __repr__(self) -> str:
        level = f"{self.confidence:.4g}"
        header = ["", "coef", "std error", "t", "p", f"{level} low", f"{level} high"]
        columns = [self.coef, self.std_error, self.t, self.p, *self.interval.T]
        return (
            f"{_table(header, self.names, columns)}\n"
            f"R² {self.r_squared:.6g} (adjusted {self.adjusted_r_squared:.6g}), residual standard "
            f"deviation {self.residual_std:.6g} on {self.residual_df:g} degrees of freedom\n"
            f"{self.observations:g} observations, rank {self.rank}, "
            f"condition number {self.condition_number:.3g}"
        )


@dataclass(frozen=True, repr=False)
class RidgeSummary:
    """Along each principal direction, ridge keeps the share `shrinkage` = σ² / (σ² + alpha)."""

    alpha: float
    singular_values: Array
    shrinkage: Array
    effective_df: float  # the sum of the shrinkage, which leaves out the intercept
    r_squared: float

    def __repr__(self) -> str:
        labels = [str(k + 1) for k in range(len(self.shrinkage))]
        table = _table(
            ["direction", "σ", "shrinkage"], labels, [self.singular_values, self.shrinkage]
        )
        return (
            f"{table}\nalpha {self.alpha:g}, effective degrees of freedom "
            f"{self.effective_df:.6g}, R² {self.r_squared:.6g}"
        )


def _r_squared(squares: float, total_squares: float) -> float:
    return 1 - squares / total_squares if total_squares else math.nan


def ridge_summary(
    digest: Digest, factors: Array | None, alpha: float, squares: float, target: int
) -> RidgeSummary:
    values = eigenvalues(digest, factors)
    shrinkage = 1 / (1 + alpha / values)
    r_squared = _r_squared(squares, float(digest.total_squares[target]))
    return RidgeSummary(alpha, np.sqrt(values), shrinkage, float(shrinkage.sum()), r_squared)


def _variances(digest: Digest) -> Array:
    """Of the intercept and the coefficients, for unit noise: the diagonal of (XᵀWX)⁻¹."""
    if not digest.curvature.has_root:  # wide: nothing is determined
        return np.full(len(digest.x.origin) + 1, np.nan)
    problem, mean = digest.problem(None), digest.x.value
    norms, G = np.sqrt(problem.design.squared_norms), problem.normal_equations[0]
    J, R, _ = whiten(problem.design, G, norms**2, problem.magnitudes)
    along_mean = mean @ J
    variances = np.append(1 / digest.weight + along_mean @ along_mean, (J * J).sum(axis=1))
    if len(R) < len(mean):
        missed = abs(along_mean @ R - mean) > IDENTIFIED * (abs(mean) + norms / digest.weight**0.5)
        variances[np.append(missed.any(), abs(1 - (J * R.T).sum(axis=1)) > IDENTIFIED)] = np.nan
    return variances


def least_squares_summary(
    digest: Digest,
    names: list[str],
    coef: Array,
    squares: float,
    target: int,
    confidence: float,
    weights: str,
) -> LeastSquaresSummary:
    """`names` and `coef` start with the intercept, which is dropped if none was fitted."""
    from scipy.special import stdtr, stdtrit

    singular_values, first = np.sqrt(eigenvalues(digest, None)), int(not digest.centred)
    are_counts = weights == "frequency" or (weights == "auto" and digest.has_whole_weights)
    observations, rank = digest.weight if are_counts else digest.count, len(singular_values)
    df = max(observations - rank - digest.centred, 0)
    noise = math.sqrt(squares / df) if df else math.nan
    coef, errors = coef[first:], noise * np.sqrt(_variances(digest))[first:]
    with np.errstate(divide="ignore", invalid="ignore"):
        t = coef / errors
    reach = stdtrit(df, (1 + confidence) / 2) * errors
    r_squared = _r_squared(squares, float(digest.total_squares[target]))
    is_full = rank == len(digest.x.origin)
    return LeastSquaresSummary(
        names=names[first:],
        coef=coef,
        std_error=errors,
        t=t,
        p=2 * stdtr(df, -abs(t)),
        interval=np.column_stack([coef - reach, coef + reach]),
        confidence=confidence,
        r_squared=r_squared,
        adjusted_r_squared=1 - (1 - r_squared) * (observations - digest.centred) / (df or math.nan),
        residual_std=noise,
        observations=observations,
        residual_df=df,
        rank=rank,
        condition_number=float(singular_values[0] / singular_values[-1]) if is_full else math.inf,
    )
