"""Axes to draw on, and users' text shown as it is."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from dualfit.plot import fonts
from dualfit.runtime.arrays import Array
from dualfit.runtime.extras import extra
from dualfit.runtime.text import printable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.text import Text
    from sklearn.base import BaseEstimator

PANEL_INCHES = 6.0, 5.0  # width and height: two panels fit across a screen
MOST_POINTS = 4000  # more would only hide one another
LONGEST_LABEL = 36  # characters: a longer one would squeeze the picture
CYCLE_COLOURS = 10  # in Matplotlib's default cycle
LEGEND_CHARACTERS = 80  # that fit across a panel
HANDLE_CHARACTERS = 7  # the room that a legend's mark and spaces take
LEGEND_DROP = 4.4  # in the legend's font sizes: room for the ticks and the axis's label
CROWDED_POINTS = 600  # from here on, large markers would cover one another

#: A line of a legend: its mark, and its label.
Entry: TypeAlias = "tuple[Artist, object]"


def matplotlib(module: str) -> ModuleType:
    return extra(f"matplotlib.{module}", "plot")


def axes(ax: Axes | None) -> Axes:
    """Return `ax`, or else the axes of a new figure."""
    return new_axes(1)[0] if ax is None else ax


def new_axes(count: int) -> Sequence[Axes]:
    """Make a figure with so many axes side by side."""
    width, height = PANEL_INCHES
    # Unlike "constrained", this layout keeps the labels of equal axes inside the figure.
    _, grid = matplotlib("pyplot").subplots(
        1, count, figsize=(count * width, height), layout="compressed", squeeze=False
    )
    return grid[0]


def shown(words: object) -> str:
    """Make a user's text printable, and short enough for a label."""
    text = printable(str(words))
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def width(text: str) -> int:
    """Measure a text in narrow characters, of which a Chinese one takes two."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def literal(text: str) -> dict[str, Any]:
    """Return the properties for a user's text, in which a dollar sign must not start TeX."""
    return {"parse_math": False, "usetex": False, "fontfamily": fonts.families(text)}


def write(text: Text, words: object, template: str = "{}") -> None:
    line = template.format(shown(words))
    text.set(text=line, **literal(line))


def legend(ax: Axes, entries: Sequence[Entry]) -> None:
    """Put a legend under the axes, where it covers nothing. Even a label with "_" is shown."""
    if not entries:
        return
    handles, labels = zip(*entries, strict=True)
    widths = [width(shown(label)) + HANDLE_CHARACTERS for label in labels]
    box = ax.legend(
        handles,
        ["label"] * len(handles),
        fontsize="small",
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=LEGEND_DROP,
        ncols=_most_columns(widths),
        frameon=False,
        columnspacing=1.2,
        handlelength=1.6,
        handletextpad=0.5,
    )
    for text, label in zip(box.get_texts(), labels, strict=True):
        write(text, label)


def _most_columns(widths: list[int]) -> int:
    """Return how many columns of a legend fit across a panel."""
    for count in range(len(widths), 1, -1):
        if sum(max(column) for column in np.array_split(widths, count)) <= LEGEND_CHARACTERS:
            return count
    return 1


def marker_size(n_points: int) -> int:
    return 22 if n_points < CROWDED_POINTS else 6


def sample(count: int) -> Array:
    """Choose as many of the rows as a picture can show."""
    return np.sort(np.random.default_rng(0).permutation(count)[:MOST_POINTS])


def colours(count: int) -> Array:
    if count <= CYCLE_COLOURS:
        return matplotlib("colors").to_rgba_array([f"C{k}" for k in range(count)])
    return extra("matplotlib", "plot").colormaps["turbo"](np.linspace(0, 1, count))


def searched_alphas(model: BaseEstimator) -> Array:
    """Return the penalties of `cv_scores_` and `coef_path_`."""
    alphas = model.alphas_
    if alphas.ndim > 1:  # an elastic net may have a grid for each l1_ratio
        alphas = alphas[list(model.l1_ratio).index(model.l1_ratio_)]
    return np.asarray(alphas)
