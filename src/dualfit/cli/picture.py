"""Choose the pictures that suit a model, for `dualfit fit --plot`."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dualfit import plot
from dualfit.files.atomic import replacing
from dualfit.plot import canvas, classifier, geometry, outcomes
from dualfit.plot.paths import draw_paths
from dualfit.plot.search import varying
from dualfit.runtime.text import plural
from dualfit.runtime.warning import warn
from dualfit.tabular.evaluation import HeldOut
from dualfit.tabular.model import TableModel
from dualfit.tabular.request import Outcome

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
PATH_VALUES = 2**25  # beyond this, paths are drawn from a sample of the rows, to stay quick
PATH_COLUMNS = 10_000  # beyond this, the paths would take longer than the fit
PANEL_GAP = 0.06  # of the figure, so that a colour bar's label is not read as the next panel's
DOTS_PER_INCH = 120  # sharp on a screen, and still a small file


def check(path: Path) -> None:
    """Refuse, before the fit, a picture that could not be drawn."""
    if path.suffix[1:].lower() not in FORMATS:
        raise ValueError(f"{path}: a picture's name must end in one of .{', .'.join(FORMATS)}.")
    canvas.matplotlib("figure")


class _Panel(NamedTuple):
    draw: Callable[..., object]
    rows: str = ""  # which rows it shows, for its title
    n_axes: int = 1


def _rows(count: int, kind: str) -> str:
    return f"{count:,} {kind} {plural('row', count)}"


def _sampled(rows: str, count: int) -> str:
    """Describe the points that are drawn of so many `rows`."""
    return rows if count <= canvas.MOST_POINTS else f"{canvas.MOST_POINTS:,} of {rows}"


def _has_log_target(model: TableModel) -> bool:
    return model.target is not None and model.target.log_shift is not None


def _predicted_rows(outcome: Outcome) -> tuple[HeldOut, str]:
    """Return the held-out rows or, if there are none, some training rows; and their description."""
    model, X, y, held_out = outcome
    if held_out is not None:
        return held_out, _rows(len(held_out.truth), "held-out")
    assert model.target is not None
    assert y is not None
    rows = canvas.sample(len(y))
    return HeldOut.of(model.estimator, X[rows], y[rows], model.target), _rows(len(rows), "training")


def _regression_panels(outcome: Outcome) -> list[_Panel]:
    model = outcome.model
    assert model.target is not None
    held, rows = _predicted_rows(outcome)
    is_log = _has_log_target(model)
    draw = partial(
        outcomes.draw_predictions, held.truth, held.predicted, model.target.name, is_log=is_log
    )
    panels = [_Panel(draw, _sampled(rows, len(held.truth)))]
    if hasattr(model.estimator, "coef_") and model.encoder.width <= PATH_COLUMNS:
        panels.insert(0, _Panel(partial(_draw_paths, outcome), n_axes=2))
    return panels


def _draw_paths(outcome: Outcome, ax: list["Axes"]) -> None:
    model, X, y, _ = outcome
    assert y is not None
    rows = slice(None, None, X.size // PATH_VALUES + 1)
    has_intercept = getattr(model.estimator, "fit_intercept", True)
    y = np.log(y[rows]) if _has_log_target(model) else y[rows]
    draw_paths(X[rows], y, model.feature_names, has_intercept, ax, as_effects=True)
    if _has_log_target(model):
        for side in ax:
            side.set_ylabel(f"{side.get_ylabel()},\nfor the log target")


def _boundary_panel(outcome: Outcome, classes: list[object]) -> _Panel | None:
    """Choose the boundary, numbered in the user's units, if there are just two numbers."""
    model, X, y, _ = outcome
    encoder = model.encoder
    if not (encoder.width == len(encoder.scale) == 2 and isinstance(X, np.ndarray)):
        return None
    estimator = model.estimator
    codes = classifier.class_codes(estimator, estimator.predict(X) if y is None else y)
    view = geometry.View(model.feature_names, classes, encoder.centre, encoder.scale)
    draw = partial(geometry.draw_boundary, estimator, X, codes, view)
    return _Panel(draw, _sampled(_rows(len(X), "training"), len(X)))


def _classification_panels(outcome: Outcome) -> list[_Panel]:
    model = outcome.model
    assert model.target is not None
    assert model.target.classes is not None
    names = model.target.classes.names
    held, rows = _predicted_rows(outcome)
    first = _boundary_panel(outcome, [names[code] for code in model.estimator.classes_])
    if first is None and len(names) == 2 and held.decisions is not None:
        has_margins = classifier.has_margins(model.estimator)
        draw = partial(
            outcomes.draw_decisions, held.decisions[:, 1], held.truth, names, has_margins
        )
        first = _Panel(draw, rows)
    confusion = _Panel(partial(outcomes.draw_confusion, held.truth, held.predicted, names), rows)
    return [confusion] if first is None else [first, confusion]


def _one_class_panel(outcome: Outcome) -> _Panel:
    estimator = outcome.model.estimator
    rows = canvas.sample(outcome.X.shape[0])
    histogram = _Panel(
        partial(plot.decisions, estimator, outcome.X[rows]), _rows(len(rows), "training")
    )
    return _boundary_panel(outcome, classifier.class_names(estimator)) or histogram


def _panels(outcome: Outcome) -> list[_Panel]:
    model = outcome.model
    if model.target is None:
        panels = [_one_class_panel(outcome)]
    elif model.target.classes is None:
        panels = _regression_panels(outcome)
    else:
        panels = _classification_panels(outcome)
    if "tuning" in model.report:
        draw_search = plot.cv_map if len(varying(model)) > 1 else plot.cv_curve
        panels.append(_Panel(partial(draw_search, model)))
    return panels


def draw(outcome: Outcome, path: Path) -> None:
    panels = _panels(outcome)
    n_axes = sum(panel.n_axes for panel in panels)
    rows, columns = (2, 2) if n_axes == 4 else (1, n_axes)
    width, height = canvas.PANEL_INCHES
    size = (columns * width, rows * height)
    figure = canvas.matplotlib("figure").Figure(size, layout="compressed")
    figure.get_layout_engine().set(wspace=PANEL_GAP, hspace=PANEL_GAP)
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in panels:
        panel.draw(ax=axes[0] if panel.n_axes == 1 else axes[: panel.n_axes])
        if panel.rows:
            axes[0].set_title(f"{axes[0].get_title()}\n{panel.rows}")
        del axes[: panel.n_axes]
    with warnings.catch_warnings(record=True) as caught, replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=DOTS_PER_INCH)
    _warn_once_each(caught)


def _warn_once_each(caught: list[warnings.WarningMessage]) -> None:
    """Pass on Matplotlib's warnings, of which there is one for every missing character."""
    texts = set()
    for warning in caught:
        if issubclass(warning.category, DeprecationWarning):
            continue
        text = str(warning.message)
        if "Glyph" in text:
            text = "No installed font has some of the names' characters."
        texts.add(text)
    for text in texts:
        warn(text)
