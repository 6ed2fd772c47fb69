"""Which of scikit-learn's estimators stands for each of ours, and the linear ones' attributes."""

import numpy as np
from sklearn import kernel_ridge, linear_model, svm
from sklearn.base import BaseEstimator
from sklearn.preprocessing import LabelBinarizer

from dualfit.estimators.linear_model import LinearClassifier, LinearModel
from dualfit.estimators.squares_model import LeastSquaresClassifier
from dualfit.runtime.warning import warn

#: Parameters that steer only the solver, where scikit-learn's takes other values or meanings.
SOLVER_PARAMETERS = frozenset(
    {"tol", "max_iter", "cache_size", "solver", "dual", "precompute", "warm_start", "n_jobs"}
)
#: What a search chooses, and keeps under the same name with an underscore.
CHOSEN = ("alpha", "l1_ratio", "gamma")
INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_")
LINEAR_ATTRIBUTES = ("coef_", "intercept_", "classes_", "n_iter_", "dual_gap_", "solver_")
NEVER = -1e30  # a decision value below any real one, which float32 can still hold


def inexpressible(model: BaseEstimator, reason: str) -> ValueError:
    """Return the error that refuses a model."""
    return ValueError(f"scikit-learn cannot express this {type(model).__name__}: {reason}")


def counterpart(model: BaseEstimator, **parameters: object) -> BaseEstimator:
    """Return scikit-learn's unfitted estimator with the model's parameters. A search's is plain."""
    name = type(model).__name__.removesuffix("CV")
    module = next(module for module in (svm, linear_model, kernel_ridge) if hasattr(module, name))
    theirs = getattr(module, name)()
    given = model.get_params(deep=False)
    given |= {name: vars(model)[f"{name}_"] for name in CHOSEN if f"{name}_" in vars(model)}
    if not hasattr(model, "predict_proba"):
        given.pop("probability", None)  # scikit-learn 1.9 deprecates even False
    known = theirs.get_params().keys() - SOLVER_PARAMETERS
    theirs.set_params(**{name: value for name, value in given.items() if name in known})
    return theirs.set_params(**parameters)


def copy_attributes(model: BaseEstimator, theirs: BaseEstimator, names: tuple[str, ...]) -> None:
    """Give `theirs` those of the named attributes that the model has."""
    vars(theirs).update({name: vars(model)[name] for name in names if name in vars(model)})


def linear_counterpart(model: LinearModel) -> BaseEstimator:
    """Return scikit-learn's fitted linear model with the same coefficients."""
    theirs = counterpart(model)
    copy_attributes(model, theirs, INPUT_ATTRIBUTES + LINEAR_ATTRIBUTES)
    if isinstance(model, LeastSquaresClassifier):
        theirs._label_binarizer = _binarizer(model)
    if isinstance(model, LinearClassifier) and model._weightless is not None:
        _rule_out_weightless(model, theirs)
    return theirs


def _binarizer(model: LeastSquaresClassifier) -> LabelBinarizer:
    numbers = np.arange(len(model.classes_))
    labels = np.eye(len(numbers), dtype=int) if model._is_multilabel else numbers
    binarizer = LabelBinarizer(neg_label=-1).fit(labels)
    binarizer.classes_ = model.classes_
    return binarizer


def _rule_out_weightless(model: LinearClassifier, theirs: BaseEstimator) -> None:
    """Lower the intercepts of the classes that we never predict, as scikit-learn has no list."""
    if len(model.classes_) == 2:
        is_second_out = model._weightless == 1
        theirs.intercept_ = np.where(is_second_out, NEVER, -NEVER)
    else:
        theirs.intercept_ = model.intercept_ + np.zeros(len(model.classes_))
        theirs.intercept_[model._weightless] = NEVER
    warn(
        f"The classes {model.classes_[model._weightless].tolist()} had no weight, so this "
        f"{type(model).__name__} never predicts them. To do the same, scikit-learn's gives them "
        f"the decision value {NEVER:g}."
    )
