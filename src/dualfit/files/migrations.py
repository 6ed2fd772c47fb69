"""Turn a model in an earlier version of the file format into one of the next version.

Each step rewrites the file's own JSON. It spells out the names of both versions, so that it does
not change when the code does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit.runtime.arrays import Array

ArrayReader = Callable[[int], Array]
#: An object in the file's JSON. Nothing about its values is known until the records check them.
JsonObject = dict[str, Any]

# Version 1 held an estimator's attributes as they were. These are their fields in version 2.
_EVERY = {
    "certificate_": "certificate",
    "n_features_in_": "n_features",
    "feature_names_in_": "feature_names",
    "classes_": "classes",
}
_LINEAR = {"coef_": "coef", "intercept_": "intercept", "n_iter_": "iterations"}
_SQUARES = _LINEAR | {"_is_multilabel": "is_multilabel"}
_DUAL = {"dual_coef_": "dual_coef"}
_RIDGE = _SQUARES | _DUAL | {"solver_": "solver"}
_LASSO = _SQUARES | {"dual_gap_": "dual_gap"}
_PATH = {
    "alpha_": "alpha",
    "alphas_": "alphas",
    "cv_scores_": "cv_scores",
    "cv_errors_": "cv_errors",
}
_SEARCH = {"best_score_": "best_score", "cv_results_": "cv_results"}
_KERNEL = _DUAL | {"_function": "function", "intercept_": "intercept", "n_iter_": "iterations"}
_KERNEL_RIDGE = _KERNEL | {"X_fit_": "training_rows"}
_KERNEL_SVM = _KERNEL | {
    "support_": "support",
    "support_vectors_": "support_vectors",
    "n_support_": "support_counts",
    "shape_fit_": "training_shape",
    "_gamma": "gamma",
    "_fitted_C": "C",
    "fit_status_": "status",
    "class_weight_": "class_weights",
    "_sigmoids": "sigmoids",
    "_precedence": "precedence",
}
_SVM_SEARCH = _SEARCH | {
    "best_estimator_": "best_estimator",
    "best_params_": "best_parameters",
    "best_index_": "best_index",
    "C_": "C",
    "gamma_": "gamma",
    "epsilon_": "epsilon",
}
_DIGEST = {"_digest": "digest", "_lam": "penalties", "_squares": "squares"}
_LASSO_PATH = {"l1_ratio_": "l1_ratio", "mse_path_": "mse_path", "coef_path_": "path"}
#: The estimators' names, then their record and its fields.
_RECORDS = {
    ("Ridge", "LinearRegression"): ("ridge", _RIDGE | _DIGEST),
    ("RidgeClassifier",): ("ridge_classifier", _RIDGE),
    ("RidgeCV", "RidgeClassifierCV"): (
        "ridge_search",
        _SQUARES | _DUAL | _PATH | _SEARCH | {"_path": "path"},
    ),
    ("Lasso", "ElasticNet"): ("lasso", _LASSO),
    ("LassoCV", "ElasticNetCV"): ("lasso_search", _LASSO | _PATH | _LASSO_PATH),
    ("LinearSVC", "LinearSVR"): ("linear_svm", _LINEAR | _DUAL | {"support_": "support"}),
    ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"): ("kernel_svm", _KERNEL_SVM),
    ("SVCCV", "SVRCV"): ("kernel_svm_search", _SVM_SEARCH),
    ("KernelRidge",): ("kernel_ridge", _KERNEL_RIDGE),
    ("KernelRidgeCV",): (
        "kernel_ridge_search",
        _KERNEL_RIDGE | _SEARCH | {"alpha_": "alpha", "gamma_": "gamma"},
    ),
}
_BY_ESTIMATOR = {name: found for names, found in _RECORDS.items() for name in names}


def _from_version_1(model: JsonObject, array: ArrayReader) -> JsonObject:
    """Rewrite each estimator. The other records only gained fields, which have defaults."""
    if model.get("record") == "table_model":
        fields = model["fields"]
        estimator = _from_version_1(fields["estimator"], array)
        return model | {"fields": fields | {"estimator": estimator}}
    state = model["state"]
    record, names = _BY_ESTIMATOR[model["estimator"]]
    names = _EVERY | names
    fields = {names[name]: value for name, value in state.items() if name in names}
    # No method of RidgeClassifier read a digest, and a search repeated its best estimator.
    repeated = state["best_estimator_"]["state"] if "best_estimator" in fields else _DIGEST
    if others := [[k, v] for k, v in state.items() if k not in names and k not in repeated]:
        fields["others"] = {"dict": others}

    if "_is_multilabel" in names:  # least squares was posed on all the columns
        fields["columns"] = {"record": "used_columns", "fields": {"width": fields["n_features"]}}
    if record == "lasso_search":  # targets now come last
        path = array(fields["path"]["array"])
        fields["path"] = path[:, :, None] if path.ndim == 2 else path.transpose(0, 2, 1)
    if record == "kernel_svm_search":
        fields["best_estimator"] = _from_version_1(fields["best_estimator"], array)
    if "estimator" in fields.get("function", ()):  # linear kernel ridge held a Ridge
        w = np.atleast_2d(array(fields["function"]["state"]["coef_"]["array"]))
        plane = {"w": w, "shift": np.zeros(len(w))}
        fields["function"] = {"record": "linear_expansion", "fields": plane}
    fitted = {"record": record, "fields": fields}
    return {"estimator": model["estimator"], "parameters": model["parameters"], "fitted": fitted}


_STEPS = (_from_version_1,)
VERSION = len(_STEPS) + 1


def upgraded(model: JsonObject, version: int, array: ArrayReader) -> JsonObject:
    """Return the model in the current version. Some arrays may now stand in it as they are."""
    for step in _STEPS[version - 1 :]:
        model = step(model, array)
    return model
