"""A model in LIBSVM's terms, as `libsvm_model_file.py` reads and writes it.

In the file, classes come in any order, and the first of a pair is the positive one. In memory they
are sorted, and of two classes the second is positive, as in the estimators.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from dualfit.data.layout import without_empty_columns
from dualfit.kernels.any_width import AnyWidth
from dualfit.kernels.expansion import Expansion
from dualfit.kernels.functions import Kernel
from dualfit.kernels.given import GivenExpansion
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.polynomial import PolynomialExpansion
from dualfit.runtime.arrays import Array, Matrix, SparseMatrix
from dualfit.runtime.warning import warn
from dualfit.solvers.svm.one_vs_one import by_pair, pair_number

KINDS = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNELS = {
    "linear": "linear",
    "polynomial": "poly",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}
DENSITY_MARKS = 10  # as in LIBSVM
SAMPLED_VECTORS = 256  # enough to notice that the file's sum loses digits
CERTAIN_SLOPE = 40.0  # of a sigmoid that turns decision values of ±1 into probabilities of 0 and 1
# Rounding in Σβx, in units of the spread of the decision values, beyond which w itself is saved.
LINEAR_MISMATCH = 1e-4
POLYNOMIAL_MISMATCH = 1e-2  # of the spread of the decision values: ten times the usual tolerance


def _opponents(own: Array, n_classes: int) -> Array:
    """Return the class that each column of coefficients is against. They skip a vector's `own`."""
    columns = np.arange(n_classes - 1)
    return np.where(columns < own, columns, columns + 1)


def _column_against(other: Array, own: Array) -> Array:
    """Return the column that holds the coefficient against the class `other`."""
    return np.where(other > own, other - 1, other)


