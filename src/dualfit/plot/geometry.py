"""A classifier's regions, boundary and margins, on two features."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dualfit.data.layout import with_layout
from dualfit.plot import canvas, classifier
from dualfit.runtime.arrays import Array

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike
    from sklearn.base import BaseEstimator

RESOLUTION = 300  # of the grid, along each side: about two pixels to a cell
PADDING = 0.08  # of each feature's range, so that no point touches the frame
WINDOW_SHAPE = np.array([1.35, 1.0])  # width and height, as a panel leaves room for
MOST_UNEQUAL = 10  # times one range may be the other, before equal axes flatten the rows to a line
MOST_LISTED = 12  # classes in a legend, which would otherwise crowd out the picture
FEW_RINGS = 100  # more are drawn small and thin, or they would blacken the rows
ARROW_SHARE = 0.2  # of the window's height: the length of the normal, which shows only a direction
ARROW_COLOUR = "C3"  # which neither of two classes has


class View(NamedTuple):
    """How the reader knows the features and the classes. A value x is shown as x·scale + centre."""

    names: Sequence[object]
    classes: Sequence[object]
    centre: Array
    scale: Array

    def shown(self, points: Array) -> Array:
        return points * self.scale + self.centre


class _Window(NamedTuple):
    """The part of the plane that is drawn, in the model's units."""

    middle: Array
    sides: Array
    is_to_scale: bool

    @classmethod
    def around(cls, X: Array) -> _Window:
        ranges = np.ptp(X, axis=0)
        sides = (1 + 2 * PADDING) * np.where(ranges > 0, ranges, ranges.max() or 1)
        is_to_scale = sides.max() <= MOST_UNEQUAL * sides.min()
        if is_to_scale:
            sides = WINDOW_SHAPE * (sides / WINDOW_SHAPE).max()
        return cls(X.min(axis=0) + ranges / 2, sides, is_to_scale)

    def grid(self) -> Array:
        """Return points that fill the window, as rows × columns × 2."""
        ticks = np.linspace(self.middle - self.sides / 2, self.middle + self.sides / 2, RESOLUTION)
        return np.stack(np.meshgrid(*ticks.T), axis=-1)

    def chord(self, w: Array, b: float) -> tuple[Array, Array] | None:
        """Return where the line wᵀx + b = 0 enters and leaves the window, if it does."""
        foot = self.middle - (w @ self.middle + b) / (w @ w) * w
        along = np.array([-w[1], w[0]])
        edges = self.middle + np.outer([-0.5, 0.5], self.sides)
        with np.errstate(divide="ignore", invalid="ignore"):
            steps = np.sort((edges - foot) / along, axis=0)
        first = steps[0].max()
        last = steps[1].min()
        return (foot + first * along, foot + last * along) if first < last else None


