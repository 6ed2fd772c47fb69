"""Cross-validated scores against the parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dualfit.plot import canvas
from dualfit.runtime.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from sklearn.base import BaseEstimator

# The worst corner would flatten the differences that matter, which are near the top.
FAINTEST_QUANTILE = 0.25
LEAST_COLOUR_RANGE = 1e-3  # if every score is the same
NOISE_RANGE = 3  # standard errors that the colours span at least, or noise would look like a peak
MOST_LABELLED_CELLS = 100  # more have no room for their digits
MOST_TICKS = 10  # on each axis, for the same reason


class _Search(NamedTuple):
    """A search's results, with an entry of each array for each point of its grid."""

    grid: dict[str, Array]  # the parameters that vary
    scores: Array
    standard_errors: Array
    best: Mapping[str, float]
    scoring: object

    def through_best(self, shown: list[str]) -> Array:
        """Return the points at which the parameters that are not `shown` are at their best."""
        is_kept = np.ones(len(self.scores), bool)
        for name in self.grid.keys() - shown:
            is_kept &= self.grid[name] == self.best[name]
        return np.flatnonzero(is_kept)

    @property
    def error_of_best(self) -> float:
        scores = np.where(np.isnan(self.scores), -np.inf, self.scores)
        return float(np.nan_to_num(self.standard_errors[scores.argmax()]))

    @property
    def label(self) -> str:
        name = self.scoring if isinstance(self.scoring, str) else "score (higher is better)"
        return "cross-validated " + name.replace("r2", "R²").replace("_", " ")


def _search_of(model: BaseEstimator) -> _Search:
    """Read the results of `dualfit fit --tune`, or of any CV class."""
    if tuning := getattr(model, "report", {}).get("tuning"):
        return _tabulated(tuning["results"], tuning["folds"], tuning["best"], tuning["scoring"])
    scoring = getattr(model, "scoring", None)
    results = getattr(model, "cv_results_", None)
    if isinstance(results, Mapping):
        n_folds = sum(key.startswith("split") for key in results)
        best = {name: getattr(model, f"{name}_") for name in _parameters(results)}
        return _tabulated(results, n_folds, best, scoring)
    if np.ndim(getattr(model, "cv_scores_", 0)) != 1:
        raise ValueError("This needs a model that was tuned by cross-validation, with one penalty.")
    grid = {"alpha": canvas.searched_alphas(model)}
    return _Search(grid, model.cv_scores_, model.cv_errors_, {"alpha": model.alpha_}, scoring)


def _parameters(results: Mapping[str, Array]) -> dict[str, Array]:
    return {
        key.removeprefix("param_"): np.array(values, float)
        for key, values in results.items()
        if key.startswith("param_")
    }


def _tabulated(
    results: Mapping[str, Array], n_folds: int, best: Mapping[str, float], scoring: object
) -> _Search:
    """Read a table of results, as `GridSearchCV` lays it out."""
    grid = _parameters(results)
    grid = {name: values for name, values in grid.items() if np.ptp(values)} or grid
    standard_errors = np.array(results["std_test_score"]) / np.sqrt(max(n_folds - 1, 1))
    return _Search(grid, np.array(results["mean_test_score"]), standard_errors, best, scoring)


def varying(model: BaseEstimator) -> list[str]:
    """Return the names of the parameters that the model's search varied."""
    return list(_search_of(model).grid)


def cv_curve(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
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
    search = _search_of(model)
    ax = canvas.axes(ax)
    name = next(iter(search.grid))
    points = search.through_best([name])
    points = points[np.argsort(search.grid[name][points])]
    x = search.grid[name][points]
    scores = search.scores[points]
    errors = search.standard_errors[points]
    chosen = search.best[name]
    ax.fill_between(
        x, scores - errors, scores + errors, alpha=0.2, lw=0, label="± one standard error"
    )
    ax.plot(x, scores, marker=".", label="mean over the folds")
    ax.axvline(chosen, color="black", ls="dashed", lw=1, label=f"{name} = {chosen:.3g}")
    scale = "log" if x.min() > 0 else "linear"
    ax.set(xscale=scale, xlabel=name, ylabel=search.label, title="Cross-validation")
    canvas.legend(ax, list(zip(*ax.get_legend_handles_labels(), strict=True)))
    return ax


def cv_map(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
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
    search = _search_of(model)
    if len(search.grid) < 2:
        raise ValueError("cv_map needs a search over two parameters. See plot.cv_curve.")
    ax = canvas.axes(ax)
    x_name, *_, y_name = search.grid
    xs, ys, table = _score_table(search, x_name, y_name)
    low, high = _colour_range(table)
    low = min(low, high - NOISE_RANGE * search.error_of_best)
    image = ax.imshow(table, origin="lower", aspect="auto", cmap="viridis", vmin=low, vmax=high)
    ax.figure.colorbar(image, ax=ax, label=search.label, extend="min")
    if table.size <= MOST_LABELLED_CELLS:
        for (row, column), score in np.ndenumerate(table):
            text = "none" if np.isnan(score) else f"{score:.3f}"
            colour = "white" if score < (low + high) / 2 else "black"
            ax.text(column, row, text, ha="center", va="center", size=7, color=colour)
    left = np.searchsorted(xs, search.best[x_name]) - 0.5
    bottom = np.searchsorted(ys, search.best[y_name]) - 0.5
    rectangle = canvas.matplotlib("patches").Rectangle
    ring = ax.add_patch(rectangle((left, bottom), 1, 1, fill=False, ec="red", lw=2, clip_on=False))
    canvas.legend(ax, [(ring, "chosen")])
    for axis, values in ((ax.xaxis, xs), (ax.yaxis, ys)):
        ticks = range(0, len(values), len(values) // MOST_TICKS + 1)
        axis.set_ticks(ticks, [f"{values[k]:.3g}" for k in ticks], size="small")
    ax.set(xlabel=x_name, ylabel=y_name, title="Cross-validation")
    return ax


def _score_table(search: _Search, x_name: str, y_name: str) -> tuple[Array, Array, Array]:
    """Return the values of two parameters, and the scores with a row for each y.

    An elastic net has other penalties for each l1_ratio, so a score holds until its row's next.
    """
    points = search.through_best([x_name, y_name])
    points = points[np.argsort(search.grid[x_name][points])]
    xs, columns = np.unique(search.grid[x_name][points], return_inverse=True)
    ys, rows = np.unique(search.grid[y_name][points], return_inverse=True)
    table = np.full((len(ys), len(xs)), np.nan)
    for row in range(len(ys)):
        tried = columns[rows == row]
        spanned = np.arange(tried[0], tried[-1] + 1)
        latest = np.searchsorted(tried, spanned, "right") - 1
        table[row, spanned] = search.scores[points[rows == row]][latest]
    return xs, ys, table


def _colour_range(table: Array) -> tuple[float, float]:
    known = table[~np.isnan(table)]
    if not len(known):
        known = np.zeros(1)
    low = np.quantile(known, FAINTEST_QUANTILE)
    high = known.max()
    if low < high:
        return low, high
    return min(known.min(), high - LEAST_COLOUR_RANGE), high
