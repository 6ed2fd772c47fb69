"""A least-squares problem whose rows are in shards. Nothing as long as the rows is kept here.

One pass merges the chunks' summaries. Any later pass poses each chunk as a problem in memory, about
the means of all the rows, and adds up what it answers. So the solvers are the usual ones.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dualfit.data import double_double
from dualfit.data.curvature import Curvature
from dualfit.data.double_double import Exact
from dualfit.data.forms import design_of
from dualfit.data.incremental_qr import IncrementalQR
from dualfit.data.moments import Mean
from dualfit.data.regression import Regression, Result
from dualfit.data.sharded import BlockMaker, ShardedMatrix
from dualfit.data.shards import Chunk, Shards
from dualfit.data.state import Sums
from dualfit.data.summary import Summary
from dualfit.runtime import cluster, memory
from dualfit.runtime.arrays import NO_WEIGHT, Array, Matrix, require_finite

GRAM_COPIES = 4 * cluster.FAN_IN  # that may be in flight
NARROW_SPARSE = 2048  # with more columns, conjugate gradients may do without a Gram matrix


def own_problem(chunk: Chunk, centred: bool) -> Regression | None:
    """Return a chunk's problem about its own means, or None if it has no weight."""
    weights = chunk.weights
    if weights is not None and not weights.any():
        require_finite(chunk.X, "X")
        return None
    if weights is not None and (weights == 1).all():
        weights = None
    return Regression(design_of(chunk.X, weights, centred, 1), chunk.targets)


def summarise(chunk: Chunk | None, *, centred: bool, with_gram: bool) -> Summary | None:
    """Return a chunk's summary, or None if it has no weight."""
    problem = None if chunk is None else own_problem(chunk, centred)
    return None if problem is None else Summary.of(problem, with_gram)


def wants_gram(shards: Shards) -> bool:
    """Tell whether the first pass should make the Gram matrix, which saves all later passes."""
    k = shards.n_columns
    return k <= NARROW_SPARSE or (not shards.is_sparse and memory.fits(8.0 * GRAM_COPIES * k * k))


def _summarised(shards: Shards, centred: bool, with_gram: bool) -> Summary:
    tasks = shards.each(partial(summarise, centred=centred, with_gram=with_gram))
    summary: Summary | None = cluster.total(tasks, operator.add)
    if summary is None:
        raise ValueError(NO_WEIGHT)
    return summary


def _on_problem(
    make: BlockMaker, y: Mean, function: Callable[[Regression], Sums], chunk: Chunk
) -> Sums:
    return function(Regression(make(chunk), chunk.targets, None, y))


class _SummarisedMatrix(ShardedMatrix):
    """It knows from a summary what `LocalMatrix` knows of its weights."""

    def __init__(self, shards: Shards, centred: bool, summary: Summary) -> None:
        super().__init__(shards, summary.weight, centred, summary.stored)
        self.count = summary.rows
        self.has_whole_weights = summary.has_whole_weights


