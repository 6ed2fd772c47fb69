"""Refuse a model whose parts do not fit together, before compiled code can trust their shapes."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier

from dualfit.estimators import kernel_machine
from dualfit.kernels.any_width import AnyWidth
from dualfit.kernels.expansion import Expansion
from dualfit.kernels.functions import KERNEL_NAMES, Kernel
from dualfit.kernels.given import GivenExpansion, PairwiseKernel
from dualfit.kernels.linear import LinearExpansion
from dualfit.runtime.certificate import Certificate
from dualfit.svm.one_vs_one import pair_count
from dualfit.tabular.kinds import CATEGORY, DATE, NUMBER
from dualfit.tabular.model import TableModel
from dualfit.tabular.schema import Feature


def _require(condition: Any, part: str) -> None:
    if not condition:
        raise ValueError(f"its {part} cannot be right")


def _is_table(value: Any, dimensions: int = 2) -> bool:
    """Of finite floats."""
    values = value.data if sparse.issparse(value) else value
    is_float = isinstance(values, np.ndarray) and values.dtype == np.float64
    return is_float and value.ndim == dimensions and bool(np.isfinite(values).all())


def _are_texts(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(text, str) for text in values)


def check(value: Any) -> None:
    """One object, whose own parts have been checked already."""
    if sparse.issparse(value):
        value.check_format()
    elif isinstance(value, Kernel):
        fields = {name: getattr(value, name) for name in ("degree", "coef0")}
        _require(all(kernel_machine.RULES[k].accepts(v) for k, v in fields.items()), "kernel")
        _require(
            value.name in KERNEL_NAMES and value.degree < 2**63 and 0 <= value.gamma < np.inf,
            "kernel",
        )
    elif isinstance(value, Expansion):
        vectors, coefficients = value.vectors, value.coefficients
        _require(isinstance(value.kernel, Kernel), "kernel")
        _require(_is_table(vectors) and getattr(vectors, "format", "csr") == "csr", "vectors")
        _require(
            _is_table(coefficients) and coefficients.shape[0] == vectors.shape[0], "coefficients"
        )
    elif isinstance(value, BaseEstimator):
        _check_estimator(value)
    elif isinstance(value, Feature):
        has_categories = value.categories is not None
        _require(isinstance(value.name, str) and value.kind in (NUMBER, DATE, CATEGORY), "schema")
        _require(has_categories == (value.kind == CATEGORY), "schema")
    elif isinstance(value, TableModel):
        _check_table_model(value)


def _shape(function: Any) -> tuple[int | None, int]:
    """The features that it takes, if that is fixed, and its outputs."""
    if isinstance(function, AnyWidth):
        _require(not isinstance(function.function, AnyWidth | BaseEstimator), "function")
        return None, _shape(function.function)[1]
    if isinstance(function, Expansion):
        return function.vectors.shape[1], function.coefficients.shape[1]
    if isinstance(function, GivenExpansion):
        rows, outputs = function.coefficients.shape
        _require(_is_table(function.coefficients) and function.support.shape[0] == rows, "support")
        if function.function is not None:
            _require(isinstance(function.function, PairwiseKernel), "kernel")
            return function.support.shape[1], outputs
        _require(function.support.dtype.kind == "i" and function.support.ndim == 1, "support")
        return None, outputs
    w = function.w if isinstance(function, LinearExpansion) else function.coef_
    w = w if sparse.issparse(w) else np.atleast_2d(w)
    _require(_is_table(w), "coefficients")
    return w.shape[1], w.shape[0]


def _check_estimator(model: Any) -> None:
    _require(isinstance(model.certificate_, Certificate) and str(model.certificate_), "certificate")
    _require(kernel_machine.RULES["n_jobs"].accepts(model.n_jobs), "n_jobs")
    if hasattr(model, "best_estimator_"):
        _require(type(model.best_estimator_) is model._machine, "best estimator")
        return
    function, intercepts = getattr(model, "_function", model), np.asarray(model.intercept_)
    features, outputs = _shape(function)
    _require(np.isfinite(intercepts).all() and intercepts.ndim <= 1, "intercept")
    _require(intercepts.size == outputs or (function is model and not intercepts.ndim), "intercept")
    if features is not None:
        _require(features == model.n_features_in_, "number of features")
    elif isinstance(function, GivenExpansion):
        _require(abs(function.support).max(initial=0) < model.n_features_in_, "support")
    if hasattr(model, "feature_names_in_"):
        _require(len(model.feature_names_in_) == model.n_features_in_, "feature names")
    if isinstance(model, kernel_machine.KernelMachine):
        _require(_is_table(intercepts, 1) and not isinstance(function, BaseEstimator), "intercept")
        k = len(model.classes_) if is_classifier(model) else 2
        _require(k > 0 and outputs == pair_count(k), "classes")
        sigmoids, order = (
            model._sigmoids if is_classifier(model) else None,
            getattr(model, "_precedence", None),
        )
        _require(
            sigmoids is None or (_is_table(sigmoids) and sigmoids.shape == (outputs, 2)), "sigmoids"
        )
        _require(
            order is None or (order.dtype.kind == "i" and sorted(order) == list(range(k))),
            "classes",
        )
    elif is_classifier(model):
        _require(len(model.classes_) == max(outputs, 2), "classes")
    if is_classifier(model):
        _require(isinstance(model.classes_, np.ndarray) and model.classes_.ndim == 1, "classes")


def _check_table_model(model: TableModel) -> None:
    schema, encoder, estimator, target = model.schema, model.encoder, model.estimator, model.target
    classes = None if target is None else target.classes
    for categories in [*(c for _, c in schema.categorical), *filter(None, [classes])]:
        _require(_are_texts(categories.keys) and _are_texts(categories.names), "categories")
        _require(len(categories.keys) == len(categories.names) > 0, "categories")
    _require(
        _are_texts(schema.markers)
        and schema.decimal in (None, ".", ",")
        and isinstance(model.report, dict),
        "schema",
    )
    _require(target is None or isinstance(target.name, str), "target")
    numbers = len(schema.numeric)
    if schema.indices is not None:
        numbers = len(schema.indices)
        is_sorted = schema.indices.ndim == 1 and (np.diff(schema.indices) > 0).all()
        _require(schema.indices.dtype.kind == "i" and is_sorted and not schema.features, "schema")
    for part in (encoder.fill, encoder.centre, encoder.scale):
        _require(_is_table(part, 1) and len(part) == numbers and encoder.scale.all(), "encoder")
    sizes = [len(categories.keys) for _, categories in schema.categorical]
    _require(encoder.sizes.dtype.kind == "i" and encoder.sizes.tolist() == sizes, "encoder")
    _require(encoder.seen.dtype == bool and encoder.seen.shape == (sum(sizes),), "encoder")
    _require(
        isinstance(estimator, BaseEstimator) and encoder.width == estimator.n_features_in_,
        "encoder",
    )
    _require(is_classifier(estimator) == (classes is not None), "target")
    if classes is not None:
        codes = estimator.classes_
        _require(
            codes.dtype.kind == "i" and 0 <= codes.min() <= codes.max() < len(classes.keys),
            "classes",
        )
