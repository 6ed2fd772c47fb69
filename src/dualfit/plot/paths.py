"""Coefficients against the penalty."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dualfit.plot import canvas
from dualfit.runtime.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike
    from sklearn.base import BaseEstimator

    from dualfit.estimators.textbook import Solution

COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8")  # C7 is grey, as unnamed paths are
MOST_DRAWN = 300  # more grey paths would only make a blur
MOST_TICKS = 8  # powers of ten that fit under an axis
STEPS = 60  # penalties along a path: enough for it to look smooth
# The first and last penalties. LASSO's are multiples of the least one that zeroes every
# coefficient, and ridge's of the largest squared norm of a column.
LASSO_RANGE = 1.2, 1e-3
RIDGE_RANGE = 1e3, 1e-3


def _draw(
    ax: Axes, alphas: Array, coef: Array, order: Array, names: Sequence[str] | None
) -> list[canvas.Entry]:
    """Draw a path for each coefficient. The first in `order` are coloured, and have entries."""
    if names is not None and len(names) != len(order):
        raise ValueError(f"There are {len(order)} coefficients, but {len(names)} names.")
    named = order[: len(COLOURS)]
    others = []
    if len(order) > len(named):
        others = ax.plot(alphas, coef[:, order[len(named) : MOST_DRAWN]], color="0.75", lw=0.7)
    entries: list[canvas.Entry] = []
    for j, colour in zip(named, COLOURS, strict=False):
        (line,) = ax.plot(alphas, coef[:, j], color=colour, lw=1.6)
        entries.append((line, f"x{j}" if names is None else list(names)[j]))
    if others:
        entries.append((others[0], f"{len(order) - len(named):,} more"))
    ax.axhline(0, color="black", lw=0.6)
    if alphas.min() > 0:
        ax.set_xscale("log")
    elif np.ptp(np.diff(alphas)) > alphas.max() / len(alphas) / 2:
        # They are not evenly spaced. No penalty then stands a decade to the left of the least.
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(alphas[alphas > 0].min())))
        ax.set_xlim(0, alphas.max())
        ax.locator_params("x", numticks=MOST_TICKS)
    ax.set(xlabel="alpha", ylabel="coefficient")
    return entries


def _strongest(coef: Array) -> Array:
    return np.argsort(-abs(coef).sum(axis=0), kind="stable")


def path(
    model: BaseEstimator | Solution, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each coefficient against the penalty.

    Parameters
    ----------
    model : Solution or estimator
        A result of `solve_ridge` or `solve_lasso` for several λ, or a fitted `RidgeCV`, `LassoCV`
        or `ElasticNetCV`.
    names : sequence of str, default=None
        The features' names.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The picture.

    Examples
    --------
    >>> import dualfit
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> ax = dualfit.plot.path(dualfit.LassoCV().fit(X, y))
    >>> ax = dualfit.plot.path(dualfit.solve_ridge(X, y, [0, 0.01, 0.1, 1, 10]))
    """
    from dualfit.estimators.textbook import Solution

    if isinstance(model, Solution):
        return _solution_path(model, names, ax)
    if getattr(model, "coef_path_", np.empty(0)).ndim != 2:
        raise ValueError(
            "path needs a result of solve_ridge or solve_lasso, or a fitted RidgeCV, LassoCV or "
            "ElasticNetCV with one target."
        )
    ax = canvas.axes(ax)
    coef = model.coef_path_
    names = getattr(model, "feature_names_in_", None) if names is None else names
    entries = _draw(ax, canvas.searched_alphas(model), coef, _strongest(coef), names)
    chosen = ax.axvline(model.alpha_, color="black", ls="dashed", lw=1)
    canvas.legend(ax, [*entries, (chosen, f"alpha = {model.alpha_:.3g}")])
    ax.set_title(f"{type(model).__name__} path")
    return ax


def _solution_path(fit: Solution, names: Sequence[str] | None, ax: Axes | None) -> Axes:
    lam = np.ravel(fit.lam)
    if len(lam) < 2 or fit.coef.ndim != 2:
        raise ValueError(
            "path needs one signal and several λ, as from solve_ridge(D, x, [0, 0.01, 1, 100])."
        )
    ax = canvas.axes(ax)
    order = np.argsort(lam)
    names = [f"h[{j}]" for j in range(fit.coef.shape[1])] if names is None else names
    canvas.legend(ax, _draw(ax, lam[order], fit.coef[order], _strongest(fit.coef), names))
    ax.set(xlabel="λ", title="LASSO path" if fit.penalty == "l1" else "Ridge path")
    return ax


def paths(
    X: ArrayLike,
    y: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    fit_intercept: bool = True,
    ax: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """Draw the paths of ridge and LASSO side by side, on the same data.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        The target or class of each row.
    names : sequence of str, default=None
        The features' names.
    fit_intercept : bool, default=True
        Whether both models have an intercept, which is not penalised or drawn.
    ax : pair of matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    pair of matplotlib Axes
        The pictures.

    Examples
    --------
    >>> import dualfit
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> ridge, lasso = dualfit.plot.paths(X, y)
    """
    names = getattr(X, "columns", None) if names is None else names
    return draw_paths(X, y, names, fit_intercept, ax)


def draw_paths(
    X: ArrayLike,
    y: ArrayLike,
    names: Sequence[str] | None,
    fit_intercept: bool,
    ax: Sequence[Axes] | None,
    as_effects: bool = False,
) -> Sequence[Axes]:
    """Draw both. An effect is a coefficient times its column's spread, so a rare one is small."""
    from dualfit.data.forms import design_of
    from dualfit.data.regression import Regression
    from dualfit.estimators import inputs
    from dualfit.runtime.threads import thread_count
    from dualfit.solvers.lasso import elastic_net
    from dualfit.solvers.least_squares import Limits

    rows = inputs.matrix(X, "X")
    y = inputs.targets(None, y, rows.shape[0], several=False)
    problem = Regression(design_of(rows, None, fit_intercept, thread_count()), y[:, None])
    pair = canvas.new_axes(2) if ax is None else ax
    zeros = np.zeros(STEPS)
    l1 = (elastic_net.largest_useful_l1(problem, False) or 1.0) * np.geomspace(*LASSO_RANGE, STEPS)
    l2 = (problem.design.squared_norms.max() or 1.0) * np.geomspace(*RIDGE_RANGE, STEPS)
    ridge = elastic_net.solve(problem, zeros, l2, False, Limits()).coef.T
    lasso = elastic_net.solve(problem, l1, zeros, False, Limits()).coef.T
    left, right = pair[:2]
    if as_effects:
        spreads = np.sqrt(problem.design.squared_norms / len(y))
        ridge = ridge * spreads
        lasso = lasso * spreads
    order = _strongest(np.vstack([ridge, lasso]))
    canvas.legend(left, _draw(left, l2, ridge, order, names))
    canvas.legend(right, _draw(right, l1 / len(y), lasso, order, names))
    if as_effects:
        for side in left, right:
            side.set_ylabel("coefficient × its column's spread")
    left.set_title("Ridge shrinks every coefficient")
    right.set_title("LASSO sets them to zero in turn")
    right.sharey(left)
    right.autoscale()
    return pair
