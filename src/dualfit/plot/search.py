"""Cross-validated scores against the parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dualfit.plot import canvas
from dualfit.runtime.arrays import Array


def _results(model: Any) -> tuple[dict[str, Array], Array, Array, dict[str, float]]:
    """The parameters that vary, each point's score and its standard error, and the choice."""
    tuning = getattr(model, "report", {}).get("tuning")
    results = tuning["results"] if tuning else getattr(model, "cv_results_", None)
    if not isinstance(results, Mapping):
        if np.ndim(getattr(model, "cv_scores_", 0)) != 1:
            raise ValueError(
                "This needs a model that was tuned by cross-validation, with one penalty."
            )
        return (
            {"alpha": canvas.searched_alphas(model)},
            model.cv_scores_,
            model.cv_errors_,
            {"alpha": model.alpha_},
        )
    grid = {k[6:]: np.array(v, float) for k, v in results.items() if k.startswith("param_")}
    folds = tuning["folds"] if tuning else sum(key.startswith("split") for key in results)
    best = tuning["best"] if tuning else {name: getattr(model, f"{name}_") for name in grid}
    varying = {name: values for name, values in grid.items() if np.ptp(values)} or grid
    errors = np.array(results["std_test_score"]) / np.sqrt(max(folds - 1, 1))
    return varying, np.array(results["mean_test_score"]), errors, best


def varying(model: Any) -> list[str]:
    return list(_results(model)[0])


def _through_best(grid: dict[str, Array], best: dict[str, float], shown: list[str]) -> Array:
    others = [values == best[name] for name, values in grid.items() if name not in shown]
    return np.logical_and.reduce([np.ones(len(grid[shown[0]]), bool), *others]).nonzero()[0]


def _score_name(model: Any) -> str:
    name = getattr(model, "report", {}).get("tuning", {}).get("scoring") or getattr(
        model, "scoring", None
    )
    return "cross-validated " + (name.replace("r2", "R²") if isinstance(name, str) else "score")


def cv_curve(model: Any, *, ax: Any = None) -> Any:
    """Draw a search's score, within one standard error, against alpha or C.

    The other parameters are at their best.

    Parameters
    ----------
    model : estimator
        A fitted estimator.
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
    >>> ax = dualfit.plot.cv_curve(dualfit.RidgeCV().fit(X, y))
    """
    (grid, scores, errors, best), ax = _results(model), canvas.axes(ax)
    name = next(iter(grid))
    points = _through_best(grid, best, [name])
    points = points[np.argsort(grid[name][points])]
    x, scores, errors = grid[name][points], scores[points], errors[points]
    ax.fill_between(
        x, scores - errors, scores + errors, alpha=0.2, lw=0, label="± one standard error"
    )
    ax.plot(x, scores, marker=".", label="mean over the folds")
    ax.axvline(best[name], color="black", ls="dashed", lw=1, label=f"{name} = {best[name]:.3g}")
    ax.set(
        xscale="log" if x.min() > 0 else "linear",
        xlabel=name,
        ylabel=_score_name(model),
        title="Cross-validation",
    )
    ax.legend(fontsize="small")
    return ax


def cv_map(model: Any, *, ax: Any = None) -> Any:
    """Draw a search's score over two parameters, with the chosen point ringed.

    Parameters
    ----------
    model : estimator
        A fitted estimator.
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
    >>> ax = dualfit.plot.cv_map(dualfit.SVCCV([1, 10], [0.1, 1]).fit(X, y))
    """
    grid, scores, _, best = _results(model)
    if len(grid) < 2:
        raise ValueError("cv_map needs a search over two parameters. See plot.cv_curve.")
    ax, names = canvas.axes(ax), [next(iter(grid)), list(grid)[-1]]
    points = _through_best(grid, best, names)
    (xs, i), (ys, j) = (np.unique(grid[name][points], return_inverse=True) for name in names)
    table = np.full((len(ys), len(xs)), np.nan)
    table[j, i] = scores[points]
    known = table[~np.isnan(table)] if not np.isnan(table).all() else np.zeros(1)
    # The worst corner would flatten the differences that matter, which are near the top.
    low, high = np.quantile(known, 0.25), known.max()
    low = low if low < high else min(known.min(), high - 1e-3)
    image = ax.imshow(table, origin="lower", aspect="auto", cmap="viridis", vmin=low, vmax=high)
    ax.figure.colorbar(image, ax=ax, label=_score_name(model), extend="min")
    for (row, column), score in np.ndenumerate(table) if table.size <= 100 else ():
        colour = "white" if score < (low + high) / 2 else "black"
        ax.text(
            column,
            row,
            "none" if np.isnan(score) else f"{score:.3f}",
            ha="center",
            va="center",
            size=7,
            color=colour,
        )
    chosen = np.searchsorted(xs, best[names[0]]) - 0.5, np.searchsorted(ys, best[names[1]]) - 0.5
    ax.add_patch(
        canvas.matplotlib("patches").Rectangle(
            chosen, 1, 1, fill=False, ec="red", lw=2, clip_on=False
        )
    )
    for axis, values in ((ax.xaxis, xs), (ax.yaxis, ys)):
        ticks = range(0, len(values), len(values) // 10 + 1)
        axis.set_ticks(ticks, [f"{values[k]:.3g}" for k in ticks], size="small")
    ax.set(xlabel=names[0], ylabel=names[1], title="Cross-validation")
    return ax
