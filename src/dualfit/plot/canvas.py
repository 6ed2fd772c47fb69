"""Axes to draw on, and users' text shown as it is."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.extras import extra
from dualfit.runtime.text import printable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.text import Text
    from sklearn.base import BaseEstimator

PANEL_INCHES = 6.0, 4.6  # width and height: two panels fit across a screen
MOST_POINTS = 4000  # more would only hide one another
LONGEST_LABEL = 32  # characters: a longer one would squeeze the picture
CYCLE_COLOURS = 10  # in Matplotlib's default cycle
#: The options of a legend under the axes, where it covers no points.
BELOW: dict[str, object] = {
    "loc": "upper center",
    "bbox_to_anchor": (0.5, -0.13),
    "ncols": 5,
    "frameon": False,
    "columnspacing": 1,
}
# The usual fonts for Chinese, Japanese and Korean, which Matplotlib's own lacks.
_WIDE_FONTS = ["Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Microsoft YaHei"]
_WIDE_FONTS += ["PingFang SC", "Hiragino Sans", "Arial Unicode MS", "Droid Sans Fallback"]


def matplotlib(module: str) -> ModuleType:
    return extra(f"matplotlib.{module}", "plot")


def axes(ax: Axes | None) -> Axes:
    """Return `ax`, or else the axes of a new figure."""
    return new_axes(1)[0] if ax is None else ax


def new_axes(count: int) -> Sequence[Axes]:
    """Make a figure with so many axes side by side."""
    width, height = PANEL_INCHES
    _, grid = matplotlib("pyplot").subplots(
        1, count, figsize=(count * width, height), layout="constrained", squeeze=False
    )
    return grid[0]


@cache
def _fallback_fonts() -> list[str]:
    installed = {font.name for font in matplotlib("font_manager").fontManager.ttflist}
    return [name for name in _WIDE_FONTS if name in installed]


def shown(words: object) -> str:
    """Make a user's text printable, and short enough for a label."""
    text = printable(str(words))
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def literal() -> dict[str, Any]:
    """Return the properties for a user's text, in which a dollar sign must not start TeX."""
    families = [*extra("matplotlib", "plot").rcParams["font.family"], *_fallback_fonts()]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def write(text: Text, words: object) -> None:
    text.set(text=shown(words), **literal())


def legend(
    ax: Axes, handles: Sequence[Artist], labels: Sequence[object], **options: object
) -> None:
    """Add a legend whose labels are shown as they are, even one that starts with "_"."""
    box = ax.legend(handles, ["label"] * len(handles), fontsize="small", **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        write(text, label)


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
