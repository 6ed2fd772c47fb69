"""The rows of a Dask collection, in an order that is the same for X and y, and in every pass."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dualfit.runtime import cluster, row_order
from dualfit.runtime.cluster import Task, is_lazy
from dualfit.runtime.extras import extra
from dualfit.runtime.row_order import Frame

if TYPE_CHECKING:
    import pandas as pd

# Tasks of the shuffles that order rows as they happen to arrive.
UNORDERED_TASKS = ("zpartd-", "shuffle-transfer-", "hash-join-transfer-")
SAMPLED_LABELS = 32  # of each partition: enough to notice that its rows came in another order
NO_FIXED_ORDER = (
    "The rows of this Dask collection can change order from one pass to the next, as after a "
    "shuffle, a merge, a sort with ties or a random sample, so they cannot be matched with {}. "
    "Call .persist() on the data frame, or save it and read it back, before you take X and y "
    "from it."
)


def is_frame(values: object) -> bool:
    """Tell whether the values are a Dask data frame or series."""
    return hasattr(values, "map_partitions")


def blocks(values: Any) -> tuple[list[Task], list[Any]]:
    """Return blocks of whole rows in the user's order, and their lengths, NaN if unknown."""
    if is_frame(values):
        if not row_order.is_fixed(values):
            raise ValueError(NO_FIXED_ORDER.format("other arrays or with predictions"))
        tasks = _repeatable_partitions(values)
        return tasks, [math.nan] * len(tasks)
    if values.ndim == 2 and values.numblocks[1] > 1:
        values = values.rechunk({1: -1})
    tasks = values.to_delayed(optimize_graph=False).ravel().tolist()
    return _ordered(tasks), list(values.chunks[0])


def _repeatable_partitions(frame: Frame) -> list[Task]:
    """Return the partitions without Dask's optimiser, which would split X and y differently."""
    with extra("dask", "dask").config.set({"dataframe.shuffle.method": "tasks"}):
        if row_order.is_blockwise(frame):
            frame = frame.simplify()  # reads only the columns in use, and moves no row
        return _ordered(frame.to_delayed(optimize_graph=False))


def _ordered(tasks: list[Task]) -> list[Task]:
    """Return the tasks, unless one of them orders rows as they happen to arrive."""
    names = (key[0] if isinstance(key, tuple) else key for key in tasks[0].dask)
    if any(str(name).startswith(UNORDERED_TASKS) for name in names):
        raise ValueError(NO_FIXED_ORDER.format("their targets or with predictions"))
    return tasks


def settled(values: Any) -> Any:
    """Put a frame in an order that is fixed, and the same for all frames of the same origin.

    It need not be the order in which the user's own `compute` returns the rows.
    """
    if not (is_frame(values) and row_order.is_rearranged(values)):
        return values
    tasks = _repeatable_partitions(values)
    divisions = (None,) * (len(tasks) + 1)
    return extra("dask.dataframe.dask_expr", "dask").from_graph(
        dict(tasks[0].dask), values._meta, divisions, [task.key for task in tasks], "settled"
    )


def index_of(frame: Frame) -> pd.Index:
    """Collect the labels of all the frame's rows in this process."""
    tasks = [cluster.task(lambda block: block.index, block) for block in blocks(frame)[0]]
    first, *others = cluster.compute(tasks)
    return first.append(others)


def _measure(block: Any) -> tuple[int, pd.Index | None]:
    """Return a block's length, and a few of its labels if it is a frame."""
    length = block.shape[0]
    if not hasattr(block, "iloc"):
        return length, None
    return length, block.index.take(np.arange(0, length, length // SAMPLED_LABELS + 1))


def _unchanged(length: int, labels: pd.Index | None, block: object) -> object:
    """Return the block, unless it differs from when it was measured.

    No plan shows that a function of the user's draws or orders rows at random.
    """
    length_now, labels_now = _measure(block)
    if length_now != length or not (labels is None or labels.equals(labels_now)):
        raise ValueError(NO_FIXED_ORDER.format("their targets"))
    return block


def measured(collections: list[Any]) -> list[tuple[list[Task], list[int]]]:
    """Return each one's blocks and their lengths. One pass finds all the unknown lengths."""
    found = list(map(blocks, collections))
    unknown = [
        (tasks, lengths, k)
        for tasks, lengths in found
        for k, length in enumerate(lengths)
        if math.isnan(length)
    ]
    measuring = [cluster.task(_measure, tasks[k]) for tasks, _, k in unknown]
    measures = cluster.compute(measuring) if measuring else []
    for (tasks, lengths, k), (length, labels) in zip(unknown, measures, strict=True):
        tasks[k] = cluster.task(partial(_unchanged, length, labels), tasks[k])
        lengths[k] = length
    return found


def collected(values: Any) -> Any:
    """Bring a Dask collection into this process. Anything else stays as it is."""
    if not is_lazy(values):
        return values
    has_user_code = is_frame(values) and bool(row_order.user_code(values))
    tasks, _ = measured([values])[0] if has_user_code else blocks(values)
    if is_frame(values):
        return extra("pandas", "dask").concat(cluster.compute(tasks))
    return values.compute()
