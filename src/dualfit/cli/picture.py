"""Choose the pictures that suit a model, for `dualfit fit --plot`."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.base import is_regressor

from dualfit import plot
from dualfit.files.atomic import replacing
from dualfit.plot import canvas
from dualfit.plot.search import varying
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.warning import warn
from dualfit.tabular.request import Outcome

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
PATH_VALUES = 2**25  # beyond this, paths are drawn from a sample of the rows, to stay quick
PATH_COLUMNS = 10_000  # beyond this, the paths would take longer than the fit
DOTS_PER_INCH = 120  # sharp on a screen, and still a small file


def check(path: Path) -> None:
    """Refuse, before the fit, a picture that could not be drawn."""
    if path.suffix[1:].lower() not in FORMATS:
        raise ValueError(f"{path}: a picture's name must end in one of .{', .'.join(FORMATS)}.")
    canvas.matplotlib("figure")


class _LabelledClassifier:
    """The classifier with the user's labels, on rows that `encode` turns into its input."""

    def __init__(self, outcome: Outcome, encode: Callable[[Matrix], Matrix]) -> None:
        self._estimator = outcome.model.estimator
        self._encode = encode
        self._names: Array | None = None
        self.y: Array | None = None
        target = outcome.model.target
        if target is not None and target.classes is not None:
            self._names = np.array(target.classes.names)
            self.y = self._names[outcome.y]
            self.classes_ = self._names[self._estimator.classes_]
        if hasattr(self._estimator, "support_"):  # None, if it was fitted in pieces
            support = self._estimator.support_
            self.support_ = np.empty(0, int) if support is None else support

    def predict(self, X: Matrix) -> Array:
        predicted = self._estimator.predict(self._encode(X))
        return np.asarray(predicted if self._names is None else self._names[predicted])

    def decision_function(self, X: Matrix) -> Array:
        return np.asarray(self._estimator.decision_function(self._encode(X)))


class _Panel(NamedTuple):
    draw: Callable[..., object]
    n_axes: int = 1


def _regression_panels(outcome: Outcome) -> list[_Panel]:
    model, X, y, _ = outcome
    assert model.target is not None
    assert y is not None
    names = model.feature_names
    panels = []
    if hasattr(model.estimator, "coef_") and len(names) <= PATH_COLUMNS:
        rows = slice(None, None, X.size // PATH_VALUES + 1)
        panels.append(_Panel(partial(plot.paths, X[rows], y[rows], names=names), n_axes=2))
    panels.append(_Panel(partial(plot.predictions, model.estimator, X, y, name=model.target.name)))
    return panels


def _classification_panel(outcome: Outcome) -> _Panel:
    """Choose the boundary, in the user's units, if there are just two numbers to draw it on."""
    model, X, *_ = outcome
    names = model.feature_names
    encoder = model.encoder
    if len(names) == len(encoder.scale) == 2 and isinstance(X, np.ndarray):
        labelled = _LabelledClassifier(outcome, lambda X: (X - encoder.centre) / encoder.scale)
        unscaled = X * encoder.scale + encoder.centre
        return _Panel(partial(plot.boundary, labelled, unscaled, labelled.y, names=names))
    labelled = _LabelledClassifier(outcome, lambda X: X)
    return _Panel(partial(plot.decisions, labelled, X, labelled.y))


def _panels(outcome: Outcome) -> list[_Panel]:
    model = outcome.model
    if is_regressor(model.estimator):
        panels = _regression_panels(outcome)
    else:
        panels = [_classification_panel(outcome)]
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
    figure = canvas.matplotlib("figure").Figure(size, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in panels:
        panel.draw(ax=axes[0] if panel.n_axes == 1 else axes[: panel.n_axes])
        del axes[: panel.n_axes]
    figure.supxlabel("Drawn from the training rows", size="small", color="0.4")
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
