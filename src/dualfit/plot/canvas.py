"""Axes to draw on, and users' text shown as it is."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.extras import extra
from dualfit.runtime.text import printable

PANEL_INCHES = 6.0, 4.6
MOST_POINTS = 4000
LONGEST_LABEL = 32
BELOW: dict[str, Any] = {
    "loc": "upper center",
    "bbox_to_anchor": (0.5, -0.13),
    "ncols": 5,
    "frameon": False,
    "columnspacing": 1,
}
_WIDE_FONTS = ["Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Microsoft YaHei"]
_WIDE_FONTS += ["PingFang SC", "Hiragino Sans", "Arial Unicode MS", "Droid Sans Fallback"]


def matplotlib(module: str) -> Any:
    return extra(f"matplotlib.{module}", "plot")


def axes(ax: Any, count: int = 1) -> Any:
    if ax is not None:
        return ax
    size = (count * PANEL_INCHES[0], PANEL_INCHES[1])
    return matplotlib("pyplot").subplots(1, count, figsize=size, layout="constrained")[1]


@cache
def _fallback_fonts() -> list[str]:
    installed = {font.name for font in matplotlib("font_manager").fontManager.ttflist}
    return [name for name in _WIDE_FONTS if name in installed]


def shown(words: Any) -> str:
    text = printable(str(words))
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def literal() -> dict[str, Any]:
    """Properties for a user's text, in which a dollar sign would otherwise start TeX."""
    families = [*extra("matplotlib", "plot").rcParams["font.family"], *_fallback_fonts()]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def write(text: Any, words: Any) -> None:
    text.set(text=shown(words), **literal())


def legend(ax: Any, handles: Sequence[Any], labels: Sequence[Any], **options: Any) -> None:
    shown = ax.legend(handles, ["label"] * len(handles), fontsize="small", **options)
    for text, label in zip(shown.get_texts(), labels, strict=True):
        write(text, label)


def sample(count: int) -> Array:
    """As many rows as a picture can show."""
    return np.sort(np.random.default_rng(0).permutation(count)[:MOST_POINTS])


def colours(count: int) -> Any:
    if count <= 10:
        return matplotlib("colors").to_rgba_array([f"C{k}" for k in range(count)])
    return extra("matplotlib", "plot").colormaps["turbo"](np.linspace(0, 1, count))


def searched_alphas(model: Any) -> Array:
    """Those of `cv_scores_` and `coef_path_`. An elastic net may have a grid for each l1_ratio."""
    alphas = model.alphas_
    return np.asarray(
        alphas if alphas.ndim == 1 else alphas[list(model.l1_ratio).index(model.l1_ratio_)]
    )
