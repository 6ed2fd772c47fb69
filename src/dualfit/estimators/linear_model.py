"""What every linear model shares: its predictions, and what is left out when it is stored."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from dualfit.data.linear_function import linear_values
from dualfit.data.shards import on_used_columns
from dualfit.data.used_columns import UsedColumns
from dualfit.estimators import inputs
from dualfit.estimators.base import Classifier, Estimator
from dualfit.estimators.lazy import lazily
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.threads import thread_count

SPARE_BYTES = 30_000  # of a stored model, for what predictions do not need
SHOWN_VALUES = 2**20  # an attribute with more is not computed merely to be shown
NOT_STORED = "{} was left out when this model was stored. Fit it with store_training_state=True."


class LinearModel(Estimator):
    """A model x ↦ coef_ · x + intercept_. A copy keeps everything, and a pickle only some."""

    coef_: Array
    intercept_: Any
    certificate_: Certificate
    _columns: UsedColumns  # the problem is posed on these
    #: Whether the state came from `partial_fit` or from a file, and so is stored as it stands.
    _keeps_state = False

    def __dir__(self) -> list[str]:
        """Leave out what is costly to compute, since notebooks and debuggers read all of these."""
        costly = self._costly_attributes() if self.__sklearn_is_fitted__() else set()
        return [name for name in object.__dir__(self) if name not in costly and hasattr(self, name)]

    def _costly_attributes(self) -> set[str]:
        """Name the fitted attributes that would take much time or memory to read."""
        return set()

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
            if not keeps_state and name in vars(self):
                setattr(self, name, None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _on_used_columns(self, X: Matrix, earlier: UsedColumns | None = None) -> Matrix:
        """Choose the columns that hold values, now or `earlier`, and return X on them."""
        X, self._columns = on_used_columns(X, earlier)
        return X

    def _linear_function(self, X: Matrix) -> Array:
        X = inputs.features(self, X, fitting=False, finite=False, by_column=True)
        values = linear_values(X, self.coef_.T, thread_count(self.n_jobs))
        values += self.intercept_
        return values


class LinearClassifier(Classifier, LinearModel):
    """One decision value for two classes, and otherwise one for each class."""

    classes_: Array
    _weightless: Array | None = None  # the numbers of the classes that had no weight, if any

    @lazily
    def decision_function(self, X: Matrix) -> Array:
        """Return each row's score for each class, or of two classes for the second."""
        values = self._linear_function(X)
        return values[:, 0] if values.shape[1:] == (1,) else values

    @lazily
    def predict(self, X: Matrix) -> Array:
        """Return each row's class."""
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
        numbers = np.where(values > 0, 1, 0) if values.ndim == 1 else values.argmax(axis=1)
        return self.classes_[numbers]
