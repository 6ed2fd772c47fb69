"""Where a model puts the rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from dualfit.data.layout import with_layout
from dualfit.data.rows import row_count, take_rows
from dualfit.plot import canvas
from dualfit.runtime.arrays import Array

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike
    from sklearn.base import BaseEstimator

#: A line of a legend: its mark, and its label.
_Entry: TypeAlias = "tuple[Artist, object]"

RESOLUTION = 300  # of the grid, along each side: about two pixels to a cell
PADDING = 0.08  # of each feature's range, so that no point touches the frame
MOST_LISTED = 12  # classes in a legend, which would otherwise crowd out the picture
MOST_TICKS = 36  # classes that can be named along an axis
LONGEST_TICKS = 50  # characters that fit side by side under an axis
CROWDED_POINTS = 600  # from here on, large markers would cover one another
HISTOGRAM_BINS = 50
ONE_CLASS_LABELS = (-1, 1)


def _estimator(model: BaseEstimator) -> BaseEstimator:
    """Return the model itself, or the estimator inside a result of `solve_svm`."""
    return getattr(model, "_model", model)


def _marker_size(n_points: int) -> int:
    return 22 if n_points < CROWDED_POINTS else 6


def _draw_classes(
    model: BaseEstimator, y: Array, draw: Callable[[Array, Array], Artist]
) -> list[_Entry]:
    """Call `draw(which rows, colour)` for each class, and return their lines of the legend."""
    classes = getattr(model, "classes_", ONE_CLASS_LABELS)
    colours = canvas.colours(len(classes))
    handles = [draw(y == label, colour) for label, colour in zip(classes, colours, strict=True)]
    if len(classes) > MOST_LISTED:
        return []
    names = list(classes) if hasattr(model, "classes_") else ["outside", "inside"]
    return list(zip(handles, names, strict=True))


def _legend(ax: Axes, entries: list[_Entry], **options: object) -> None:
    handles = [handle for handle, _ in entries]
    labels = [label for _, label in entries]
    canvas.legend(ax, handles, labels, **options)


def _has_margins(model: BaseEstimator) -> bool:
    return hasattr(model, "support_") and hasattr(model, "classes_")


def _draw_levels(model: BaseEstimator, u: Array, v: Array, values: Array, ax: Axes) -> list[_Entry]:
    """Draw where the decision `values` on the grid are 0, and where an SVM's are ±1."""
    lines = [("boundary", [0], "solid")]
    if _has_margins(model):
        lines.append(("margins", [-1, 1], "dashed"))
    entries: list[_Entry] = []
    for label, levels, style in lines:
        ax.contour(u, v, values, levels, colors="black", linestyles=style, linewidths=1.1)
        handle = canvas.matplotlib("lines").Line2D([], [], color="black", ls=style, lw=1.1)
        entries.append((handle, label))
    return entries