def boundary(
    model: BaseEstimator,
    X: Any,
    y: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a classifier's regions on its two features, with the margins and the support vectors.

    A linear model of two classes also gets its normal w and the width of its margin. The axes are
    equal, unless one feature's range is over ten times the other's.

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
    model = classifier.estimator_of(model)
    names = list(getattr(X, "columns", ["feature 1", "feature 2"]) if names is None else names)
    points = np.asarray(with_layout(X, False) if hasattr(X, "tocsr") else X, float)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(
            f"boundary needs two features, but X's shape is {points.shape}. See plot.decisions."
        )
    codes = classifier.class_codes(model, model.predict(X) if y is None else y)

    def as_input(grid: Array) -> Any:
        if hasattr(model, "feature_names_in_") and hasattr(X, "columns"):
            return type(X)(dict(zip(model.feature_names_in_, grid.T, strict=True)))
        return grid

    view = View(names, classifier.class_names(model), np.zeros(2), np.ones(2))
    return draw_boundary(model, points, codes, view, canvas.axes(ax), as_input)


def draw_boundary(
    model: BaseEstimator,
    X: Array,
    codes: Array,
    view: View,
    ax: Axes,
    as_input: Callable[[Array], Any] = np.asarray,
) -> Axes:
    """Draw it with axes that are equal in the model's units, and numbered in the reader's."""
    window = _Window.around(X)
    grid = window.grid()
    inputs = as_input(grid.reshape(-1, 2))
    u, v = np.moveaxis(view.shown(grid), -1, 0)
    regions = classifier.class_codes(model, model.predict(inputs)).reshape(u.shape)
    colours = canvas.colours(len(view.classes))
    extent = (u[0, 0], u[0, -1], v[0, 0], v[-1, 0])
    ax.imshow(colours[regions], extent=extent, origin="lower", aspect="auto", alpha=0.13)
    if window.is_to_scale:
        ax.set_aspect(view.scale[0] / view.scale[1])

    rows = canvas.sample(len(X))
    points = view.shown(X)
    size = canvas.marker_size(len(rows))
    # In one scatter, since a class that was drawn last would hide the others.
    ax.scatter(points[rows, 0], points[rows, 1], size, colours[codes[rows]], linewidths=0)
    entries: list[canvas.Entry] = []
    if len(view.classes) <= MOST_LISTED:
        dot = canvas.matplotlib("lines").Line2D
        for colour, name in zip(colours, view.classes, strict=True):
            entries.append((dot([], [], color=colour, marker="o", ms=5, ls=""), name))
    if len(view.classes) == 2:
        entries += _draw_levels(model, u, v, model.decision_function(inputs).reshape(u.shape), ax)
    else:
        for k in np.unique(regions):
            ax.contour(u, v, regions == k, [0.5], colors="black", linewidths=0.7)
    if classifier.is_on_landmarks(model):  # which need not be among these rows
        landmarks = view.shown(with_layout(model.support_vectors_, False))
        entries.append((_draw_rings(landmarks, "s", size, ax), "landmarks"))
    elif getattr(model, "support_", None) is not None:
        support = points[np.intersect1d(model.support_, rows)]
        entries.append((_draw_rings(support, "o", size, ax), "support vectors"))
    if hasattr(model, "coef_") and len(view.classes) == 2 and window.is_to_scale:
        entries += _draw_plane(model, window, view, ax)
    ax.set(xlim=extent[:2], ylim=extent[2:])
    canvas.legend(ax, entries)
    canvas.write(ax.xaxis.label, view.names[0])
    canvas.write(ax.yaxis.label, view.names[1])
    ax.set_title(
        "Decision boundary" if window.is_to_scale else "Decision boundary, on unequal axes"
    )
    return ax


def _draw_levels(
    model: BaseEstimator, u: Array, v: Array, values: Array, ax: Axes
) -> list[canvas.Entry]:
    """Draw where the decision `values` on the grid are 0, and where an SVM's are ±1."""
    lines = [("boundary", [0], "solid")]
    if classifier.has_margins(model):
        lines.append(("margins", [-1, 1], "dashed"))
    entries: list[canvas.Entry] = []
    for label, levels, style in lines:
        ax.contour(u, v, values, levels, colors="black", linestyles=style, linewidths=1.1)
        handle = canvas.matplotlib("lines").Line2D([], [], color="black", ls=style, lw=1.1)
        entries.append((handle, label))
    return entries


def _draw_rings(points: Array, marker: str, size: float, ax: Axes) -> Artist:
    are_few = len(points) <= FEW_RINGS
    return ax.scatter(
        points[:, 0],
        points[:, 1],
        size + 60 if are_few else 3 * size,
        marker=marker,
        facecolors="none",
        edgecolors="black" if are_few else "0.45",
        linewidths=0.8 if are_few else 0.4,
        zorder=1 if are_few else 0.5,  # many go under the rows
    )


def _draw_plane(model: BaseEstimator, window: _Window, view: View, ax: Axes) -> list[canvas.Entry]:
    """Draw a linear model's normal w, and measure an SVM's margin along it."""
    w = np.ravel(with_layout(model.coef_, False)).astype(float)
    norm = np.linalg.norm(w)
    chord = window.chord(w, float(np.ravel(model.intercept_)[0])) if norm else None
    if chord is None:
        return []
    normal = w / norm
    # At a quarter of the line from each end, the arrows clear the frame and the middle's rows.
    foot, centre = np.linspace(*chord, 5)[[1, 3]]
    tip = foot + ARROW_SHARE * window.sides[1] * normal
    _arrow(view.shown(foot), view.shown(tip), "-|>", ARROW_COLOUR, ax)
    ax.annotate(
        "w",
        tuple(view.shown(tip)),
        9 * normal,
        textcoords="offset points",
        color=ARROW_COLOUR,
        size="large",
        weight="bold",
        ha="center",
        va="center",
    )
    line = canvas.matplotlib("lines").Line2D
    entries: list[canvas.Entry] = [(line([], [], color=ARROW_COLOUR), "direction of w")]
    if classifier.has_margins(model):
        ends = view.shown(centre + np.outer([-1, 1], normal / norm))
        _arrow(ends[0], ends[1], "<|-|>", "C2", ax)
        unit = "" if (view.scale == 1).all() else ", scaled"
        entries.append((line([], [], color="C2"), f"width 2/‖w‖ = {2 / norm:.3g}{unit}"))
    return entries


def _arrow(start: Array, end: Array, style: str, colour: str, ax: Axes) -> None:
    arrow = canvas.matplotlib("patches").FancyArrowPatch(
        start, end, arrowstyle=style, color=colour, lw=1.6, mutation_scale=11, shrinkA=0, shrinkB=0
    )
    ax.add_patch(arrow).set_zorder(3)
