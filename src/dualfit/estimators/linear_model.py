"""What every linear model shares: its predictions, and what is left out when it is stored."""

import copy
from typing import Any, Self

import numpy as np

from dualfit.data.gather import row_products
from dualfit.data.layout import with_layout
from dualfit.data.shards import Shards
from dualfit.data.used_columns import UsedColumns
from dualfit.estimators import inputs
from dualfit.estimators.base import Classifier, Estimator
from dualfit.estimators.lazy import lazily
from dualfit.runtime.arrays import Array, require_finite
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.threads import split, thread_count

CAST_VALUES, COMPILED_VALUES = 2**16, 2**18
SPARE_BYTES = 30_000  # of a stored model, for what predictions do not need
NOT_STORED = "{} was left out when this model was stored. Fit it with store_training_state=True."


class LinearModel(Estimator):
    coef_: Array
    intercept_: Any
    certificate_: Certificate
    _columns: UsedColumns  # the problem is posed on these
    #: Whether the state came from `partial_fit` or from a file, and so is stored as it stands.
    _keeps_state = False

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = vars(self).copy()
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__ = copy.deepcopy(dict(vars(self)), memo)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return super(LinearModel, self._for_storage()).__getstate__()

    def _for_storage(self) -> Self:
        """Return a copy that holds only what a pickle or a model file should."""
        stored = copy.copy(self)
        if self.__sklearn_is_fitted__():
            stored._shed(self._keeps_state or getattr(self, "store_training_state", False))
        return stored

    def _shed(self, keeps_state: bool) -> None:
        """Unless it `keeps_state`, let go of each training row's values, and of what is large."""
        for name in ("support_", "dual_coef_"):
            if not keeps_state and hasattr(self, name):
                setattr(self, name, None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _on_used_columns(self, X: Any, earlier: UsedColumns | None = None) -> Any:
        """Choose the columns that hold values, now or `earlier`, and return X on them."""
        columns = X.used_columns() if isinstance(X, Shards) else UsedColumns.of(X)
        self._columns = columns if earlier is None else columns | earlier
        return X.on(self._columns) if isinstance(X, Shards) else self._columns.restrict(X)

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
    _weightless: Array | None = None  # the numbers of the classes that had no weight, if any

    @lazily
    def decision_function(self, X: Any) -> Array:
        values = self._linear_function(X)
        return values[:, 0] if values.shape[1:] == (1,) else values

    @lazily
    def predict(self, X: Any) -> Array:
        return self._decide(self.decision_function(X))

    def _rule_out_weightless(self, totals: Array) -> None:
        """Every other class too may reject a row, so one without weight is ruled out by name."""
        self.__dict__.pop("_weightless", None)
        if not totals.all():
            self._weightless = np.flatnonzero(totals == 0)

    def _decide(self, values: Array) -> Array:
        if self._weightless is not None:
            values = np.column_stack([-values, values]) if values.ndim == 1 else values.copy()
            values[:, self._weightless] = -np.inf
        return self._label(values)

    def _label(self, values: Array) -> Array:
        return self.classes_[(values > 0).astype(np.intp) if values.ndim == 1 else values.argmax(1)]