def boundary(
    model: BaseEstimator,
    X: Any,
    y: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a classifier's regions on its two features, with the margins and the support vectors.

    The model must have been fitted on X, for the right rows to be ringed.

    Parameters
    ----------
    model : estimator
        A fitted estimator.
    X : array-like of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,), default=None
        The target or class of each row.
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
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = dualfit.plot.boundary(dualfit.SVC().fit(X[:, 2:], y), X[:, 2:], y)
    """
    model = _estimator(model)
    frame = X
    names = list(getattr(X, "columns", ["feature 1", "feature 2"]) if names is None else names)
    X = np.asarray(with_layout(X, False) if hasattr(X, "tocsr") else X, float)
    if X.ndim != 2 or X.shape[1] != 2:
        raise ValueError(
            f"boundary needs two features, but X's shape is {X.shape}. See plot.decisions."
        )
    ax = canvas.axes(ax)
    rows = canvas.sample(len(X))
    room = PADDING * np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
    u, v = np.meshgrid(*np.linspace(X.min(axis=0) - room, X.max(axis=0) + room, RESOLUTION).T)
    grid = np.column_stack([u.ravel(), v.ravel()])
    if hasattr(model, "feature_names_in_"):
        grid = type(frame)(dict(zip(model.feature_names_in_, grid.T, strict=True)))
    classes = np.asarray(getattr(model, "classes_", ONE_CLASS_LABELS))
    regions = (model.predict(grid)[:, None] == classes).argmax(axis=1).reshape(u.shape)
    extent = (u[0, 0], u[0, -1], v[0, 0], v[-1, 0])
    ax.imshow(
        canvas.colours(len(classes))[regions],
        extent=extent,
        origin="lower",
        aspect="auto",
        alpha=0.13,
    )
    size = _marker_size(len(rows))

    def scatter(which: Array, colour: Array) -> Artist:
        return ax.scatter(X[rows[which], 0], X[rows[which], 1], size, color=colour, linewidths=0)

    y = np.asarray(model.predict(frame) if y is None else y)
    entries = _draw_classes(model, y[rows], scatter)
    if len(classes) == 2:
        entries += _draw_levels(model, u, v, model.decision_function(grid).reshape(u.shape), ax)
    else:
        for k in np.unique(regions):
            ax.contour(u, v, regions == k, [0.5], colors="black", linewidths=0.7)
    if hasattr(model, "support_"):
        ringed = X[np.intersect1d(model.support_, rows)]
        rings = ax.scatter(
            ringed[:, 0],
            ringed[:, 1],
            4 * size,
            facecolors="none",
            edgecolors="black",
            linewidths=size / 30,
        )
        entries.append((rings, "support vectors"))
    _legend(ax, entries, **canvas.BELOW)
    canvas.write(ax.xaxis.label, names[0])
    canvas.write(ax.yaxis.label, names[1])
    ax.set_title("Decision boundary")
    return ax


def decisions(
    model: BaseEstimator, X: ArrayLike, y: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw how far the rows of each class lie from the boundary.

    With more than two classes, it counts how each class is predicted.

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
    model = _estimator(model)
    ax = canvas.axes(ax)
    rows = canvas.sample(row_count(X))
    sample = take_rows(X, rows)
    classes = getattr(model, "classes_", ())
    y = np.asarray(model.predict(sample)) if y is None else np.asarray(y)[rows]
    if len(classes) > 2:
        return _confusion(np.asarray(classes), y, model.predict(sample), ax)
    values = model.decision_function(sample)
    edges = np.histogram_bin_edges(values, HISTOGRAM_BINS)

    def histogram(which: Array, colour: Array) -> Artist:
        return ax.stairs(*np.histogram(values[which], edges), fill=True, color=colour, alpha=0.55)

    entries = _draw_classes(model, y, histogram)
    entries.append((ax.axvline(0, color="black", lw=1.1), "boundary"))
    if _has_margins(model):
        margins = [ax.axvline(side, color="black", ls="dashed", lw=1.1) for side in (-1, 1)]
        entries.append((margins[0], "margins"))
    _legend(ax, entries)
    ax.set(xlabel="decision value", ylabel="rows", title="Distance from the boundary")
    return ax


def _confusion(classes: Array, y: Array, predicted: Array, ax: Axes) -> Axes:
    """Draw the confusion matrix, with each row as shares of its true class."""
    counts = (y[:, None] == classes).T.astype(float) @ (predicted[:, None] == classes)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="share of the true class")
    if len(classes) <= MOST_TICKS:
        names = list(map(canvas.shown, classes))
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_ticks(range(len(classes)), names, **canvas.literal())
        ax.tick_params(labelsize="small")
        characters = max(len(str(label)) for label in classes) * len(classes)
        ax.tick_params("x", rotation=90 if characters > LONGEST_TICKS else 0)
    ax.set(xlabel="predicted", ylabel="true", title="Classes, as predicted")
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
    ax = canvas.axes(ax)
    y = np.asarray(y)
    rows = canvas.sample(len(y))
    y = y[rows]
    predicted = model.predict(take_rows(X, rows))
    ax.scatter(y, predicted, _marker_size(len(rows)), alpha=0.5, linewidths=0)
    ax.axline((y.mean(), y.mean()), slope=1, color="black", lw=1)
    canvas.write(ax.xaxis.label, name)
    ax.set(ylabel="predicted", title="Predicted against true")
    return ax
