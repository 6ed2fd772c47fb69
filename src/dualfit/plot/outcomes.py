"""A model's predictions, beside the truth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dualfit.data.rows import take_rows
from dualfit.plot import canvas, classifier
from dualfit.runtime.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike
    from sklearn.base import BaseEstimator

FEWEST_BINS = 10  # of a histogram, which has about the root of its rows between these two
MOST_BINS = 50
MOST_NAMED = 30  # classes that have room for their names and counts
LONGEST_TICKS = 45  # characters that fit side by side under an axis
MATRIX_POINTS = 270  # about the side of the matrix in a panel, which its digits must share
DIGIT_WIDTH = 0.7  # of the font's size, with a little space
LARGEST_DIGITS = 11  # points
LARGEST_NAMES = 9  # points
PLAIN_LOG_RATIO = 200  # a longer logarithmic axis has enough powers of ten for its ticks
DARK_SHARE = 0.55  # from here on, a cell is too dark for black digits


def decisions(
    model: BaseEstimator, X: ArrayLike, y: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw how far the rows of each class lie from the boundary.

    With more than two classes, it draws `confusion`.

    Parameters
    ----------
    model : estimator
        A fitted estimator.
    X : array-like of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,), default=None
        The target or class of each row.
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
    >>> ax = dualfit.plot.decisions(dualfit.SVC().fit(X, y == 1), X, y == 1)
    """
    model = classifier.estimator_of(model)
    names = classifier.class_names(model)
    y = model.predict(X) if y is None else y
    if len(names) > 2:
        return confusion(model, X, y, ax=ax)
    codes = classifier.class_codes(model, y)
    values = np.asarray(model.decision_function(X))
    return draw_decisions(values, codes, names, classifier.has_margins(model), canvas.axes(ax))


def draw_decisions(
    values: Array, codes: Array, names: Sequence[object], has_margins: bool, ax: Axes
) -> Axes:
    """Draw a histogram for each of two classes, in shares of it, so that a rare one shows too."""
    n_bins = int(np.clip(np.sqrt(len(values)), FEWEST_BINS, MOST_BINS))
    step = (np.ptp(values) or 1) / n_bins
    # The boundary is an edge, so that no bar straddles it.
    edges = step * np.arange(values.min() // step, values.max() // step + 2)
    entries: list[canvas.Entry] = []
    for code, (name, colour) in enumerate(zip(names, canvas.colours(2), strict=True)):
        counts, _ = np.histogram(values[codes == code].clip(edges[0], edges[-1]), edges)
        shares = 100 * counts / max(counts.sum(), 1)
        entries.append((ax.stairs(shares, edges, fill=True, color=colour, alpha=0.55), name))
    entries.append((ax.axvline(0, color="black", lw=1.1), "boundary"))
    if has_margins:
        margins = [ax.axvline(side, color="black", ls="dashed", lw=1.1) for side in (-1, 1)]
        entries.append((margins[0], "margins"))
    canvas.legend(ax, entries)
    ax.set(xlabel="decision value", ylabel="% of the class", title="Distance from the boundary")
    return ax


def confusion(model: BaseEstimator, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Count how the rows of each class are predicted.

    Pass rows that the model was not fitted on, or the picture flatters it.

    Parameters
    ----------
    model : estimator
        A fitted estimator.
    X : array-like of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        The target or class of each row.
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
    >>> ax = dualfit.plot.confusion(dualfit.SVC().fit(X[::2], y[::2]), X[1::2], y[1::2])
    """
    model = classifier.estimator_of(model)
    truth = classifier.class_codes(model, y)
    predicted = classifier.class_codes(model, model.predict(X))
    return draw_confusion(truth, predicted, classifier.class_names(model), canvas.axes(ax))


def draw_confusion(truth: Array, predicted: Array, names: Sequence[object], ax: Axes) -> Axes:
    """Draw the counts of the classes' codes, each shaded by its share of the true class."""
    k = len(names)
    counts = np.zeros((k, k), int)
    np.add.at(counts, (truth, predicted), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = ax.imshow(100 * shares, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="% of the true class")
    ax.set(xlabel="predicted", ylabel="true", title="Classes, as predicted")
    if k > MOST_NAMED:
        ax.set(xlabel="predicted class, by its place", ylabel="true class, by its place")
        return ax
    labels = list(map(canvas.shown, names))
    style = canvas.literal("".join(labels))
    style["size"] = min(LARGEST_NAMES, MATRIX_POINTS / k / (2 * DIGIT_WIDTH) - 1)
    ax.set_yticks(range(k), labels, **style)
    if max(map(canvas.width, labels)) * k > LONGEST_TICKS and max(map(len, labels)) > 2:
        style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(k), labels, **style)
    size = min(LARGEST_DIGITS, MATRIX_POINTS / k / (DIGIT_WIDTH * len(str(counts.max()))))
    for (row, column), count in np.ndenumerate(counts):
        if count or k <= canvas.CYCLE_COLOURS:  # among many classes, zeros would hide the errors
            colour = "black" if count else "0.7"
            if shares[row, column] > DARK_SHARE:
                colour = "white"
            ax.text(column, row, str(count), ha="center", va="center", size=size, color=colour)
    return ax


def predictions(
    model: BaseEstimator, X: ArrayLike, y: ArrayLike, *, name: str = "y", ax: Axes | None = None
) -> Axes:
    """Draw a regression's predictions against the true values.

    Parameters
    ----------
    model : estimator
        A fitted estimator.
    X : array-like of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        The target or class of each row.
    name : str, default='y'
        The target's name.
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
    >>> ax = dualfit.plot.predictions(dualfit.RidgeCV().fit(X, y), X, y)
    """
    y = np.asarray(y)
    rows = canvas.sample(len(y))
    return draw_predictions(y[rows], model.predict(take_rows(X, rows)), name, canvas.axes(ax))


def draw_predictions(
    truth: Array, predicted: Array, name: str, ax: Axes, is_log: bool = False
) -> Axes:
    """Draw both on one range, so that the line of exact predictions is the diagonal."""
    rows = canvas.sample(len(truth))
    truth = truth[rows]
    predicted = predicted[rows]
    ax.scatter(truth, predicted, canvas.marker_size(len(rows)), alpha=0.5, linewidths=0)
    ends = [min(truth.min(), predicted.min()), max(truth.max(), predicted.max())]
    (diagonal,) = ax.plot(ends, ends, color="black", lw=1)
    if is_log and ends[0] > 0:
        _use_log_axes(ax, ends[1] / ends[0])
    else:
        ax.locator_params(nbins=6)  # long numbers would run together
    canvas.legend(ax, [(diagonal, "predicted = true")])
    canvas.write(ax.xaxis.label, name, "true {}")
    canvas.write(ax.yaxis.label, name, "predicted {}")
    ax.set_title("Predicted against true")
    return ax


def _use_log_axes(ax: Axes, ratio: float) -> None:
    """Number a range of that `ratio` with a few plain ticks, since Matplotlib's would collide."""
    ax.set(xscale="log", yscale="log")
    if ratio < PLAIN_LOG_RATIO:
        ticker = canvas.matplotlib("ticker")
        for axis in ax.xaxis, ax.yaxis:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:,.10g}")
            axis.set_minor_formatter(ticker.NullFormatter())