class ShardedRegression(Regression):
    """Unless it is given their `summary`, it reads the rows at once. A residual is never kept."""

    design: Any  # a `ShardedMatrix`: the plans choose no method that needs a `LocalMatrix`

    def __init__(
        self, shards: Shards, centred: bool, factors: Array | None, summary: Summary | None = None
    ) -> None:
        summary = summary or _summarised(shards, centred, wants_gram(shards))
        self._shards = shards
        self.design = _SummarisedMatrix(shards, centred, summary)
        self.factors = factors
        self.penalty = np.ones(shards.n_columns) if factors is None else factors
        self.magnitudes = None
        self.origin, self.drift = summary.y
        self.total_squares = summary.y_squares
        summary.lend(self)

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        k = self.design.n_columns
        memory.require(
            8.0 * GRAM_COPIES * k * k,
            f"The Gram matrix of {k:,} columns, over chunks,",
            "Pass X in memory, or use Ridge.",
        )
        summary = _summarised(self._shards, self.design.centred, with_gram=True)
        summary.lend(self)
        assert summary.equations is not None
        return summary.equations

    @cached_property
    def Y(self) -> Array:  # type: ignore[override]
        """Bring every row's targets into this process."""
        return np.asarray(self._shards.column("y").reshape(self.design.n_rows, -1))

    def total(self, function: Callable[[Regression], Sums]) -> Sums:
        make = self.design.block_maker()
        return self._shards.total(partial(_on_problem, make, self.means.y, function))

    def residual(self, H: Array, keep: bool) -> tuple[Array, None]:
        squares, _ = self.total(lambda part: part.residual(H, keep=False))
        return squares, None

    def gradient(self, H: Array, keep: bool) -> tuple[Array, Array, None]:
        correlations, squares, _ = self.total(lambda part: part.gradient(H, keep=False))
        return correlations, squares, None

    def exact_gradient(self, H: Array, penalty: Array) -> Exact:
        targets = self.cycle(H.shape[1])
        return self._exact(lambda part: part.Y[:, targets], H, penalty, self.intercept(H))

    def exact_normal_times(self, V: Array) -> Array:
        def zeros(part: Regression) -> Array:
            return np.zeros((part.design.n_rows, V.shape[1]))

        return -self._exact(zeros, V, np.zeros(1), -self.design.mean @ V).negative_gradient

    def _exact(
        self, targets: Callable[[Regression], Array], H: Array, penalty: Array, intercept: Array
    ) -> Exact:
        """Return `exact_residual` for the `targets` of each chunk, from a nearly best intercept."""
        sums, squares = self.total(
            lambda part: double_double.chunk_sums(part.design, targets(part), H, intercept)
        )
        return double_double.of_sums(sums, squares, H, penalty, intercept, self.design.centred)

    def local(self) -> Regression:
        return self._compressed

    @cached_property
    def _compressed(self) -> Regression:
        """Compress the rows: with A = QR and Q = AJ, they count only through R and Qᵀb."""
        G, cross = self.normal_equations
        J, R, *_ = self.whitening(np.ones(len(G)))
        H = J @ (J.T @ cross)
        correlations, squares, _ = self.gradient(H, keep=False)
        factor = IncrementalQR.of(self, Curvature(root=R), None, squares, (H, correlations))
        return factor.resolved().problem(self.factors)

    def merged_blocks(
        self, function: Callable[[Regression], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        centred = self.design.centred

        def of_chunk(chunk: Chunk) -> Result | None:
            problem = own_problem(chunk, centred)
            return None if problem is None else function(problem)

        merged: Result = cluster.total(self._shards.each(of_chunk), merge)
        return merged

    def without(self, row: int) -> Regression:
        """The row stays in its chunk, with no weight."""
        shards = self._shards
        tasks = shards.each_own([partial(_masked, row - span.start) for span in shards.spans])
        return ShardedRegression(replace(shards, tasks=tasks), self.design.centred, self.factors)

    def values_of(self, rows: Array) -> tuple[Matrix, Array, Array]:
        shards = self._shards
        parts = np.split(rows, np.searchsorted(rows, [span.stop for span in shards.spans[:-1]]))
        own = [part - span.start for part, span in zip(parts, shards.spans, strict=True)]
        tasks = shards.each_own([partial(Chunk.take, rows=index) for index in own])
        wanted = [task for task, index in zip(tasks, own, strict=True) if len(index)]
        chunk = Chunk.joined(*cluster.compute(wanted))
        return chunk.X, chunk.targets, np.sqrt(chunk.row_weights)


def _masked(row: int, chunk: Chunk) -> Chunk:
    """Take the weight from this row, if the chunk has it."""
    if not 0 <= row < len(chunk.y):
        return chunk
    weights = chunk.row_weights.copy()
    weights[row] = 0
    return chunk._replace(weights=weights)
