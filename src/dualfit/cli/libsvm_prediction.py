"""Predict with LIBSVM's conventions. This avoids scikit-learn, which is slow to load."""

import numpy as np

from dualfit.files.libsvm_model import LibsvmModel
from dualfit.kernels.model import Finish, KernelModel
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.threads import thread_count
from dualfit.solvers.svm import decisions

OUTERMOST_PROBABILITY = 0.001  # of a one-class machine, as in LIBSVM


def _evaluate(model: LibsvmModel, X: Matrix, finish: Finish, only_sign: bool) -> Array:
    return KernelModel(model.function, model.intercepts).evaluate(
        X, finish, thread_count(), only_sign=only_sign
    )


def decision_values(model: LibsvmModel, X: Matrix, *, only_sign: bool = False) -> Array:
    """Evaluate the one function of a regression or a one-class machine."""
    return _evaluate(model, X, lambda values: values[0], only_sign)


def _sides(values: Array) -> Array:
    return np.where(values > 0, 1.0, -1.0)


def predict(model: LibsvmModel, X: Matrix) -> Array:
    if model.kind == "one_class":
        return _sides(decision_values(model, X, only_sign=True))
    if model.labels is None:
        return decision_values(model, X)
    n_classes = len(model.labels)

    def vote(values: Array) -> Array:
        return decisions.winners(values, n_classes, model.precedence)

    return model.labels[_evaluate(model, X, vote, only_sign=True)]


def predict_probabilities(model: LibsvmModel, X: Matrix) -> tuple[Array, Array]:
    """Return the likeliest labels, and a column for each class in the order of the file."""
    if model.marks is not None:
        values = decision_values(model, X)
        shares = (values[:, None] >= model.marks).mean(axis=1)
        normal = shares.clip(OUTERMOST_PROBABILITY, 1 - OUTERMOST_PROBABILITY)
        return _sides(values), np.column_stack([normal, 1 - normal])
    labels = model.labels
    sigmoids = model.sigmoids
    assert labels is not None
    assert sigmoids is not None
    if len(labels) == 1:
        return labels.repeat(X.shape[0]), np.ones((X.shape[0], 1))

    def couple(values: Array) -> Array:
        return decisions.probabilities(values, sigmoids, len(labels))

    probabilities = _evaluate(model, X, couple, only_sign=False)[:, model.precedence]
    return labels[model.precedence][probabilities.argmax(axis=1)], probabilities
