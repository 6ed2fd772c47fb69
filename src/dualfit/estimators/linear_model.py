"""What every linear model shares: its checks, its problem and its predictions."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin

from dualfit.estimators import inputs
from dualfit.estimators.base import Estimator
from dualfit.estimators.parameters import (
    BOOLEAN,
    COMMON,
    NON_NEGATIVE,
    NON_NEGATIVES,
    NONE,
    integer,
    one_of,
)
from dualfit.least_squares.problem import Fit, Regression, design_of
from dualfit.runtime.arrays import Array, Matrix, require_finite
from dualfit.runtime.certificate import Certificate, warn_unless_converged
from dualfit.runtime.threads import split, thread_count

CAST_VALUES = 2**16

RULES = COMMON | {
    "tol": NON_NEGATIVE,
    "max_iter": NONE | integer(1),
    "penalty_factor": NONE | NON_NEGATIVES,
    "rule": one_of("min", "1se"),
    "store_cv_results": BOOLEAN,
    "alpha_per_target": BOOLEAN,
}


class LinearModel(Estimator):
    coef_: Array
    intercept_: Any
    certificate_: Certificate

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _linear_function(self, X: Any) -> Array:
        X, coef = (
            inputs.features(self, X, fitting=False, finite=False, by_column=True),
            self.coef_.T,
        )
        with np.errstate(invalid="ignore"):
            if isinstance(X, np.ndarray) and X.dtype != np.float64 and X.size > CAST_VALUES:
                values = np.concatenate([X[i] @ coef for i in split(len(X), X.size // CAST_VALUES)])
            else:
                values = X @ coef
        # NaN and infinity in X show in the values, unless BLAS skips the zero coefficients.
        if not (coef.all() and np.isfinite(values).all()):
            require_finite(X, "X")
        values += self.intercept_
        return np.asarray(values)


class LeastSquaresModel(LinearModel):
    def _data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Array, Array | None]:
        """X, the targets (a vector, or one a column) and the weights."""
        raise NotImplementedError

    def _problem(self, X: Matrix, y: Array, weights: Array | None) -> Regression:
        factors = inputs.penalty_factors(getattr(self, "penalty_factor", None), X.shape[1])
        if weights is not None and (weights == 1).all():
            weights = None
        design = design_of(X, weights, bool(self.fit_intercept), thread_count(self.n_jobs))
        return Regression(design, y.reshape(len(y), -1), factors)

    def _store(self, fit: Fit, y: Array, scale: float = 1.0) -> None:
        """scikit-learn's shapes: one target has a vector of coefficients."""
        if not (np.isfinite(fit.coef).all() and np.isfinite(fit.primal).all()):
            raise ValueError("The coefficients overflow. Scale X and y.")
        coef = np.ascontiguousarray(fit.coef.T)
        self.coef_ = coef[0] if len(coef) == 1 else coef
        self.intercept_ = fit.intercept[0] if y.ndim == 1 else fit.intercept
        if not self.fit_intercept:
            self.intercept_ = 0.0
        self.certificate_ = fit.certificate(scale=scale)
        warn_unless_converged(self.certificate_)


class LinearRegressor(MultiOutputMixin, RegressorMixin, LeastSquaresModel):
    def _data(
        self, X: Any, y: Any, sample_weight: Any, first: bool = True
    ) -> tuple[Matrix, Array, Array | None]:
        X = inputs.features(self, X, fitting=first, finite=False, by_column=True)
        weights = None if sample_weight is None else inputs.row_weights(sample_weight, X.shape[0])
        return X, inputs.targets(self, y, X.shape[0], several=True), weights

    def predict(self, X: Any) -> Array:
        return self._linear_function(X)


class LinearClassifier(ClassifierMixin, LinearModel):
    """One decision value for two classes, and otherwise one for each class."""

    classes_: Array

    def decision_function(self, X: Any) -> Array:
        values = self._linear_function(X)
        return values[:, 0] if values.shape[1:] == (1,) else values

    def predict(self, X: Any) -> Array:
        values = self.decision_function(X)
        return self.classes_[(values > 0).astype(np.intp) if values.ndim == 1 else values.argmax(1)]


class LeastSquaresClassifier(LinearClassifier, LeastSquaresModel):
    """Regression on +1 for a row's own class and −1 for the others."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Array, Array | None]:
        X = inputs.features(self, X, fitting=True, finite=False)
        indicators = inputs.label_indicators(self, y, sample_weight, X.shape[0])
        self._is_multilabel = indicators is not None
        if indicators is not None:
            members, weights = indicators
            self.classes_ = np.arange(members.shape[1])
        else:
            classes = inputs.Classes(self, y, sample_weight, X.shape[0])
            self.classes_, weights = classes.names, classes.weights
            members = classes.labels[:, None] == np.arange(len(classes.names))
            members = members[:, 1:] if len(classes.names) == 2 else members
        return X, np.where(members, 1.0, -1.0), weights

    def predict(self, X: Any) -> Array:
        if getattr(self, "_is_multilabel", False):
            return (self.decision_function(X) > 0).astype(int)
        return super().predict(X)
