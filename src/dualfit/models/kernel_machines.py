"""The records of kernel machines, and of their searches."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from dualfit.models.fitted import Fitted, is_public
from dualfit.models.functions import shape_of
from dualfit.models.record import (
    PerTarget,
    are_indices,
    attribute,
    has_shape,
    is_count,
    is_number,
    is_table,
    is_vector,
    record,
    require,
)
from dualfit.runtime.arrays import Array, Matrix
from dualfit.solvers.svm.one_vs_one import pair_count


@dataclass(frozen=True, kw_only=True)
class KernelFit(Fitted):
    function: Any = attribute("_function")
    intercept: PerTarget = attribute("intercept_")
    dual_coef: Matrix = attribute("dual_coef_")
    iterations: int | Array = attribute("n_iter_")

    @property
    def outputs(self) -> int:
        return shape_of(self.function).outputs

    def check(self) -> None:
        super().check()
        require(shape_of(self.function).takes(self.n_features), "number of features")


@record("kernel_svm", "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
class KernelSVMFit(KernelFit):
    support: Array = attribute("support_")
    support_vectors: Matrix = attribute("support_vectors_")
    support_counts: Array = attribute("n_support_")
    training_shape: tuple[int, ...] = attribute("shape_fit_")
    gamma: float = attribute("_gamma")
    C: float = attribute("_fitted_C")
    status: int = attribute("fit_status_")
    class_weights: Array | None = attribute("class_weight_", may_be_absent=True)
    sigmoids: Array | None = attribute("_sigmoids")
    precedence: Array | None = attribute("_precedence", may_be_absent=True)

    def check(self) -> None:
        super().check()
        n_classes = 2 if self.classes is None else len(self.classes)
        require(n_classes > 0 and self.outputs == pair_count(n_classes), "classes")
        require(is_vector(self.intercept, self.outputs), "intercept")
        shape = self.training_shape
        require(isinstance(shape, tuple) and shape and all(map(is_count, shape)), "shape")
        require(are_indices(self.support, shape[0]) and self.support.ndim == 1, "support")
        count = len(self.support)
        counts = self.support_counts
        vectors = self.support_vectors
        require(are_indices(counts, count + 1) and counts.sum() == count, "support")
        require(is_table(vectors, count, None) or is_table(vectors, 0, 0), "vectors")
        lines = self.outputs if self.certificate.landmarks else n_classes - 1
        require(is_table(self.dual_coef, lines, count), "multipliers")
        require(sparse.issparse(vectors) == sparse.issparse(self.dual_coef), "multipliers")
        require(is_number(self.gamma) and is_number(self.C) and self.C > 0, "parameters")
        if self.sigmoids is not None:
            require(has_shape(self.sigmoids, self.outputs, 2), "sigmoids")
            require(np.isfinite(self.sigmoids).all(), "sigmoids")
        if (order := self.precedence) is not None:
            require(are_indices(order, n_classes) and order.shape == (n_classes,), "classes")
            require(len(set(order.tolist())) == n_classes, "classes")


@record("kernel_svm_search", "SVCCV", "SVRCV")
class KernelSVMSearchFit(Fitted):
    """The search also shows its best estimator's public attributes as its own."""

    best_estimator: BaseEstimator = attribute("best_estimator_")
    best_parameters: dict[str, float] = attribute("best_params_")
    best_index: int = attribute("best_index_")
    best_score: float = attribute("best_score_")
    cv_results: dict[str, object] = attribute("cv_results_")
    C: float = attribute("C_")
    gamma: float | None = attribute("gamma_")
    epsilon: float | None = attribute("epsilon_", may_be_absent=True)

    def check(self) -> None:
        super().check()
        best = self.best_estimator
        require(type(best).__name__ in ("SVC", "SVR"), "best estimator")
        require(getattr(best, "n_features_in_", None) == self.n_features, "number of features")
        classes = np.asarray(getattr(best, "classes_", None))
        require(np.array_equal(classes, np.asarray(self.classes)), "classes")
        require(isinstance(self.best_parameters, dict), "search")
        require(isinstance(self.cv_results, dict), "search")

    @classmethod
    def _derived(cls, source: BaseEstimator) -> set[str]:
        return set(vars(source.best_estimator_))

    def restore(self, estimator: BaseEstimator) -> None:
        shown = vars(self.best_estimator).items()
        vars(estimator).update({k: v for k, v in shown if is_public(type(estimator), k)})
        super().restore(estimator)


@record("kernel_ridge", "KernelRidge")
class KernelRidgeFit(KernelFit):
    training_rows: Matrix = attribute("X_fit_")

    def check(self) -> None:
        super().check()
        require(self.n_features is not None, "number of features")
        is_single = is_number(self.intercept) and self.outputs == 1
        require(is_single or has_shape(self.intercept, self.outputs), "intercept")
        require(np.isfinite(self.intercept).all(), "intercept")


@record("kernel_ridge_search", "KernelRidgeCV")
class KernelRidgeSearchFit(KernelRidgeFit):
    alpha: float = attribute("alpha_")
    gamma: float | None = attribute("gamma_")
    best_score: float = attribute("best_score_")
    cv_results: dict[str, object] = attribute("cv_results_")

    def check(self) -> None:
        super().check()
        require(isinstance(self.cv_results, dict), "search")
