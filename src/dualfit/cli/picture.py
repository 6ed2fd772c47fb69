"""Choose the pictures that suit a model, for `dualfit fit --plot`."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from dualfit import plot
from dualfit.files.atomic import replacing
from dualfit.plot import canvas
from dualfit.plot.search import varying
from dualfit.runtime.arrays import Array
from dualfit.runtime.warning import warn
from dualfit.tabular.request import Outcome

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
PATH_VALUES = 2**25  # paths are drawn from a sample of the rows beyond this
PATH_COLUMNS = 10_000


def check(path: Path) -> None:
    if path.suffix[1:].lower() not in FORMATS:
        raise ValueError(f"{path}: a picture's name must end in one of .{', .'.join(FORMATS)}.")
    canvas.matplotlib("figure")


class _InOwnTerms:
    """The classifier with the user's labels, on rows that `encode` turns into its input."""

    def __init__(self, outcome: Outcome, encode: Callable[[Any], Any]) -> None:
        self._estimator, self._encode, target = (
            outcome.model.estimator,
            encode,
            outcome.model.target,
        )
        self._names = (
            None if target is None or target.classes is None else np.array(target.classes.names)
        )
        self.y = None if self._names is None else self._names[outcome.y]
        if self._names is not None:
            self.classes_ = self._names[self._estimator.classes_]
        if hasattr(self._estimator, "support_"):  # None, if it was fitted in pieces
            support = self._estimator.support_
            self.support_ = np.empty(0, int) if support is None else support

    def predict(self, X: Any) -> Array:
        predicted = self._estimator.predict(self._encode(X))
        return np.asarray(predicted if self._names is None else self._names[predicted])

    def decision_function(self, X: Any) -> Array:
        return np.asarray(self._estimator.decision_function(self._encode(X)))


def _panels(outcome: Outcome) -> list[tuple[Callable[..., Any], int]]:
    """Each picture, and the axes that it takes."""
    model, X, y = outcome
    names, encoder = model.feature_names, model.encoder
    panels: list[tuple[Callable[..., Any], int]] = []
    if is_regressor(model.estimator):
        assert model.target is not None
        assert y is not None
        if hasattr(model.estimator, "coef_") and len(names) <= PATH_COLUMNS:
            rows = slice(None, None, X.size // PATH_VALUES + 1)
            panels.append((partial(plot.paths, X[rows], y[rows], names=names), 2))
        panels.append((partial(plot.predictions, model.estimator, X, y, name=model.target.name), 1))
    elif len(names) == len(encoder.scale) == 2 and isinstance(X, np.ndarray):
        own = _InOwnTerms(outcome, lambda rows: (rows - encoder.centre) / encoder.scale)
        panels.append(
            (partial(plot.boundary, own, X * encoder.scale + encoder.centre, own.y, names=names), 1)
        )
    else:
        own = _InOwnTerms(outcome, lambda rows: rows)
        panels.append((partial(plot.decisions, own, X, own.y), 1))
    if "tuning" in model.report:
        panels.append(
            (partial(plot.cv_map if len(varying(model)) > 1 else plot.cv_curve, model), 1)
        )
    return panels


def draw(outcome: Outcome, path: Path) -> None:
    panels = _panels(outcome)
    count = sum(size for _, size in panels)
    rows, columns = (2, 2) if count == 4 else (1, count)
    size = (columns * canvas.PANEL_INCHES[0], rows * canvas.PANEL_INCHES[1])
    figure = canvas.matplotlib("figure").Figure(size, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel, taken in panels:
        panel(ax=axes[0] if taken == 1 else axes[:taken])
        del axes[:taken]
    figure.supxlabel("Drawn from the training rows", size="small", color="0.4")
    with warnings.catch_warnings(record=True) as caught, replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)
    for text in {
        "No installed font has some of the names' characters."
        if "Glyph" in str(w.message)
        else str(w.message)
        for w in caught
        if not issubclass(w.category, DeprecationWarning)
    }:
        warn(text)
