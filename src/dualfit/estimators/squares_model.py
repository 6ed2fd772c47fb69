"""What every least-squares model shares: its checked data, its problem and its attributes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.utils import Tags

from dualfit.data.forms import design_of
from dualfit.data.regression import Regression
from dualfit.data.sharded_regression import ShardedRegression
from dualfit.data.shards import Shards
from dualfit.data.used_columns import UsedColumns
from dualfit.estimators import inputs, lazy
from dualfit.estimators.base import Regressor
from dualfit.estimators.classes import Classes, label_indicators, with_class_totals
from dualfit.estimators.lazy import lazily
from dualfit.estimators.linear_model import LinearClassifier, LinearModel
from dualfit.estimators.parameters import (
    BOOLEAN,
    COMMON,
    NON_NEGATIVE,
    NON_NEGATIVES,
    NONE,
    integer,
    one_of,
)
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.partitions import collected
from dualfit.runtime.threads import thread_count
from dualfit.solvers.least_squares import Fit

RULES = COMMON | {
    "tol": NON_NEGATIVE,
    "max_iter": NONE | integer(1),
    "penalty_factor": NONE | NON_NEGATIVES,
    "rule": one_of("min", "1se"),
    "store_cv_results": BOOLEAN,
    "alpha_per_target": BOOLEAN,
}
#: What checking the data leaves on an estimator, for its predictions.
DATA_ATTRIBUTES = (
    "n_features_in_",
    "feature_names_in_",
    "classes_",
    "_is_multilabel",
    "_weightless",
)


class Data(NamedTuple):
    """A fit's checked data. If X is `Shards`, it holds all three, and `y` has no rows."""

    X: Matrix | Shards
    y: Array  # a vector, or a column for each target
    weights: Array | None


class LeastSquaresModel(LinearModel):
    """A linear model that minimises a sum of squares, with or without a penalty."""

    def _checked_data(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, first: bool = True
    ) -> Data:
        """Check the user's data. Unless they are the `first`, they must match the earlier ones."""
        # Not `_data`: a masked array, as in `cv_results_`, stores that attribute of an object.
        has_labels = isinstance(self, LinearClassifier)
        if not is_lazy(X):
            by_column = not has_labels
            values = inputs.features(self, X, fitting=first, finite=False, by_column=by_column)
            return Data(values, *self._targets(collected(y), sample_weight, values.shape[0]))
        shards = lazy.shards(self, X, y, sample_weight, fitting=first)
        is_multilabel = has_labels and getattr(y, "ndim", 1) > 1
        if lazy.is_small_or_wide(shards) or is_multilabel or self._needs_rows_at_hand:
            values, targets, weights = shards.gathered("This fit")
            return Data(values, *self._targets(targets, weights, values.shape[0]))
        return Data(*self._sharded_targets(shards, y), None)

    @property
    def _needs_rows_at_hand(self) -> bool:
        """Tell whether the fit must gather the rows of a Dask collection, however many."""
        return False

    def _targets(
        self, y: ArrayLike, sample_weight: ArrayLike | None, n_rows: int
    ) -> tuple[Array, Array | None]:
        """Return the targets as numbers, and the rows' weights."""
        raise NotImplementedError

    def _sharded_targets(self, shards: Shards, y: ArrayLike) -> tuple[Shards, Array]:
        """Return shards whose targets are numbers, and targets of that shape with no rows."""
        raise NotImplementedError

    def _factors(self) -> Array | None:
        """Return the penalty factors of the columns in use, unless they are all 1."""
        given = getattr(self, "penalty_factor", None)
        factors = inputs.penalty_factors(given, self._columns.width)
        return None if factors is None else self._columns.narrow(factors)

    def _start(self) -> Array | None:
        """Return the last fit's coefficients, one target a column, if they may start this one."""
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        coef = np.atleast_2d(self.coef_)
        return self._columns.narrow(coef).T if coef.shape[1] == self._columns.width else None

    def _adopt(self, source: "LeastSquaresModel", H: Array, intercept: Array) -> None:
        """Become a fitted model with these coefficients, on the data that `source` has checked."""
        for name in DATA_ATTRIBUTES:
            if name in vars(source):
                setattr(self, name, getattr(source, name))
        self.coef_ = source._columns.widen(H[:, 0] if H.shape[1:] == (1,) else H.T)
        self.intercept_ = intercept

    def _truth(self, y: Array) -> Array:
        """Return the y that the user gave, from the numeric targets."""
        return y

    def _problem(
        self, X: Matrix, y: Array, weights: Array | None, earlier: UsedColumns | None = None
    ) -> Regression:
        """Pose the problem on the columns that hold values, now or `earlier`."""
        X = self._on_used_columns(X, earlier)
        factors = self._factors()
        if isinstance(X, Shards):
            return ShardedRegression(X, bool(self.fit_intercept), factors)
        if weights is not None and (weights == 1).all():
            weights = None
        device = getattr(self, "device", "cpu")
        design = design_of(X, weights, bool(self.fit_intercept), thread_count(self.n_jobs), device)
        return Regression(design, y.reshape(len(y), -1), factors)

    def _store(self, fit: Fit, y: Array, scale: float = 1.0) -> None:
        """Keep a fit in scikit-learn's shapes, where one target has a vector of coefficients."""
        fit.require_finite()
        coef = self._columns.widen(np.asfortranarray(fit.coef.T))  # as predictions read it
        self.coef_ = coef[0] if len(coef) == 1 else coef
        self.intercept_ = fit.intercept[0] if y.ndim == 1 else fit.intercept
        if not self.fit_intercept:
            self.intercept_ = 0.0
        self.certificate_ = fit.certificate(scale=scale)
        warn_unless_converged(self.certificate_)


