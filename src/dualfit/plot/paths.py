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

COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8")  # C7 is grey, as unnamed paths are
MOST_DRAWN = 300  # more grey paths would only make a blur
STEPS = 60  # penalties along a path: enough for it to look smooth
# The first and last penalties. LASSO's are multiples of the least one that zeroes every
# coefficient, and ridge's of the largest squared norm of a column.
LASSO_RANGE = 1.2, 1e-3
RIDGE_RANGE = 1e3, 1e-3


def _draw(ax: Axes, alphas: Array, coef: Array, order: Array, names: Sequence[str] | None) -> None:
    """Draw a path for each coefficient. The first in `order` are coloured and named."""
    named = order[: len(COLOURS)]
    if len(order) > len(named):
        ax.plot(alphas, coef[:, order[len(named) : MOST_DRAWN]], color="0.75", lw=0.7)
    lines = [
        ax.plot(alphas, coef[:, j], color=colour, lw=1.6)[0]
        for j, colour in zip(named, COLOURS, strict=False)
    ]
    ax.axhline(0, color="black", lw=0.6)
    canvas.legend(ax, lines, [f"x{j}" if names is None else names[j] for j in named], loc="best")
    ax.set(xscale="log", xlabel="alpha", ylabel="coefficient")


def _strongest(coef: Array) -> Array:
    return np.argsort(-abs(coef).sum(axis=0), kind="stable")


def path(
    model: BaseEstimator, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the coefficients of a fitted `RidgeCV`, `LassoCV` or `ElasticNetCV`, and its alpha.

    Parameters
    ----------
    model : estimator
        A fitted estimator.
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
    """
    if getattr(model, "coef_path_", np.empty(0)).ndim != 2:
        raise ValueError("path needs a fitted RidgeCV, LassoCV or ElasticNetCV with one target.")
    ax = canvas.axes(ax)
    coef = model.coef_path_
    names = getattr(model, "feature_names_in_", None) if names is None else names
    _draw(ax, canvas.searched_alphas(model), coef, _strongest(coef), names)
    ax.axvline(model.alpha_, color="black", ls="dashed", lw=1)
    ax.set_title(f"{type(model).__name__} path")
    return ax


def paths(
    X: ArrayLike,
    y: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    ax: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """Draw the paths of ridge and LASSO side by side, on the same data, with an intercept.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        The target or class of each row.
    names : sequence of str, default=None
        The features' names.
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
    from dualfit.data.forms import design_of
    from dualfit.data.regression import Regression
    from dualfit.estimators import inputs
    from dualfit.runtime.threads import thread_count
    from dualfit.solvers.lasso import elastic_net
    from dualfit.solvers.least_squares import Limits

    names = getattr(X, "columns", None) if names is None else names
    rows = inputs.matrix(X, "X")
    y = inputs.targets(None, y, rows.shape[0], several=False)
    problem = Regression(design_of(rows, None, True, thread_count()), y[:, None])
    pair = canvas.new_axes(2) if ax is None else ax
    zeros = np.zeros(STEPS)
    l1 = (elastic_net.largest_useful_l1(problem, False) or 1.0) * np.geomspace(*LASSO_RANGE, STEPS)
    l2 = (problem.design.squared_norms.max() or 1.0) * np.geomspace(*RIDGE_RANGE, STEPS)
    ridge = elastic_net.solve(problem, zeros, l2, False, Limits()).coef.T
    lasso = elastic_net.solve(problem, l1, zeros, False, Limits()).coef.T
    left, right = pair[:2]
    _draw(left, l2, ridge, _strongest(lasso), names)
    _draw(right, l1 / len(y), lasso, _strongest(lasso), names)
    left.set_title("Ridge shrinks every coefficient")
    right.set_title("LASSO sets them to zero in turn")
    right.sharey(left)
    right.autoscale()
    return pair
