"""The problems as textbooks state them: no intercept, and no scaling by the number of rows."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualfit.data.forms import design_of
from dualfit.data.regression import Regression
from dualfit.data.used_columns import UsedColumns
from dualfit.estimators import inputs
from dualfit.estimators.parameters import NON_NEGATIVE, NON_NEGATIVES, check_value
from dualfit.estimators.squares_model import RULES
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import Certificate, warn_unless_converged
from dualfit.runtime.threads import interruptibly, is_large, thread_count
from dualfit.solvers.lasso import elastic_net
from dualfit.solvers.least_squares import Limits


@dataclass(frozen=True)
class Solution:
    """`coef` is h, with a column for each signal if x has, and a first axis for a path of λ.

    `lam` is λ as it was given, and `penalty` is "l2" for ridge and "l1" for LASSO.
    """

    coef: Array
    certificate: Certificate
    lam: float | Array = field(default=0.0, repr=False)
    penalty: str = field(default="l2", repr=False)


def solve_least_squares(D: Matrix, x: ArrayLike, **options: Any) -> Solution:
    """Minimise ½‖x − Dh‖², with the least ‖h‖ if that leaves a choice.

    Parameters
    ----------
    D : array-like or sparse matrix of shape (m, k)
        The dictionary, or design matrix.
    x : array-like of shape (m,) or (m, n_signals)
        One signal, or one in each column.
    **options : dict
        `sample_weight`, `penalty_factor`, `positive`, `tol`, `max_iter`, `time_limit`, `verbose`
        and `n_jobs`, as in `Ridge` and `Lasso`.

    Returns
    -------
    Solution
        `coef` is h, with a column for each signal if x has, and `certificate` is its proof.

    Examples
    --------
    >>> import dualfit
    >>> dualfit.solve_least_squares([[1, 1]], [4]).coef.round(9)
    array([2., 2.])
    """
    return solve_ridge(D, x, 0.0, **options)


def solve_ridge(D: Matrix, x: ArrayLike, lam: ArrayLike, **options: Any) -> Solution:
    """Minimise ½‖x − Dh‖² + ½λ‖h‖².

    Parameters
    ----------
    D : array-like or sparse matrix of shape (m, k)
        The dictionary, or design matrix.
    x : array-like of shape (m,) or (m, n_signals)
        One signal, or one in each column.
    lam : float or sequence of float
        λ. A sequence gives the coefficients a first axis.
    **options : dict
        `sample_weight`, `penalty_factor`, `positive`, `tol`, `max_iter`, `time_limit`, `verbose`
        and `n_jobs`, as in `Ridge` and `Lasso`.

    Returns
    -------
    Solution
        `coef` is h, with a column for each signal if x has, and `certificate` is its proof.

    Examples
    --------
    >>> import dualfit
    >>> dualfit.solve_ridge([[1, 0], [0, 1]], [6, 3], 2).coef.round(9)
    array([2., 1.])
    """
    return _solve(D, x, lam, 0.0, **options)


def solve_lasso(D: Matrix, x: ArrayLike, lam: ArrayLike, **options: Any) -> Solution:
    """Minimise ½‖x − Dh‖² + λ‖h‖₁.

    Parameters
    ----------
    D : array-like or sparse matrix of shape (m, k)
        The dictionary, or design matrix.
    x : array-like of shape (m,) or (m, n_signals)
        One signal, or one in each column.
    lam : float or sequence of float
        λ. A sequence gives the coefficients a first axis.
    **options : dict
        `sample_weight`, `penalty_factor`, `positive`, `tol`, `max_iter`, `time_limit`, `verbose`
        and `n_jobs`, as in `Ridge` and `Lasso`.

    Returns
    -------
    Solution
        `coef` is h, with a column for each signal if x has, and `certificate` is its proof.

    Examples
    --------
    >>> import dualfit
    >>> dualfit.solve_lasso([[1, 0], [0, 1]], [6, 1], 2).coef.round(9)
    array([4., 0.])
    """
    return _solve(D, x, lam, 1.0, **options)


def _solve(
    D: Matrix,
    x: ArrayLike,
    lam: ArrayLike,
    l1_share: float,
    /,
    *,
    sample_weight: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    positive: bool = False,
    tol: float = 1e-8,
    max_iter: int | None = None,
    time_limit: float | None = None,
    verbose: bool = False,
    n_jobs: int | None = None,
    **unknown: object,
) -> Solution:
    """Check the arguments, and solve with this share of each λ on ‖h‖₁ and the rest on ½‖h‖²."""
    if unknown:
        raise TypeError(f"The solver has no option {min(unknown)!r}.")
    for name, value in locals().copy().items():
        if name in RULES:
            check_value("the solver", name, value, RULES[name])
    lam = lam[()] if isinstance(lam, np.ndarray) else lam
    check_value("the solver", "lam", lam, NON_NEGATIVE | NON_NEGATIVES)
    path = np.array(lam, np.float64, ndmin=1)
    D = inputs.matrix(D, "D")
    signals = inputs.numbers(x, "x")
    m, k = D.shape
    if len(signals) != m or not signals.size:
        raise ValueError(f"D has {m} rows, so x must too, but its shape is {signals.shape}.")
    weights = None if sample_weight is None else inputs.row_weights(sample_weight, m)
    factors = inputs.penalty_factors(penalty_factor, k)

    columns = UsedColumns.of(D)
    design = design_of(columns.restrict(D), weights, False, thread_count(n_jobs))
    factors = None if factors is None else columns.narrow(factors)
    problem = Regression(design, signals.reshape(m, -1), factors)
    order = np.argsort(-path, kind="stable")  # a path starts from its largest λ
    l1 = l1_share * path[order]
    l2 = (1 - l1_share) * path[order]
    with Budget(time_limit, verbose, len(path) * problem.n_targets) as budget:
        limits = Limits(tol, max_iter, None, budget)
        work = partial(elastic_net.solve, problem, l1, l2, positive, limits)
        fit = interruptibly(work, is_large(m, k))

    certificate = fit.certificate()
    warn_unless_converged(certificate)
    coef = columns.widen(fit.coef.T).reshape(len(path), -1, k).transpose(0, 2, 1)
    coef = coef[np.argsort(order)] if np.ndim(lam) else coef[0]
    coef = coef[..., 0] if signals.ndim == 1 else coef
    given = path if np.ndim(lam) else float(path[0])
    return Solution(coef, certificate, given, "l1" if l1_share else "l2")
