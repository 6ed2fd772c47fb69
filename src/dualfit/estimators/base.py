"""The root of dualfit's estimators."""

from typing import Any

from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from dualfit.data.layout import MOST_FEATURES
from dualfit.estimators import cells, inputs, lazy, pairing
from dualfit.kernels.sharded import ShardedRows
from dualfit.runtime.arrays import Array
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.device import on_host
from dualfit.runtime.partitions import collected

KERNELS_WITH_GAMMA = ("rbf", "laplacian", "poly", "polynomial", "sigmoid")


class Estimator(BaseEstimator):
    # scikit-learn's HTML view describes the parameters only of a class that has a link to its docs.
    _doc_link_module = "dualfit"
    _doc_link_template = "#{estimator_name}"

    def _set(self, arguments: dict[str, object]) -> None:
        """Keep a constructor's `locals()` as attributes, unchanged, as scikit-learn requires."""
        for name, value in arguments.items():
            if name not in ("self", "__class__"):
                setattr(self, name, value)

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for `groups` if the splitter `cv` does."""
        request = super().get_metadata_routing()
        cv = getattr(self, "cv", None)
        if hasattr(cv, "split") and get_routing_for_object(cv).consumes("split", ["groups"]):
            request.fit.add_request(param="groups", alias=True)
        return request


class Classifier(ClassifierMixin):
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy: the weighted share of the rows that are predicted right."""
        from sklearn.metrics import accuracy_score

        y, predicted, weights = _scored_columns(self, X, y, sample_weight)
        cells.require_labels(y, "y")
        return float(accuracy_score(y, predicted, sample_weight=weights))


class Regressor(RegressorMixin):
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R², the coefficient of determination."""
        from sklearn.metrics import r2_score

        y, predicted, weights = _scored_columns(self, X, y, sample_weight)
        cells.require_numbers(y, "y")
        return float(r2_score(y, predicted, sample_weight=weights))


def _scored_columns(
    model: BaseEstimator, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Array, Array, Array | None]:
    """Return the truth, the predictions and the weights, in this process and in one order."""
    X, y, sample_weight = pairing.matched({"X": X, "y": y, "sample_weight": sample_weight}).values()
    columns = (y, model.predict(X), sample_weight)
    truth, predicted, weights = (on_host(collected(column)) for column in columns)
    cells.require_numbers(weights, "sample_weight")
    return truth, predicted, weights


class KernelEstimator(Estimator):
    def _features(self, X: Any, *, fitting: bool, may_stay: bool = True) -> Any:
        """X may be a precomputed kernel. A Dask collection `may_stay` on its workers."""
        if is_lazy(X):
            shards = lazy.shards(self, X)
            has_formula = self.kernel in KERNELS_WITH_GAMMA and not self.degree % 1
            if (
                may_stay
                and has_formula
                and X.shape[1] <= MOST_FEATURES
                and not lazy.is_small(shards)
            ):
                return ShardedRows(shards)
            X = shards.gathered(
                "This fit", "For a linear kernel, use LinearSVC, LinearSVR or Ridge."
            ).X
        else:
            if self.kernel == "precomputed" and sparse.issparse(X):
                raise TypeError("Sparse precomputed kernels are not supported.")
            X = inputs.features(self, X, fitting=fitting)
        if fitting and self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"Precomputed matrix must be a square matrix; its shape is {X.shape}.")
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")
