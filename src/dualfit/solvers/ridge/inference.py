"""Standard errors, shrinkage and R² of a fitted linear model, from its `Statistics`."""

import math
from dataclasses import dataclass

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.solvers.ridge.statistics import Statistics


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
    statistics: Statistics, alpha: float, squares: float, target: int
) -> RidgeSummary:
    """Summarise one `target`, whose residual has these `squares`."""
    values = statistics.eigenvalues
    shrinkage = 1 / (1 + alpha / values)
    r_squared = _r_squared(squares, float(statistics.total_squares[target]))
    return RidgeSummary(alpha, np.sqrt(values), shrinkage, float(shrinkage.sum()), r_squared)


def least_squares_summary(
    statistics: Statistics,
    names: list[str],
    coef: Array,
    variances: Array,
    squares: float,
    target: int,
    confidence: float,
    weights: str,
) -> LeastSquaresSummary:
    """Summarise one `target`. `names`, `coef` and `variances` start with the intercept."""
    from scipy.special import stdtr, stdtrit

    singular_values = np.sqrt(statistics.eigenvalues)
    rank = len(singular_values)
    is_full = rank == len(coef) - 1
    are_counts = weights == "frequency" or (weights == "auto" and statistics.has_whole_weights)
    observations = statistics.weight if are_counts else statistics.count
    parameters = rank + 1 if statistics.centred else rank
    df = max(observations - parameters, 0)
    noise = math.sqrt(squares / df) if df else math.nan
    fitted = slice(0 if statistics.centred else 1, None)
    coef = coef[fitted]
    errors = noise * np.sqrt(variances[fitted])
    with np.errstate(divide="ignore", invalid="ignore"):
        t = coef / errors
    half_width = stdtrit(df, (1 + confidence) / 2) * errors
    r_squared = _r_squared(squares, float(statistics.total_squares[target]))
    total_df = observations - 1 if statistics.has_constant else observations
    inflation = total_df / (df or math.nan)
    return LeastSquaresSummary(
        names=names[fitted],
        coef=coef,
        std_error=errors,
        t=t,
        p=2 * stdtr(df, -abs(t)),
        interval=np.column_stack([coef - half_width, coef + half_width]),
        confidence=confidence,
        r_squared=r_squared,
        adjusted_r_squared=1 - (1 - r_squared) * inflation,
        residual_std=noise,
        observations=observations,
        residual_df=df,
        rank=rank,
        condition_number=float(singular_values[0] / singular_values[-1]) if is_full else math.inf,
    )