@dataclass(frozen=True)
class LibsvmModel:
    kind: str
    kernel: Kernel
    vectors: SparseMatrix  # for a precomputed kernel, its one column holds their column numbers.
    coefficients: Array  # a row for each vector
    intercepts: Array
    counts: Array  # of vectors, for each class
    labels: Array | None = None
    precedence: Array | None = None  # the classes in the order of the file, which settles ties
    sigmoids: Array | None = None
    sigma: float | None = None  # the Laplace scale of a regression's errors
    marks: Array | None = None  # a one-class machine's quantiles

    @property
    def classes(self) -> Array:
        """Return the class of each vector."""
        return np.arange(len(self.counts)).repeat(self.counts)

    @property
    def has_estimates(self) -> bool:
        """Tell whether it was trained for probabilities, with `-b 1`."""
        return any(part is not None for part in (self.sigmoids, self.sigma, self.marks))

    @cached_property
    def function(self) -> AnyWidth:
        coefficients = by_pair(self.coefficients, self.classes)
        if self.kernel.name == "precomputed":
            return AnyWidth(GivenExpansion(coefficients, None, self.columns))
        if self.kernel.name != "linear":
            return AnyWidth(Expansion(self.kernel, self.vectors, coefficients))
        used, (vectors,) = without_empty_columns(self.vectors)
        w = sparse.csr_array(coefficients.T) @ vectors
        return AnyWidth(LinearExpansion.of(w, np.zeros(w.shape[1]), used, self.vectors))

    @property
    def columns(self) -> Array:
        """Return the columns of a precomputed kernel that belong to the vectors."""
        return np.asarray(self.vectors[:, :1].toarray()[:, 0].astype(np.int64))

    def with_plane(self, w: Matrix) -> "LibsvmModel":
        """Make `w` itself the vector if Σβx loses its digits, as on badly scaled data."""
        if not self.vectors.shape[0]:
            return self
        rows = self.vectors[:: self.vectors.shape[0] // SAMPLED_VECTORS + 1]
        exact = AnyWidth(LinearExpansion(w, np.empty(0)))(rows, np.transpose, 1)
        error = abs(self.function(rows, np.transpose, 1) - exact).max()
        if error <= LINEAR_MISMATCH * np.ptp(exact, axis=0).max():
            return self
        first, second = np.triu_indices(max(len(self.counts), 2), 1)
        coefficients = np.eye(self.coefficients.shape[1])[second - 1]
        counts = np.bincount(first, minlength=len(self.counts))
        return replace(self, vectors=sparse.csr_array(w), coefficients=coefficients, counts=counts)

    def among(self, labels: Array, precedence: Array) -> "LibsvmModel":
        """Add the classes of weight 0, which have no vectors and lose to each of the others."""
        assert self.labels is not None
        k = len(labels)
        own = np.searchsorted(labels, self.labels)
        model = self._negated_if_binary()
        row_classes = self.classes[:, None]
        others = own[_opponents(row_classes, len(own))]
        coefficients = np.zeros((len(self.coefficients), k - 1))
        columns = _column_against(others, own[row_classes])
        np.put_along_axis(coefficients, columns, model.coefficients, axis=1)
        counts = np.zeros(k, int)
        counts[own] = self.counts

        first, second = np.triu_indices(k, 1)
        has_weight = np.isin(labels, self.labels)
        is_trained = has_weight[first] & has_weight[second]
        intercepts = np.where(has_weight[first], 1.0, -1.0)
        intercepts[is_trained] = model.intercepts
        sigmoids = None
        if model.sigmoids is not None:
            sigmoids = np.tile([CERTAIN_SLOPE, 0.0], (len(first), 1))
            sigmoids[is_trained] = model.sigmoids
        return replace(
            self,
            coefficients=coefficients,
            intercepts=intercepts,
            counts=counts,
            labels=labels,
            precedence=precedence,
            sigmoids=sigmoids,
        )._negated_if_binary()

    def warn_unless_like(self, exact: PolynomialExpansion, vectors: Matrix) -> None:
        """Warn if ΣβK, which is all that the file holds, loses the digits of the `exact` model.

        `vectors` are this model's, on the columns that `exact` takes.
        """
        if not vectors.shape[0]:
            return
        sample = slice(None, None, vectors.shape[0] // SAMPLED_VECTORS + 1)
        right = exact(vectors[sample], np.transpose, 1)
        error = abs(self.function(self.vectors[sample], np.transpose, 1) - right).max()
        if not error <= POLYNOMIAL_MISMATCH * max(np.ptp(right, axis=0).max(), 1e-300):
            warn(
                f"LIBSVM's file cannot hold this polynomial model's digits: its decision values "
                f"will be off by up to {error:.1g}. Scale the features, or use dualfit.save."
            )

    def in_file_order(self) -> "LibsvmModel":
        """Give a classifier the order and the signs that it has in the file."""
        order = np.arange(len(self.counts)) if self.precedence is None else self.precedence
        return self._negated_if_binary()._rearranged(order)

    def in_sorted_order(self) -> "LibsvmModel":
        """Give a classifier from a file the order and the signs that it has in memory."""
        assert self.labels is not None
        return self._rearranged(np.argsort(self.labels))._negated_if_binary()

    def _negated_if_binary(self) -> "LibsvmModel":
        if len(self.counts) != 2:
            return self
        sigmoids = None if self.sigmoids is None else self.sigmoids * [1, -1]
        return replace(
            self, coefficients=-self.coefficients, intercepts=-self.intercepts, sigmoids=sigmoids
        )

    def _rearranged(self, order: Array) -> "LibsvmModel":
        """Move the class `order[k]` to place k. A pair whose classes swap changes its sign."""
        assert self.labels is not None
        k = len(order)
        place = np.argsort(order)
        rows = np.argsort(place[self.classes], kind="stable")
        own = self.classes[rows, None]
        other = order[_opponents(place[own], k)]
        signs = np.where((own < other) == (place[own] < place[other]), 1, -1)
        coefficients = signs * self.coefficients[rows[:, None], _column_against(other, own)]
        first, second = (order[side] for side in np.triu_indices(k, 1))
        pairs = pair_number(first, second, k)
        signs = np.sign(second - first)
        sigmoids = self.sigmoids
        if sigmoids is not None:
            sigmoids = np.column_stack([sigmoids[pairs, 0], signs * sigmoids[pairs, 1]])
        return replace(
            self,
            vectors=self.vectors[rows],
            coefficients=coefficients,
            intercepts=signs * self.intercepts[pairs],
            counts=self.counts[order],
            labels=self.labels[order],
            precedence=place,
            sigmoids=sigmoids,
        )
