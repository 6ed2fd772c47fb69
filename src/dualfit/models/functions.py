"""The records of fitted kernel functions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.kernels.any_width import AnyWidth
from dualfit.kernels.expansion import Expansion
from dualfit.kernels.functions import KERNEL_NAMES, Kernel
from dualfit.kernels.given import GivenExpansion, PairwiseKernel
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.polynomial import ONE, PolynomialExpansion
from dualfit.models.record import (
    Record,
    are_indices,
    has_shape,
    is_count,
    is_number,
    is_table,
    record,
    require,
)
from dualfit.runtime.arrays import Array, Matrix

PAIRWISE_KERNELS = ("poly", "cosine", "chi2", "additive_chi2")


def _are_rows(matrix: Matrix, count: int | None = None) -> bool:
    """Tell whether it is a table that compiled code can read by its rows."""
    return is_table(matrix, count, None) and getattr(matrix, "format", "csr") == "csr"


@record("kernel", Kernel)
class KernelRecord(Record):
    name: str
    gamma: float
    degree: int
    coef0: float

    def check(self) -> None:
        require(isinstance(self.name, str) and self.name in KERNEL_NAMES, "kernel")
        require(is_number(self.gamma) and 0 <= self.gamma < np.inf, "kernel")
        require(is_count(self.degree) and is_number(self.coef0), "kernel")
        require(np.isfinite(self.coef0), "kernel")


@record("expansion", Expansion)
class ExpansionRecord(Record):
    kernel: Kernel
    vectors: Matrix
    coefficients: Matrix

    def check(self) -> None:
        require(isinstance(self.kernel, Kernel), "kernel")
        require(_are_rows(self.vectors), "vectors")
        require(_are_rows(self.coefficients, self.vectors.shape[0]), "coefficients")


@record("linear_expansion", LinearExpansion)
class LinearExpansionRecord(Record):
    w: Matrix
    shift: Array

    def check(self) -> None:
        require(_are_rows(self.w) and has_shape(self.shift, self.w.shape[0]), "coefficients")


@record("polynomial_expansion", PolynomialExpansion)
class PolynomialExpansionRecord(Record):
    factors: Array
    w: Array
    shift: Array

    def check(self) -> None:
        factors = self.factors
        require(are_indices(factors, np.inf, ONE) and factors.ndim == 2 and factors.size, "terms")
        require(not sparse.issparse(self.w) and is_table(self.w, None, len(factors)), "terms")
        require(has_shape(self.shift, len(self.w)), "coefficients")


@record("pairwise_kernel", PairwiseKernel)
class PairwiseKernelRecord(Record):
    metric: str | Callable[..., float]  # a function can be checked, but not stored
    options: dict[str, object]

    def check(self) -> None:
        if not callable(self.metric):
            require(isinstance(self.metric, str) and self.metric in PAIRWISE_KERNELS, "kernel")
            require(isinstance(self.options, dict), "kernel")
            require(self.options.keys() == {"gamma", "degree", "coef0", "filter_params"}, "kernel")


@record("given_expansion", GivenExpansion)
class GivenExpansionRecord(Record):
    coefficients: Matrix
    support: Matrix  # the vectors, or their positions for a precomputed kernel
    function: Callable[..., Matrix] | None = None

    def check(self) -> None:
        require(_are_rows(self.coefficients), "coefficients")
        count = self.coefficients.shape[0]
        if self.function is None:
            require(are_indices(self.support, np.inf) and self.support.shape == (count,), "support")
        elif isinstance(self.function, PairwiseKernel):
            is_matrix = sparse.issparse(self.support) or has_shape(self.support, None, None)
            require(is_matrix and self.support.shape[0] == count, "support")
            if self.function.metric in ("chi2", "additive_chi2"):
                require(0 in self.support.shape or self.support.min() >= 0, "support")
        else:
            require(callable(self.function), "kernel")


@record("any_width", AnyWidth)
class AnyWidthRecord(Record):
    function: Expansion | LinearExpansion | GivenExpansion

    def check(self) -> None:
        require(isinstance(self.function, Expansion | LinearExpansion | GivenExpansion), "function")


class Shape(NamedTuple):
    """A function takes from `least_features` to `most_features`."""

    outputs: int
    least_features: int
    most_features: float

    def takes(self, n_features: int | None) -> bool:
        if n_features is None:
            return (self.least_features, self.most_features) == (0, np.inf)
        return self.least_features <= n_features <= self.most_features


def shape_of(function: object) -> Shape:
    match function:
        case AnyWidth():
            return Shape(shape_of(function.function).outputs, 0, np.inf)
        case Expansion():
            width = function.vectors.shape[1]
            return Shape(function.coefficients.shape[1], width, width)
        case LinearExpansion():
            outputs, width = function.w.shape
            return Shape(outputs, width, width)
        case PolynomialExpansion():
            return Shape(len(function.w), int(function.factors.max()) + 1, np.inf)
        case GivenExpansion(function=None):
            least = int(function.support.max(initial=0)) + 1
            return Shape(function.coefficients.shape[1], least, np.inf)
        case GivenExpansion(function=PairwiseKernel()):
            width = function.support.shape[1]
            return Shape(function.coefficients.shape[1], width, width)
        case GivenExpansion():
            return Shape(function.coefficients.shape[1], 0, np.inf)
    raise ValueError("its function cannot be right")
