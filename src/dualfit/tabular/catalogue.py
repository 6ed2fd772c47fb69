"""The estimators by their names on the command line, with defaults that suit scaled columns."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

import dualfit
from dualfit.estimators.parameters import check_value
from dualfit.runtime.arrays import Array
from dualfit.selection.svr_path import EPSILON_SHARE
from dualfit.solvers.svm.machines import centre_and_spread
from dualfit.tabular.categories import UNSEEN
from dualfit.tabular.schema import Schema
from dualfit.tabular.table import listed, name_key
from dualfit.tabular.target import Target

MODELS = {
    "svc": "SVC",
    "nu-svc": "NuSVC",
    "linear-svc": "LinearSVC",
    "ridge-classifier": "RidgeClassifier",
    "ridge": "Ridge",
    "linear-regression": "LinearRegression",
    "lasso": "Lasso",
    "elastic-net": "ElasticNet",
    "kernel-ridge": "KernelRidge",
    "svr": "SVR",
    "nu-svr": "NuSVR",
    "linear-svr": "LinearSVR",
    "one-class-svm": "OneClassSVM",
}
SEARCH_OPTIONS = ("cv", "scoring", "rule", "random_state")
GRID_NAMES = {"Cs": "C", "gammas": "gamma", "alphas": "alpha", "epsilons": "epsilon"}


@dataclass
class Choice:
    """The user's model. `grids` and `search` are for tuning."""

    estimator: Any
    given: set[str]
    tunes: bool
    grids: dict[str, Any]
    search: dict[str, Any]

    @classmethod
    def of(cls, name: str, settings: dict[str, Any], tunes: bool) -> "Choice":
        """A name that ends in "cv", or a list of values, asks for tuning."""
        wanted = re.sub("[-_ ]", "", name.lower())
        classes = {value.lower(): value for value in MODELS.values()}
        if wanted.removesuffix("cv") not in classes:
            raise ValueError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
        estimator = getattr(dualfit, classes[wanted.removesuffix("cv")])()
        known, settings = estimator.get_params(), dict(settings)
        grids = {
            GRID_NAMES.get(key, key): settings.pop(key)
            for key, value in list(settings.items())
            if key in GRID_NAMES or (isinstance(value, list) and key != "penalty_factor")
        }
        tunes = tunes or wanted.endswith("cv") or bool(grids)
        # LASSO's alpha is in the target's unit, so no default suits every table.
        tunes |= isinstance(estimator, dualfit.ElasticNet) and "alpha" not in settings
        search = {key: settings.pop(key) for key in SEARCH_OPTIONS if tunes and key in settings}
        if settings.get("probability") and "probability" not in known:
            raise ValueError(f"Probabilities need --model svc or nu-svc, but the model is {name}.")
        if idle := (settings.keys() & SEARCH_OPTIONS) - known.keys():
            raise ValueError(f"{min(idle)} is an option of the search. Pass --tune too.")
        if unknown := sorted((settings.keys() | grids.keys()) - known.keys()):
            raise ValueError(
                f"{type(estimator).__name__} has no parameter {unknown[0]!r}. "
                f"It has {', '.join(sorted(known))}."
            )
        if settings.get("kernel") == "precomputed":
            raise ValueError("A table cannot be a precomputed kernel. Use dualfit svm-train -t 4.")
        rules = type(estimator).fit.rules
        for key in (settings.keys() & rules.keys()) - {"penalty_factor"}:
            check_value(type(estimator).__name__, key, settings[key], rules[key])
        choice = cls(estimator.set_params(**settings), set(settings), tunes, grids, search)
        choice.default(kernel="rbf", fit_intercept=True)
        return choice

    @property
    def wants_labels(self) -> bool | None:
        """None for a model with no target."""
        is_supervised = is_classifier(self.estimator) or is_regressor(self.estimator)
        return bool(is_classifier(self.estimator)) if is_supervised else None

    def default(self, **values: Any) -> None:
        """Set those that the estimator has, unless the user has."""
        free = self.estimator.get_params().keys() - self.given
        self.estimator.set_params(**{name: values[name] for name in values.keys() & free})

    def adapt(self, target: Target, y: Array, schema: Schema, report: dict[str, Any]) -> None:
        """Translate what depends on the target's unit or labels, or on the table's columns."""
        if (
            factors := getattr(self.estimator, "penalty_factor", None)
        ) is not None and schema.indices is None:
            self.estimator.penalty_factor = _by_encoded_column(
                factors, schema, [c["name"] for c in report["columns"]]
            )
        if target.classes is None and hasattr(self.estimator, "C"):
            spread = float(f"{centre_and_spread(y, np.ones(len(y)))[1]:.3g}")
            is_squared = getattr(self.estimator, "loss", "").startswith("squared")
            self.default(
                C=1.0 if is_squared else spread, epsilon=float(f"{EPSILON_SHARE * spread:.3g}")
            )
        weights = getattr(self.estimator, "class_weight", None)
        if target.classes is not None and isinstance(weights, dict):
            codes = {target.classes.code(str(label)): value for label, value in weights.items()}
            if UNSEEN in codes:
                raise ValueError(f"class_weight may name only {listed(target.classes.names)}.")
            self.estimator.class_weight = codes


def _by_encoded_column(factors: Any, schema: Schema, names: list[str]) -> list[float]:
    """`factors` is a dict by name, or has one for each of the `names`, in the file's order."""
    keys = list(map(name_key, names))
    if isinstance(factors, list) and len(factors) == len(names):
        factors = dict(zip(names, factors, strict=True))
    if not isinstance(factors, dict) or not {name_key(str(name)) for name in factors} <= set(keys):
        raise ValueError(
            f"penalty_factor must be a list for, or a dict of, the columns {listed(names)}."
        )
    given = {name_key(str(name)): factor for name, factor in factors.items()}
    widths = [
        *((f.name, 1) for f in schema.numeric),
        *((name, len(c.keys)) for name, c in schema.categorical),
    ]
    return [given.get(name_key(name), 1.0) for name, width in widths for _ in range(width)]
