"""The estimators by their names on the command line, with defaults that suit scaled columns."""

import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor

import dualfit
from dualfit.estimators.parameters import check_value
from dualfit.runtime.arrays import Array
from dualfit.selection.svr_path import EPSILON_SHARE
from dualfit.solvers.svm.machines import centre_and_spread
from dualfit.tabular.categories import UNSEEN
from dualfit.tabular.encoder import Scaling
from dualfit.tabular.schema import Schema
from dualfit.tabular.table import listed, name_key
from dualfit.tabular.target import Target, are_skewed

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
BEST = "best"  # for `--model`: compare the suitable ones
#: What `best` compares, by whether the target is labels. The cheapest come first.
LINEAR_MODELS = {True: ["ridge-classifier", "linear-svc"], False: ["ridge", "lasso"]}
KERNEL_MODELS = {True: ["svc"], False: ["kernel-ridge", "svr"]}
#: The default is the first of these that has all the parameters that the user sets.
USUAL_MODELS = {True: ["svc"], False: ["ridge", "kernel-ridge"]}
SEARCH_OPTIONS = ("cv", "scoring", "rule", "random_state")
#: The CV classes' names for a grid, and the parameter that each one searches.
GRID_NAMES = {"Cs": "C", "gammas": "gamma", "alphas": "alpha", "epsilons": "epsilon"}

Settings: TypeAlias = dict[str, Any]  # as `--set` parsed them


@dataclass
class Choice:
    """The user's model, and what the user asks of its tuning."""

    estimator: BaseEstimator
    given: set[str]  # the parameters that the user set
    tunes: bool
    grids: Settings  # the values to search, or how many, for each parameter
    search: Settings  # those of `SEARCH_OPTIONS`
    chooses_itself: bool = False  # by a quick search, since the user neither tunes nor sets it
    logs_target: bool = False
    compresses: bool = False  # the long tails of the numeric columns

    @classmethod
    def of(cls, name: str, settings: Settings, tunes: bool, is_default: bool = False) -> "Choice":
        """Read the command line. A name that ends in "cv", or a list of values, asks for tuning."""
        estimator = _estimator_named(name)
        grids = {}
        parameters = {}
        for key, value in settings.items():
            if key in GRID_NAMES or (isinstance(value, list) and key != "penalty_factor"):
                grids[GRID_NAMES.get(key, key)] = value
            else:
                parameters[key] = value
        # LASSO's alpha is in the target's unit, so no default suits every table.
        lacks_alpha = isinstance(estimator, dualfit.ElasticNet) and "alpha" not in parameters
        tunes = tunes or _plain_letters(name).endswith("cv") or bool(grids) or lacks_alpha
        chooses_itself = not tunes and _chooses_itself(estimator, parameters, is_default)
        search = {}
        if tunes or chooses_itself:
            search = {key: parameters.pop(key) for key in SEARCH_OPTIONS if key in parameters}
        if chooses_itself and "random_state" in search:  # it seeds the final fit too
            parameters["random_state"] = search["random_state"]
        _check_parameters(estimator, name, parameters, grids)
        estimator.set_params(**parameters)
        choice = cls(estimator, set(parameters), tunes, grids, search, chooses_itself)
        choice.default(kernel="rbf", fit_intercept=True)
        return choice

    @property
    def name(self) -> str:
        """Return the model's name on the command line."""
        return next(name for name, kind in MODELS.items() if kind == type(self.estimator).__name__)

    @property
    def scoring(self) -> str:
        """Name the score that tunes the model."""
        return self.search.get("scoring") or ("accuracy" if self.wants_labels else "r2")

    @property
    def wants_labels(self) -> bool | None:
        """Tell whether the target is labels. It is None for a model with no target."""
        if is_classifier(self.estimator):
            return True
        return False if is_regressor(self.estimator) else None

    def modelled(self, y: Array) -> Array:
        """Return what the estimator is fitted to."""
        return np.log(y) if self.logs_target else y

    def scaling(self, requested: Scaling) -> Scaling:
        """Adapt the scaling that the user has asked for to this model."""
        for_kernel = getattr(self.estimator, "kernel", "linear") != "linear"
        return requested._replace(compresses=self.compresses, for_kernel=for_kernel)

    def default(self, **values: object) -> None:
        """Set those parameters that the estimator has, unless the user has set them."""
        free = self.estimator.get_params().keys() - self.given
        self.estimator.set_params(**{name: values[name] for name in values.keys() & free})

    def adapt(self, target: Target, y: Array, schema: Schema, report: dict[str, Any]) -> None:
        """Translate what depends on the target's unit or labels, or on the table's columns."""
        estimator = self.estimator
        factors = getattr(estimator, "penalty_factor", None)
        if factors is not None and schema.indices is None:
            names = [column["name"] for column in report["columns"]]
            estimator.penalty_factor = _by_encoded_column(factors, schema, names)
        if target.classes is not None and are_skewed(y):
            self._balance()
        if target.classes is None and hasattr(estimator, "C"):
            _, spread = centre_and_spread(self.modelled(y), np.ones(len(y)))
            spread = _rounded(spread)
            # A squared loss grows with the unit as the penalty does, so its C has none.
            is_squared = getattr(estimator, "loss", "").startswith("squared")
            self.default(C=1.0 if is_squared else spread, epsilon=_rounded(EPSILON_SHARE * spread))
        weights = getattr(estimator, "class_weight", None)
        if target.classes is not None and isinstance(weights, dict):
            codes = {target.classes.code(str(label)): value for label, value in weights.items()}
            if UNSEEN in codes:
                raise ValueError(f"class_weight may name only {listed(target.classes.names)}.")
            estimator.class_weight = codes

    def _balance(self) -> None:
        """Let each class count the same, in the fit and in the search, unless the user objects."""
        if self.search.get("scoring") != "accuracy":
            self.default(class_weight="balanced")
        if self.estimator.class_weight is not None:
            self.search.setdefault("scoring", "balanced_accuracy")


