"""A least-squares problem whose rows are in shards. Nothing as long as the rows is kept here.

One pass merges the chunks' summaries. Any later pass poses each chunk as a problem in memory, about
the means of all the rows, and adds up what it answers. So the solvers are the usual ones.
"""

import operator
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from dualfit.data import double_double
from dualfit.data.curvature import Curvature
from dualfit.data.incremental_qr import IncrementalQR
from dualfit.data.matrix import DataMatrix
from dualfit.data.moments import Summary
from dualfit.data.regression import Mean, Regression, design_of
from dualfit.data.shards import Chunk, Shards
from dualfit.runtime import cluster, memory
from dualfit.runtime.arrays import NO_WEIGHT, Array, require_finite

GRAM_COPIES = 4 * cluster.FAN_IN  # that may be in flight
NARROW_SPARSE = 2048  # with more columns, conjugate gradients may do without a Gram matrix


def own_problem(chunk: Chunk, centred: bool) -> Regression | None:
    """About the chunk's own means. None if it has no weight."""
    if chunk.weights is not None and not chunk.weights.any():
        require_finite(chunk.X, "X")
        return None
    weights = None if chunk.weights is None or (chunk.weights == 1).all() else chunk.weights
    return Regression(design_of(chunk.X, weights, centred, 1), chunk.y.reshape(len(chunk.y), -1))


def summarise(chunk: Chunk | None, *, centred: bool, with_gram: bool) -> Summary | None:
    problem = None if chunk is None else own_problem(chunk, centred)
    return None if problem is None else Summary.of(problem, with_gram)


def wants_gram(shards: Shards) -> bool:
    k = shards.n_columns
    return k <= NARROW_SPARSE or (not shards.is_sparse and memory.fits(8.0 * GRAM_COPIES * k * k))


class _Frame(NamedTuple):
    """What a chunk must know of the whole."""

    centred: bool
    weight: float
    x: Mean
    y: Mean
    squared_norms: Array

    def answer(self, function: Callable[[Regression], Any], chunk: Chunk) -> Any:
        design = design_of(chunk.X, chunk.weights, self.centred, 1)
        design.assume(*self.x, self.squared_norms)
        design.total_weight = self.weight
        return function(Regression(design, chunk.y.reshape(len(chunk.y), -1), None, self.y))


class ShardedMatrix(DataMatrix):
    is_local = False

    def __init__(self, shards: Shards, summary: Summary, centred: bool) -> None:
        super().__init__(shards.shape, summary.weight, centred, 1)
        self.shards, self.is_sparse, self._y = shards, shards.is_sparse, summary.y
        self.stored, self.count = summary.stored, summary.rows
        self.has_whole_weights = summary.has_whole_weights

    def total(self, function: Callable[[Regression], Any], shards: Shards | None = None) -> Any:
        """Over these rows, or over other `shards` about the same means."""
        x = Mean(self.origin, self.drift)
        frame = _Frame(self.centred, self.total_weight, x, self._y, self.squared_norms)
        return (shards or self.shards).total(partial(frame.answer, function))

    def through(self, H: Array, change: Callable[[slice, Array], tuple[Array, Array]]) -> Any:
        return self.total(lambda part: part.design.through(H, change))

    @cached_property
    def root(self) -> Array:
        weights = self.shards.column("weights")
        return np.ones(self.n_rows) if weights is None else np.sqrt(weights)


class ShardedRegression(Regression):
    """A residual is never kept."""

    design: Any

    def __init__(
        self, shards: Shards, centred: bool, factors: Array | None, summary: Summary | None = None
    ) -> None:
        summary = summary or self._summarised(shards, centred, wants_gram(shards))
        self.design, self.factors = ShardedMatrix(shards, summary, centred), factors
        self.penalty = np.ones(shards.n_columns) if factors is None else factors
        self.magnitudes, (self.origin, self.drift) = None, summary.y
        self.total_squares = summary.y_squares
        summary.lend(self)

    @staticmethod
    def _summarised(shards: Shards, centred: bool, with_gram: bool) -> Summary:
        tasks = shards.each(partial(summarise, centred=centred, with_gram=with_gram))
        summary: Summary | None = cluster.total(tasks, operator.add)
        if summary is None:
            raise ValueError(NO_WEIGHT)
        return summary

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        design, k = self.design, self.design.n_columns
        memory.require(
            8.0 * GRAM_COPIES * k * k,
            f"The Gram matrix of {k:,} columns, over chunks,",
            "Pass X in memory, or use Ridge.",
        )
        self._summarised(design.shards, design.centred, True).lend(self)
        return vars(self)["normal_equations"]

    @cached_property
    def Y(self) -> Array:  # type: ignore[override]
        return np.asarray(self.design.shards.column("y").reshape(self.design.n_rows, -1))

    def total(self, function: Callable[[Regression], Any]) -> Any:
        return self.design.total(function)

    def residual(self, H: Array, keep: bool) -> tuple[Array, None]:
        return self.total(lambda part: part.residual(H, False))[0], None

    def gradient(self, H: Array, keep: bool) -> tuple[Array, Array, None]:
        pull, squares, _ = self.total(lambda part: part.gradient(H, False))
        return pull, squares, None

    def exact_gradient(self, H: Array, penalty: Array) -> double_double.Exact:
        intercept, which = self.intercept(H), self.cycle(H.shape[1])
        sums, squares = self.total(
            lambda part: double_double.chunk_sums(part.design, part.Y[:, which], H, intercept)
        )
        return double_double.of_sums(sums, squares, H, penalty, intercept, self.design.centred)

    def exact_normal_times(self, V: Array) -> Array:
        intercept = -self.design.mean @ V

        def sums(part: Regression) -> tuple[Array, Array]:
            zeros = np.zeros((part.design.n_rows, V.shape[1]))
            return double_double.chunk_sums(part.design, zeros, V, intercept)

        total, squares = self.total(sums)
        centred = self.design.centred
        return -double_double.of_sums(total, squares, V, np.zeros(1), intercept, centred).pull

    def local(self) -> Regression:
        return self._compressed

    @cached_property
    def _compressed(self) -> Regression:
        """With A = QR for an orthonormal Q = AJ, the rows count only through R and Qᵀb."""
        G, cross = self.normal_equations
        J, R, *_ = self.whitening(np.ones(len(G)))
        pull, squares, _ = self.gradient(H := J @ (J.T @ cross), False)
        factor = IncrementalQR.of(self, Curvature(root=R), None, squares, (H, pull))
        return factor.resolved().problem(self.factors)

    def incremental_qr(self) -> IncrementalQR:
        """By QR, chunk by chunk."""
        centred = self.design.centred

        def of_chunk(chunk: Chunk) -> IncrementalQR | None:
            problem = own_problem(chunk, centred)
            return None if problem is None else IncrementalQR.of_rows(problem)

        return cluster.total(self.design.shards.each(of_chunk), IncrementalQR.merged)
