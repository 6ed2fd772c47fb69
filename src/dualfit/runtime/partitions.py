"""The rows of a Dask collection, in an order that is the same for X and y, and in every pass."""

import math
from typing import Any

from dualfit.runtime import cluster
from dualfit.runtime.cluster import Task, is_lazy
from dualfit.runtime.extras import extra

# Tasks of the shuffles that order rows as they happen to arrive.
UNORDERED_TASKS = ("zpartd-", "shuffle-transfer-", "hash-join-transfer-")


def is_frame(values: Any) -> bool:
    return hasattr(values, "map_partitions")


def blocks(values: Any) -> tuple[list[Task], list[Any]]:
    """Blocks of whole rows, and their lengths, which are NaN if unknown.

    Dask's optimiser would give X and y each a graph of its own, with its own partitions.
    """
    if not is_frame(values):
        if values.ndim == 2 and values.numblocks[1] > 1:
            values = values.rechunk({1: -1})
        return values.to_delayed(optimize_graph=False).ravel().tolist(), list(values.chunks[0])
    by_partition = extra("dask.dataframe.dask_expr._expr", "dask").Blockwise
    with extra("dask", "dask").config.set({"dataframe.shuffle.method": "tasks"}):
        if all(isinstance(step, by_partition) for step in values.expr.walk()):
            values = values.simplify()  # reads only the columns in use, and moves no row
        tasks = values.to_delayed(optimize_graph=False)
    return tasks, [math.nan] * len(tasks)


def _ordered_blocks(values: Any) -> tuple[list[Task], list[Any]]:
    tasks, lengths = blocks(values)
    names = (key[0] if isinstance(key, tuple) else key for key in tasks[0].dask)
    if any(str(name).startswith(UNORDERED_TASKS) for name in names):
        raise ValueError(
            "This Dask collection comes from a shuffle or merge whose rows change order from one "
            "pass to the next. Call .persist() on the data frame before you take X and y from it."
        )
    return tasks, lengths


def measured(collections: list[Any]) -> list[tuple[list[Task], list[int]]]:
    """Each one's blocks and their lengths. One pass finds all those that are unknown."""
    found = list(map(_ordered_blocks, collections))
    counts = [
        cluster.task(lambda block: block.shape[0], block)
        for tasks, lengths in found
        for block, length in zip(tasks, lengths, strict=True)
        if math.isnan(length)
    ]
    counted = iter(cluster.compute(counts) if counts else ())
    return [
        (tasks, [next(counted) if math.isnan(length) else length for length in lengths])
        for tasks, lengths in found
    ]


def collected(values: Any) -> Any:
    """In this process, whether or not `values` is a Dask collection."""
    if not is_lazy(values):
        return values
    tasks, _ = _ordered_blocks(values)
    if is_frame(values):
        return extra("pandas", "dask").concat(cluster.compute(tasks))
    return values.compute()
