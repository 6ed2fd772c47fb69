"""Describe a model as plain data, which `--json` prints and `report.py` puts into lines."""

import dataclasses
import itertools
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from dualfit.data.layout import with_layout
from dualfit.estimators.kernel_machine import KernelMachine
from dualfit.estimators.linear_svm import LinearSVC
from dualfit.estimators.ridge import LinearRegression
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import Certificate
from dualfit.tabular.model import Model, TableModel
from dualfit.tabular.report import Report

Labels: TypeAlias = list[str | float]

DERIVED = ("converged", "relative_gap")  # the properties of a certificate


class _Weights(NamedTuple):
    """The coefficients of the features that some output uses, with a row for each output."""

    names: list[str]
    coef: Array  # in the user's units
    scaled: Array  # in the estimator's units, in which their sizes can be compared
    intercepts: Array
    effects: Array | None = None  # known only from a table's rows


def describe(model: Model) -> Report:
    """Return all that the commands say of a model."""
    estimator = model.estimator if isinstance(model, TableModel) else model
    parameters = _parameters(model, estimator)
    defaults = _plain(type(estimator)().get_params())
    proof = estimator.certificate_
    found: Report = {
        "model": type(estimator).__name__,
        "parameters": parameters,
        "changed_parameters": [name for name in parameters if parameters[name] != defaults[name]],
        "encoded_columns": getattr(estimator, "n_features_in_", None),
        "certificate": dataclasses.asdict(proof) | {name: getattr(proof, name) for name in DERIVED},
    }
    if is_classifier(estimator):
        found["classes"] = _labels(model)
    if proof.landmarks:
        found["landmarks"] = proof.landmarks
    elif getattr(estimator, "support_", None) is not None:
        found["support_vectors"] = len(estimator.support_)
    if hasattr(estimator, "coef_") and found["encoded_columns"]:
        found |= _linear_parts(model, estimator, found.get("classes"))
    if isinstance(model, LinearRegression):
        found |= _inference(model)
    if isinstance(model, TableModel) and model.schema.textual:
        found["columns"] = _with_term_counts(model)
    return model.report | found if isinstance(model, TableModel) else found


def _with_term_counts(model: TableModel) -> list[Report]:
    texts = zip(model.schema.textual, model.encoder.vocabularies, strict=True)
    facts = {name: {"terms": len(vocabulary.terms)} for name, vocabulary in texts}
    return [column | facts.get(column["name"], {}) for column in model.report["columns"]]


def certificate_of(description: Report) -> Certificate:
    """Rebuild the certificate from the result of `describe`."""
    fields = description["certificate"]
    return Certificate(**{name: fields[name] for name in fields if name not in DERIVED})


def _plain(value: object) -> Any:
    """Turn NumPy's values into Python's, and keys into text."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _parameters(model: Model, estimator: BaseEstimator) -> Report:
    parameters = _plain(estimator.get_params())
    weights = getattr(estimator, "class_weight", None)
    if isinstance(model, TableModel) and isinstance(weights, dict):
        names = _class_names(model)
        parameters["class_weight"] = {names[code]: weight for code, weight in weights.items()}
    return parameters


def _class_names(model: TableModel) -> list[str]:
    if model.target is None or model.target.classes is None:
        raise LookupError("Only a classifier has classes.")
    return model.target.classes.names


def _labels(model: Model) -> Labels:
    if not isinstance(model, TableModel):
        return model.classes_.tolist()
    names = _class_names(model)
    return [names[code] for code in model.estimator.classes_]


def _linear_parts(model: Model, estimator: BaseEstimator, classes: Labels | None) -> Report:
    """List each output's coefficients in the user's units, from the largest effect down."""
    names, coef, scaled, intercepts, effects = _weights(model, estimator)
    outputs = _output_names(estimator, classes, len(coef))
    intercepts = np.broadcast_to(intercepts, len(coef))
    strengths = abs(scaled).max(axis=0) if effects is None else effects
    order = np.argsort(-strengths, kind="stable")
    names = [names[j] for j in order]
    parts: Report = {
        "coefficients": {
            output: {
                "intercept": float(intercept),
                "features": dict(zip(names, w[order].tolist(), strict=True)),
            }
            for output, w, intercept in zip(outputs, coef, intercepts, strict=True)
        }
    }
    if effects is not None:
        parts["effects"] = dict(zip(names, effects[order].tolist(), strict=True))
    machine = getattr(estimator, "best_estimator_", estimator)
    if classes is not None and isinstance(machine, LinearSVC | KernelMachine):
        with np.errstate(divide="ignore"):
            margins = 2 / np.linalg.norm(scaled, axis=1)
        parts["margins"] = dict(zip(outputs, margins.tolist(), strict=True))
    return parts


def _inference(estimator: LinearRegression) -> Report:
    """Give the standard errors of a bare estimator with one target, if its file has them."""
    if np.ndim(estimator.coef_) > 1:
        return {}
    try:
        summary = estimator.summary()
    except (AttributeError, ValueError):
        return {}
    estimates = zip(summary.coef.tolist(), summary.std_error.tolist(), strict=True)
    terms = [{"coefficient": value, "standard_error": error} for value, error in estimates]
    first = 1 if estimator.fit_intercept else 0
    inference: Report = {
        "intercept": terms[0] if first else None,
        "features": dict(zip(summary.names[first:], terms[first:], strict=True)),
        "baselines": [],
        "residual_std": summary.residual_std,
        "residual_df": summary.residual_df,
    }
    return {"least_squares": inference}


def _weights(model: Model, estimator: BaseEstimator) -> _Weights:
    scaled = estimator.coef_.reshape(-1, estimator.n_features_in_)
    rows, columns = scaled.nonzero()
    used = np.unique(columns)
    if isinstance(model, TableModel):
        coef, intercepts = model.coefficients()
        every_name = model.feature_names
        names = [every_name[j] for j in used]
        weights = _Weights(names, coef[:, used], with_layout(scaled, False)[:, used], intercepts)
        if model.profile is None or model.profile.effects is None:
            return weights
        return weights._replace(effects=model.profile.effects[used])
    given = getattr(estimator, "feature_names_in_", None)
    names = [f"x{j}" if given is None else given[j] for j in used]
    # Sparse coefficients may be far too wide to index by columns, or to make dense.
    coef = np.zeros((scaled.shape[0], len(used)))
    if len(rows):
        coef[rows, np.searchsorted(used, columns)] = np.ravel(scaled[rows, columns])
    return _Weights(names, coef, coef, estimator.intercept_)


def _output_names(estimator: BaseEstimator, classes: Labels | None, count: int) -> list[str]:
    if classes is None:
        return ["value"] if count == 1 else [f"value {k + 1}" for k in range(count)]
    if count == 1:
        return [f"{classes[1]} against {classes[0]}"]
    if isinstance(getattr(estimator, "best_estimator_", estimator), KernelMachine):
        return [f"{a} against {b}" for a, b in itertools.combinations(classes, 2)]
    return list(map(str, classes))
