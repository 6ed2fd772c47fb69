"""What every linear model shares: its predictions."""

from typing import Any

import numpy as np

from dualfit.design.layout import with_layout
from dualfit.design.samples import row_products
from dualfit.estimators import inputs
from dualfit.estimators.base import Classifier, Estimator
from dualfit.estimators.lazy import lazily
from dualfit.runtime.arrays import Array, require_finite
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.threads import split, thread_count

CAST_VALUES, COMPILED_VALUES = 2**16, 2**18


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
        X = inputs.features(self, X, fitting=False, finite=False, by_column=True)
        coef = with_layout(self.coef_, False).T
        is_dense = isinstance(X, np.ndarray)
        is_plain = is_dense and X.flags.forc
        is_compiled = is_plain and coef.size == len(coef) and X.size > COMPILED_VALUES
        with np.errstate(invalid="ignore"):
            if is_compiled:
                values = row_products(
                    X, np.array(coef, np.float64).ravel(), thread_count(self.n_jobs)
                )
                values = values.reshape(-1, *coef.shape[1:])
            elif is_dense and X.dtype != np.float64 and X.size > CAST_VALUES:
                values = np.concatenate([X[i] @ coef for i in split(len(X), X.size // CAST_VALUES)])
            else:
                values = X @ coef
        # NaN and infinity in X show in the values, unless BLAS skips the zero coefficients.
        if not ((is_compiled or not is_dense or coef.all()) and np.isfinite(values).all()):
            require_finite(X, "X")
        values += self.intercept_
        return np.asarray(values)


class LinearClassifier(Classifier, LinearModel):
    """One decision value for two classes, and otherwise one for each class."""

    classes_: Array

    @lazily
    def decision_function(self, X: Any) -> Array:
        values = self._linear_function(X)
        return values[:, 0] if values.shape[1:] == (1,) else values

    @lazily
    def predict(self, X: Any) -> Array:
        return self._decide(self.decision_function(X))

    def _decide(self, values: Array) -> Array:
        return self.classes_[(values > 0).astype(np.intp) if values.ndim == 1 else values.argmax(1)]
