"""Coefficients against the penalty."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualfit.plot import canvas
from dualfit.runtime.arrays import Array

NAMED, DRAWN, STEPS = 8, 300, 60
LASSO_RANGE = 1e-3


def _draw(ax: Any, alphas: Array, coef: Array, order: Array, names: Sequence[str] | None) -> None:
    """The first in `order` are coloured and named."""
    if len(order) > NAMED:
        ax.plot(alphas, coef[:, order[NAMED:DRAWN]], color="0.75", lw=0.7)
    named = order[:NAMED]
    lines = [
        ax.plot(alphas, coef[:, j], color=f"C{k + (k >= 7)}", lw=1.6)[0]
        for k, j in enumerate(named)
    ]
    ax.axhline(0, color="black", lw=0.6)
    canvas.legend(ax, lines, [f"x{j}" if names is None else names[j] for j in named], loc="best")
    ax.set(xscale="log", xlabel="alpha", ylabel="coefficient")


def _strongest(coef: Array) -> Array:
    return np.argsort(-abs(coef).sum(axis=0), kind="stable")


def path(model: Any, *, names: Sequence[str] | None = None, ax: Any = None) -> Any:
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
    ax, coef = canvas.axes(ax), model.coef_path_
    names = getattr(model, "feature_names_in_", None) if names is None else names
    _draw(ax, canvas.searched_alphas(model), coef, _strongest(coef), names)
    ax.axvline(model.alpha_, color="black", ls="dashed", lw=1)
    ax.set_title(f"{type(model).__name__} path")
    return ax


def paths(X: Any, y: Any, *, names: Sequence[str] | None = None, ax: Any = None) -> Any:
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
    from dualfit.data.regression import Regression, design_of
    from dualfit.estimators import inputs
    from dualfit.runtime.threads import thread_count
    from dualfit.solvers.lasso import elastic_net
    from dualfit.solvers.least_squares import Limits

    names = getattr(X, "columns", None) if names is None else names
    X = inputs.matrix(X, "X")
    y = inputs.targets(None, y, X.shape[0], several=False)
    problem = Regression(design_of(X, None, True, thread_count()), y[:, None])
    ax, zeros = canvas.axes(ax, 2), np.zeros(STEPS)
    l1 = (elastic_net.largest_useful_l1(problem, False) or 1.0) * np.geomspace(
        1.2, LASSO_RANGE, STEPS
    )
    l2 = (problem.design.squared_norms.max() or 1.0) * np.geomspace(1e3, 1e-3, STEPS)
    ridge, lasso = (
        elastic_net.solve(problem, *pair, False, Limits()).coef.T
        for pair in [(zeros, l2), (l1, zeros)]
    )
    _draw(ax[0], l2, ridge, _strongest(lasso), names)
    _draw(ax[1], l1 / len(y), lasso, _strongest(lasso), names)
    ax[0].set_title("Ridge shrinks every coefficient")
    ax[1].set_title("LASSO sets them to zero in turn")
    ax[1].sharey(ax[0])
    ax[1].autoscale()
    return ax