def takes(name: str, settings: Settings) -> bool:
    """Tell whether the model has every parameter that is set."""
    keys = {GRID_NAMES.get(key, key) for key in settings} - set(SEARCH_OPTIONS)
    return keys <= _estimator_named(name).get_params().keys()


def _chooses_itself(estimator: BaseEstimator, parameters: Settings, is_default: bool) -> bool:
    """Tell whether to search unasked. Ridge does, and the default SVM unless the user shapes it."""
    if isinstance(estimator, dualfit.Ridge | dualfit.RidgeClassifier):
        return "alpha" not in parameters
    is_shaped = bool(parameters.keys() & {"C", "gamma", "kernel", "landmarks"})
    return is_default and is_classifier(estimator) and not is_shaped


def _plain_letters(name: str) -> str:
    return re.sub("[-_ ]", "", name.lower())


def _estimator_named(name: str) -> BaseEstimator:
    """Return a new estimator, by its name on the command line or by that of its class."""
    classes = {kind.lower(): kind for kind in MODELS.values()}
    wanted = _plain_letters(name).removesuffix("cv")
    if wanted not in classes:
        raise ValueError(f"There is no model {name!r}. Choose from {', '.join([*MODELS, BEST])}.")
    return getattr(dualfit, classes[wanted])()


def _check_parameters(
    estimator: BaseEstimator, name: str, parameters: Settings, grids: Settings
) -> None:
    """Refuse what the estimator would refuse, before any file is read."""
    kind = type(estimator)
    known = estimator.get_params().keys()
    if parameters.get("probability") and "probability" not in known:
        raise ValueError(f"Probabilities need --model svc or nu-svc, but the model is {name}.")
    if idle := (parameters.keys() & SEARCH_OPTIONS) - known:
        raise ValueError(f"{min(idle)} is an option of the search. Pass --tune too.")
    if unknown := (parameters.keys() | grids.keys()) - known:
        raise ValueError(
            f"{kind.__name__} has no parameter {min(unknown)!r}. It has {', '.join(sorted(known))}."
        )
    if parameters.get("kernel") == "precomputed":
        raise ValueError("A table cannot be a precomputed kernel. Use dualfit svm-train -t 4.")
    rules = kind.fit.rules
    # Penalty factors may name the user's columns, so `adapt` checks them.
    for key in (parameters.keys() & rules.keys()) - {"penalty_factor"}:
        check_value(kind.__name__, key, parameters[key], rules[key])


def _rounded(value: float) -> float:
    """Keep three digits, so that the report shows the very value that was used."""
    return float(f"{value:.3g}")


def _by_encoded_column(factors: object, schema: Schema, names: list[str]) -> list[float]:
    """Return a penalty factor for each feature. A category's columns share its factor.

    `factors` is a dict by name, or has one for each of the `names`, in the file's order.
    """
    if isinstance(factors, list) and len(factors) == len(names):
        factors = dict(zip(names, factors, strict=True))
    given = None
    if isinstance(factors, dict):
        given = {name_key(str(name)): factor for name, factor in factors.items()}
    if given is None or not given.keys() <= set(map(name_key, names)):
        raise ValueError(
            f"penalty_factor must be a list for, or a dict of, the columns {listed(names)}."
        )
    if schema.textual:
        raise ValueError(
            f"penalty_factor cannot be used with the free text of {listed(schema.textual)}, "
            "whose terms differ from fold to fold. Pass --ignore or --categorical for it."
        )
    owners = [feature.name for feature in schema.numeric]
    for name, categories in schema.categorical:
        owners += [name] * len(categories.keys)
    return [given.get(name_key(name), 1.0) for name in owners]
