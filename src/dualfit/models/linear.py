"""The records of linear models."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from dualfit.data.curvature import Curvature
from dualfit.data.incremental_qr import IncrementalQR
from dualfit.data.moments import Level, Mean
from dualfit.data.used_columns import UsedColumns
from dualfit.models.fitted import Fitted
from dualfit.models.record import (
    PerTarget,
    Record,
    are_indices,
    attribute,
    has_shape,
    is_count,
    is_flag,
    is_number,
    is_table,
    is_vector,
    record,
    require,
)
from dualfit.runtime.arrays import Array, Matrix
from dualfit.solvers.ridge.path import FactoredPath
from dualfit.solvers.ridge.statistics import Statistics


@record("used_columns", UsedColumns)
class UsedColumnsRecord(Record):
    width: int
    index: Array | None = None

    def check(self) -> None:
        require(is_count(self.width), "number of features")
        if (index := self.index) is not None:
            is_list = are_indices(index, self.width) and index.ndim == 1
            require(is_list and (np.diff(index) > 0).all(), "columns")


@record("mean", Mean)
class MeanRecord(Record):
    origin: Array
    drift: Array

    def check(self) -> None:
        require(is_vector(self.origin) and is_vector(self.drift, len(self.origin)), "means")


@record("level", Level)
class LevelRecord(Record):
    weight: float
    x_sums: Array
    y_mean: Array
    y_squares: Array

    def check(self) -> None:
        require(is_number(self.weight) and self.weight > 0 and is_vector(self.x_sums), "sums")
        require(is_vector(self.y_mean) and is_vector(self.y_squares, len(self.y_mean)), "sums")


@record("curvature", Curvature)
class CurvatureRecord(Record):
    root: Array | None = None
    gram: Array | None = None
    row_gram: Array | None = None
    eigenvalues: Array | None = None

    def check(self) -> None:
        require(self.root is None or has_shape(self.root, None, None), "factor")
        require(self.eigenvalues is None or has_shape(self.eigenvalues, None), "eigenvalues")
        for square in (self.gram, self.row_gram):
            require(square is None or has_shape(square, len(square), len(square)), "Gram matrix")


@record("digest", IncrementalQR)
class IncrementalQRRecord(Record):
    weight: float
    count: int
    has_whole_weights: bool
    centred: bool
    x: Mean
    y: Mean
    total_squares: Array
    curvature: Curvature
    squares: Array
    z: Array | None = None
    solution: tuple[Array, Array] | None = None
    level: Level | None = None

    def check(self) -> None:
        require(is_number(self.weight) and self.weight > 0 and is_count(self.count), "weight")
        require(is_flag(self.has_whole_weights) and is_flag(self.centred), "digest")
        require(isinstance(self.x, Mean) and isinstance(self.y, Mean), "means")
        require(isinstance(self.curvature, Curvature), "factor")
        k = len(self.x.origin)
        targets = len(self.y.origin)
        require(is_vector(self.total_squares, targets) and is_vector(self.squares, targets), "sums")
        root = self.curvature.root
        gram = self.curvature.gram
        require(root is None or is_table(root, None, k), "factor")
        require(gram is None or (len(gram) == k and np.isfinite(gram).all()), "Gram matrix")
        if self.z is not None:
            require(root is not None and has_shape(self.z, len(root), targets), "factor")
        if self.solution is not None:
            is_pair = isinstance(self.solution, tuple) and len(self.solution) == 2
            require(is_pair and all(has_shape(h, k, targets) for h in self.solution), "solution")
        has_targets = self.z is not None or self.solution is not None
        require(has_targets or not self.curvature.has_root, "solution")
        if self.level is not None:
            require(isinstance(self.level, Level), "sums")
            require((len(self.level.x_sums), len(self.level.y_mean)) == (k, targets), "sums")


@record("statistics", Statistics)
class StatisticsRecord(Record):
    weight: float
    count: int
    has_whole_weights: bool
    centred: bool
    has_constant: bool
    total_squares: Array
    eigenvalues: Array
    variances: Array

    def check(self) -> None:
        flags = self.has_whole_weights, self.centred, self.has_constant
        vectors = self.total_squares, self.eigenvalues, self.variances
        require(is_number(self.weight) and is_count(self.count), "weight")
        require(all(map(is_flag, flags)) and all(has_shape(v, None) for v in vectors), "statistics")


@record("factored_path", FactoredPath)
class FactoredPathRecord(Record):
    directions: Array
    coordinates: Array
    s: Array
    lam: Array

    def check(self) -> None:
        require(has_shape(self.s, None) and has_shape(self.lam, None), "path")
        require(has_shape(self.directions, None, len(self.s)), "path")
        require(has_shape(self.coordinates, len(self.s), None), "path")


@dataclass(frozen=True, kw_only=True)
class LinearFit(Fitted):
    coef: Matrix = attribute("coef_")
    intercept: PerTarget = attribute("intercept_")
    iterations: int | Array | None = attribute("n_iter_", may_be_absent=True)
    weightless_classes: Array | None = attribute("_weightless", may_be_absent=True)

    @property
    def outputs(self) -> int:
        return 1 if self.coef.ndim == 1 else int(self.coef.shape[0])

    def check(self) -> None:
        super().check()
        coef = self.coef
        width = self.n_features
        require(width is not None, "number of features")
        is_line = not sparse.issparse(coef) and is_table(coef, width)
        require(is_line or is_table(coef, None, width), "coefficients")
        is_shared = is_number(self.intercept) or has_shape(self.intercept)
        require(is_shared or has_shape(self.intercept, self.outputs), "intercept")
        require(np.isfinite(self.intercept).all(), "intercept")
        require(self.classes is None or len(self.classes) == max(self.outputs, 2), "classes")
        if self.weightless_classes is not None:
            require(are_indices(self.weightless_classes, max(self.outputs, 2)), "classes")

    def restore(self, estimator: BaseEstimator) -> None:
        super().restore(estimator)
        estimator._keeps_state = True  # whatever the file held, the next one will


@record("linear_svm", "LinearSVC", "LinearSVR")
class LinearSVMFit(LinearFit):
    support: Array | None = attribute("support_")
    dual_coef: Array | None = attribute("dual_coef_")

    def check(self) -> None:
        super().check()
        require((self.support is None) == (self.dual_coef is None), "support")
        if (support := self.support) is not None:
            require(are_indices(support, np.inf) and support.ndim == 1, "support")
            require(is_table(self.dual_coef, self.outputs, len(support)), "multipliers")


@dataclass(frozen=True, kw_only=True)
class LeastSquaresFit(LinearFit):
    columns: UsedColumns = attribute("_columns")
    is_multilabel: bool | None = attribute("_is_multilabel", may_be_absent=True)

    def check(self) -> None:
        super().check()
        require(not sparse.issparse(self.coef), "coefficients")
        columns = self.columns
        require(isinstance(columns, UsedColumns) and columns.width == self.n_features, "columns")
        require(is_flag(self.is_multilabel) == (self.classes is not None), "classes")


@record("ridge_classifier", "RidgeClassifier")
class RidgeClassifierFit(LeastSquaresFit):
    solver: str = attribute("solver_")
    dual_coef: Array | None = attribute("dual_coef_")


@record("ridge", "Ridge", "LinearRegression")
class RidgeFit(RidgeClassifierFit):
    penalties: Array = attribute("_lam")
    squares: Array = attribute("_squares")
    digest: IncrementalQR | None = attribute("_factor")
    statistics: Statistics | None = attribute("_statistics")

    def check(self) -> None:
        super().check()
        k = len(self.columns)
        targets = self.outputs
        require(is_vector(self.penalties, targets), "penalties")
        require(is_vector(self.squares, targets), "sums")
        if (digest := self.digest) is not None:
            require(isinstance(digest, IncrementalQR), "digest")
            require((len(digest.x.origin), len(digest.y.origin)) == (k, targets), "digest")
        if (statistics := self.statistics) is not None:
            require(isinstance(statistics, Statistics), "statistics")
            require(len(statistics.variances) == k + 1, "statistics")
            require(len(statistics.total_squares) == targets, "statistics")


@record("lasso", "Lasso", "ElasticNet")
class LassoFit(LeastSquaresFit):
    dual_gap: PerTarget = attribute("dual_gap_")


@dataclass(frozen=True, kw_only=True)
class PathFit(LeastSquaresFit):
    alpha: PerTarget = attribute("alpha_")
    alphas: Array = attribute("alphas_")
    cv_scores: Array | None = attribute("cv_scores_")
    cv_errors: Array | None = attribute("cv_errors_")
    path: Array | FactoredPath | None = attribute("_path")

    def check(self) -> None:
        super().check()
        require(has_shape(self.alphas, None) or has_shape(self.alphas, None, None), "penalties")
        shape = (self.alphas.shape[-1], len(self.columns), self.outputs)
        path = self.path
        if isinstance(path, FactoredPath):
            found = len(path.lam), len(path.directions), path.coordinates.shape[1]
            require(found == shape, "path")
        else:
            require(path is None or has_shape(path, *shape), "path")
        for scores in (self.cv_scores, self.cv_errors):
            is_curve = has_shape(scores, shape[0]) or has_shape(scores, shape[0], self.outputs)
            require(scores is None or is_curve, "scores")


@record("ridge_search", "RidgeCV", "RidgeClassifierCV")
class RidgeSearchFit(PathFit):
    best_score: PerTarget = attribute("best_score_")
    cv_results: Array | None = attribute("cv_results_", may_be_absent=True)
    dual_coef: Array | None = attribute("dual_coef_")


@record("lasso_search", "LassoCV", "ElasticNetCV")
class LassoSearchFit(PathFit):
    l1_ratio: float = attribute("l1_ratio_")
    mse_path: Array = attribute("mse_path_")
    dual_gap: PerTarget = attribute("dual_gap_")
    intercept_path: Array | None = attribute("_intercept_path")

    def check(self) -> None:
        super().check()
        shape = (self.alphas.shape[-1], self.outputs)
        require(self.intercept_path is None or has_shape(self.intercept_path, *shape), "path")
