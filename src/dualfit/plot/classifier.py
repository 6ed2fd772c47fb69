"""What the pictures ask of a classifier, whatever its kind."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dualfit.runtime.arrays import Array

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

ONE_CLASS_LABELS = (-1, 1)
ONE_CLASS_NAMES = ("outside", "inside")


def estimator_of(model: BaseEstimator) -> BaseEstimator:
    """Return the model itself, or the estimator inside a result of `solve_svm`."""
    return getattr(model, "_model", model)


def class_names(model: BaseEstimator) -> list[object]:
    return list(getattr(model, "classes_", ONE_CLASS_NAMES))


def class_codes(model: BaseEstimator, labels: object) -> Array:
    """Return the place of each label among the model's classes."""
    classes = np.asarray(getattr(model, "classes_", ONE_CLASS_LABELS)).tolist()
    places = {label: place for place, label in enumerate(classes)}
    distinct, which = np.unique(np.ravel(np.asarray(labels)), return_inverse=True)
    if unknown := [label for label in distinct.tolist() if label not in places]:
        raise ValueError(f"y has the label {unknown[0]!r}, which is none of the model's classes.")
    return np.array([places[label] for label in distinct.tolist()])[which]


def has_margins(model: BaseEstimator) -> bool:
    return hasattr(model, "support_") and hasattr(model, "classes_")


def is_on_landmarks(model: BaseEstimator) -> bool:
    """Tell whether `support_` holds landmarks, and not support vectors."""
    return bool(getattr(getattr(model, "certificate_", None), "landmarks", 0))
