"""Where a model puts the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualfit.data.layout import with_layout
from dualfit.data.rows import row_count, take_rows
from dualfit.plot import canvas
from dualfit.runtime.arrays import Array

RESOLUTION, PADDING = 300, 0.08
MOST_LISTED = 12


def _estimator(model: Any) -> Any:
    """A result of `solve_svm` has one inside."""
    return getattr(model, "_model", model)


def _labelled(model: Any, y: Any, rows: Array, draw: Any) -> tuple[list[Any], list[Any]]:
    """`draw(which of the rows, colour)` for each class."""
    classes = getattr(model, "classes_", [-1, 1])
    y, handles = np.asarray(y)[rows], []
    for label, colour in zip(classes, canvas.colours(len(classes)), strict=True):
        handles.append(draw(y == label, colour))
    names = list(classes) if hasattr(model, "classes_") else ["outside", "inside"]
    return (handles, names) if len(classes) <= MOST_LISTED else ([], [])


def boundary(
    model: Any, X: Any, y: Any = None, *, names: Sequence[str] | None = None, ax: Any = None
) -> Any:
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
    model, frame = _estimator(model), X
    names = list(getattr(X, "columns", ["feature 1", "feature 2"]) if names is None else names)
    X = np.asarray(with_layout(X, False) if hasattr(X, "tocsr") else X, float)
    if X.ndim != 2 or X.shape[1] != 2:
        raise ValueError(
            f"boundary needs two features, but X's shape is {X.shape}. See plot.decisions."
        )
    ax, rows = canvas.axes(ax), canvas.sample(len(X))
    room = PADDING * np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
    u, v = np.meshgrid(*np.linspace(X.min(axis=0) - room, X.max(axis=0) + room, RESOLUTION).T)
    grid = np.column_stack([u.ravel(), v.ravel()])
    if hasattr(model, "feature_names_in_"):
        grid = type(frame)(dict(zip(model.feature_names_in_, grid.T, strict=True)))
    classes = np.asarray(getattr(model, "classes_", [-1, 1]))
    regions = (model.predict(grid)[:, None] == classes).argmax(axis=1).reshape(u.shape)
    extent = (u[0, 0], u[0, -1], v[0, 0], v[-1, 0])
    ax.imshow(
        canvas.colours(len(classes))[regions],
        extent=extent,
        origin="lower",
        aspect="auto",
        alpha=0.13,
    )
    size = 22 if len(rows) < 600 else 6
    handles, labels = _labelled(
        model,
        model.predict(frame) if y is None else y,
        rows,
        lambda which, colour: ax.scatter(*X[rows[which]].T, size, color=colour, linewidths=0),
    )
    line = canvas.matplotlib("lines").Line2D
    if len(classes) == 2:
        values = model.decision_function(grid).reshape(u.shape)
        lines = [("boundary", [0], "solid")]
        lines += [("margins", [-1, 1], "dashed")] * (
            hasattr(model, "support_") and hasattr(model, "classes_")
        )
        for label, levels, style in lines:
            ax.contour(u, v, values, levels, colors="black", linestyles=style, linewidths=1.1)
            handles, labels = (
                [*handles, line([], [], color="black", ls=style, lw=1.1)],
                [*labels, label],
            )
    else:
        for k in np.unique(regions):
            ax.contour(u, v, regions == k, [0.5], colors="black", linewidths=0.7)
    if hasattr(model, "support_"):
        ringed = X[np.intersect1d(model.support_, rows)].T
        handles.append(
            ax.scatter(
                *ringed, 4 * size, facecolors="none", edgecolors="black", linewidths=size / 30
            )
        )
        labels.append("support vectors")
    canvas.legend(ax, handles, labels, **canvas.BELOW)
    canvas.write(ax.xaxis.label, names[0])
    canvas.write(ax.yaxis.label, names[1])
    ax.set_title("Decision boundary")
    return ax


def decisions(model: Any, X: Any, y: Any = None, *, ax: Any = None) -> Any:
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
    model, ax = _estimator(model), canvas.axes(ax)
    rows = canvas.sample(row_count(X))
    part, classes = take_rows(X, rows), getattr(model, "classes_", ())
    y = model.predict(part) if y is None else np.asarray(y)[rows]
    if len(classes) > 2:
        return _confusion(np.asarray(classes), y, model.predict(part), ax)
    values = model.decision_function(part)
    edges = np.histogram_bin_edges(values, 50)
    handles, labels = _labelled(
        model,
        y,
        np.arange(len(rows)),
        lambda which, colour: ax.stairs(
            *np.histogram(values[which], edges), fill=True, color=colour, alpha=0.55
        ),
    )
    handles, labels = [*handles, ax.axvline(0, color="black", lw=1.1)], [*labels, "boundary"]
    if hasattr(model, "support_") and len(classes):
        margins = [ax.axvline(side, color="black", ls="dashed", lw=1.1) for side in (-1, 1)]
        handles, labels = [*handles, margins[0]], [*labels, "margins"]
    canvas.legend(ax, handles, labels)
    ax.set(xlabel="decision value", ylabel="rows", title="Distance from the boundary")
    return ax


def _confusion(classes: Array, y: Array, predicted: Array, ax: Any) -> Any:
    counts = (y[:, None] == classes).T.astype(float) @ (predicted[:, None] == classes)
    image = ax.imshow(
        counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), cmap="Blues", vmin=0, vmax=1
    )
    ax.figure.colorbar(image, ax=ax, label="share of the true class")
    if len(classes) <= 3 * MOST_LISTED:
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_ticks(
                range(len(classes)), list(map(canvas.shown, classes)), **canvas.literal()
            )
        ax.tick_params(labelsize="small")
        ax.tick_params(
            "x", rotation=90 * (max(len(str(label)) for label in classes) * len(classes) > 50)
        )
    ax.set(xlabel="predicted", ylabel="true", title="Classes, as predicted")
    return ax


def predictions(model: Any, X: Any, y: Any, *, name: str = "y", ax: Any = None) -> Any:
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
    ax, rows = canvas.axes(ax), canvas.sample(len(y))
    y = np.asarray(y)[rows]
    ax.scatter(
        y, model.predict(take_rows(X, rows)), 22 if len(rows) < 600 else 6, alpha=0.5, linewidths=0
    )
    ax.axline((y.mean(), y.mean()), slope=1, color="black", lw=1)
    canvas.write(ax.xaxis.label, name)
    ax.set(ylabel="predicted", title="Predicted against true")
    return ax
