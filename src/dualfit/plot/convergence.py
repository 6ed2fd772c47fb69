"""The primal and dual objectives, closing in on the optimum."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dualfit.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dualfit.estimators.textbook_svm import SVMSolution

HEADROOM = 3  # early primal values may be huge: show up to this many times the dual's rise


def gap(fit: SVMSolution, *, ax: Axes | None = None) -> Axes:
    """Draw both objectives of `solve_svm`, round by round, and their relative gap.

    Parameters
    ----------
    fit : SVMSolution
        A result of `solve_svm`.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The picture.

    Examples
    --------
    >>> import dualfit
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = dualfit.plot.gap(dualfit.solve_svm(X, y == 0))
    """
    if not hasattr(fit, "history"):
        raise ValueError("gap needs a result of solve_svm, which keeps its history.")
    ax = canvas.axes(ax)
    primal, dual = np.array(fit.history, float).T
    primal = np.where(np.isfinite(primal), primal, np.nan)
    rounds = np.arange(1, len(dual) + 1)
    ax.fill_between(rounds, dual, primal, color="0.9")
    lines = ax.plot(rounds, primal, "o-", ms=4, label="primal")
    lines += ax.plot(rounds, dual, "o-", ms=4, label="dual")
    reach = HEADROOM * max(dual[-1] - dual.min(), abs(dual[-1]) / 10)
    if primal[~np.isnan(primal)].max(initial=-np.inf) > dual[-1] + reach > dual[-1]:
        ax.set_ylim(dual.min() - reach / 20, dual[-1] + reach)
    right = ax.twinx()
    relative = np.maximum((primal - dual) / (abs(dual[-1]) or 1), np.finfo(float).eps)
    lines += right.semilogy(rounds, relative, ":", color="black", label="relative gap (right)")
    right.set_ylabel("relative gap")
    canvas.legend(ax, [(line, line.get_label()) for line in lines])
    ax.locator_params("x", integer=True)
    ax.set(xlabel="round", ylabel="objective", title="The optimum lies between the two")
    return ax
