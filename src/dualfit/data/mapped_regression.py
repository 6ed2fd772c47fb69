"""Least squares on mapped rows, in this process or in shards."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from dualfit.data.blocks import AnyRows
from dualfit.data.mapped import FORMED_VALUES, FeatureMap, MappedMatrix, MappedRows, mapped_costs
from dualfit.data.regression import Regression
from dualfit.data.sharded import ROUND_TRIP_WORK
from dualfit.data.sharded_regression import ShardedRegression, own_problem
from dualfit.data.shards import Chunk, Shards
from dualfit.data.state import Sums
from dualfit.data.summary import Summary
from dualfit.runtime import cluster
from dualfit.runtime.threads import checkpoint, split

BLOCKS_AT_ONCE = 2  # of features, so that merging their summaries costs little beside making them


def mapped_regression(
    rows: AnyRows, feature_map: FeatureMap, centred: bool, threads: int
) -> Regression:
    """Pose the problem of the rows' features. Some of the rows must have weight."""
    if isinstance(rows, Chunk):
        return _problem(rows, feature_map, centred, threads)
    return _ShardedMapped(rows, feature_map, centred, threads)


def _problem(rows: Chunk, feature_map: FeatureMap, centred: bool, threads: int) -> Regression:
    design: Any = MappedMatrix(MappedRows(rows.X, feature_map), rows.weights, centred, threads)
    return Regression(design, rows.targets)


def _light_summary(centred: bool, chunk: Chunk, feature_map: FeatureMap) -> Summary | None:
    """Return what is known of a chunk without its Gram matrix, unless it has no weight."""
    if not chunk.row_weights.any():
        return None
    problem = _problem(chunk, feature_map, centred, 1)
    design = problem.design
    sizes = design.total_weight, design.count, False, design.stored
    return Summary(*sizes, *problem.means, design.squared_norms, problem.total_squares, None, None)


def _on_chunk(
    function: Callable[[Regression], Sums],
    centred: bool,
    summary: Summary,
    chunk: Chunk,
    feature_map: FeatureMap,
) -> Sums:
    design: Any = MappedMatrix(MappedRows(chunk.X, feature_map), chunk.weights, centred, 1)
    design.assume(*summary.x, summary.x_squares)
    return function(Regression(design, chunk.targets, None, summary.y))


class _ShardedMapped(ShardedRegression):
    """Every pass goes through `total`. The map travels once to each worker."""

    def __init__(self, rows: Shards, feature_map: FeatureMap, centred: bool, threads: int) -> None:
        self._maps = cluster.hold([cluster.constant(feature_map)]) * len(rows.tasks)
        parts = rows.each(partial(_light_summary, centred), self._maps)
        self._summary: Summary = cluster.total(parts, operator.add)
        shards = replace(rows, n_columns=len(feature_map.mean_squares))
        super().__init__(shards, centred, None, self._summary)
        self.design.feature_map = feature_map
        self.design.costs = mapped_costs(feature_map, rows.shape[0], ROUND_TRIP_WORK)
        self.design.threads = threads  # for what is solved in this process

    def total(self, function: Callable[[Regression], Sums]) -> Sums:
        on_chunk = partial(_on_chunk, function, self.design.centred, self._summary)
        return self._shards.total(on_chunk, self._maps)


def normal_equations(
    rows: Chunk, feature_map: FeatureMap, centred: bool, threads: int
) -> Summary | None:
    """Return the rows' summary with their features' Gram matrix, unless they have no weight."""
    n = rows.shape[0]
    parts = split(n, n * len(feature_map.mean_squares) // (BLOCKS_AT_ONCE * FORMED_VALUES))
    total = None
    for part in parts:
        checkpoint()
        block = rows.take(part)
        problem = own_problem(block._replace(X=feature_map.features(block.X, threads)), centred)
        if problem is not None:
            problem.design.threads = threads
            total = Summary.of(problem) if total is None else total + Summary.of(problem)
    return total