class LinearRegressor(MultiOutputMixin, Regressor, LeastSquaresModel):
    """Regression on one target, or on several at once."""

    def _targets(
        self, y: ArrayLike, sample_weight: ArrayLike | None, n_rows: int
    ) -> tuple[Array, Array | None]:
        weights = None if sample_weight is None else inputs.row_weights(sample_weight, n_rows)
        return inputs.targets(self, y, n_rows, several=True), weights

    def _sharded_targets(self, shards: Shards, y: ArrayLike) -> tuple[Shards, Array]:
        return lazy.with_numbers(self, shards, y, several=True)

    @lazily
    def predict(self, X: ArrayLike) -> Array:
        """Return Xw + b, with a column for each target if there are several."""
        return self._linear_function(X)


class LeastSquaresClassifier(LinearClassifier, LeastSquaresModel):
    """Regression on +1 for a row's own class and −1 for the others."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(
        self, y: ArrayLike, sample_weight: ArrayLike | None, n_rows: int
    ) -> tuple[Array, Array | None]:
        indicators = label_indicators(self, y, sample_weight, n_rows)
        self._is_multilabel = indicators is not None
        if indicators is not None:
            has_label, weights = indicators
            self.classes_ = np.arange(has_label.shape[1])
            self._rule_out_weightless(np.ones(len(self.classes_)))
            return np.where(has_label, 1.0, -1.0), weights
        classes = Classes(self, y, sample_weight, n_rows)
        self.classes_ = classes.names
        self._rule_out_weightless(classes.totals)
        return _signs(classes.labels, len(classes.names)), classes.weights

    def _sharded_targets(self, shards: Shards, y: ArrayLike) -> tuple[Shards, Array]:
        shards, classes = with_class_totals(self, shards, y)
        self.classes_ = classes.names
        self._rule_out_weightless(classes.totals)
        self._is_multilabel = False
        n_classes = len(self.classes_)
        signed = shards.changed(lambda chunk: chunk._replace(y=_signs(chunk.y, n_classes)))
        return signed, _signs(np.empty(0), n_classes)

    def _truth(self, y: Array) -> Array:
        return self._label(y[:, 0] if y.shape[1] == 1 else y)

    def _label(self, values: Array) -> Array:
        return (values > 0).astype(int) if self._is_multilabel else super()._label(values)


def _signs(labels: Array, n_classes: int) -> Array:
    """Return ±1 with a column for each class. Of two classes, only the second has a column."""
    first = 1 if n_classes == 2 else 0
    return np.where(labels[:, None] == np.arange(first, n_classes), 1.0, -1.0)
