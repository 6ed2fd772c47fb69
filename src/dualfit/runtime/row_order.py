"""What the plan of a Dask data frame says about the order of its rows.

Dask's disk and peer-to-peer shuffles order rows as they happen to arrive. Its optimiser also joins
Parquet partitions, more of them for fewer columns, which changes the order after any step that
depends on the partitions. So two computations of one frame need not give the same order.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

from dualfit.runtime.extras import extra

if TYPE_CHECKING:
    import pandas as pd
    from dask.dataframe import DataFrame, Series
    from dask.dataframe.dask_expr import Expr

Frame: TypeAlias = "DataFrame | Series"
Step: TypeAlias = "Expr"  # an expression in a frame's plan

# Dask's classes of expressions, by name.
_SAMPLES = ("Sample", "Split")
_KEEP_ORDER = ("Blockwise", "Repartition", "CumulativeAggregations", "MapOverlap")
_UNORDERED = ("DiskShuffle", "P2PShuffle", "HashJoinP2P")
_BY_PARTITION = (*_SAMPLES, "SimpleShuffle", "BroadcastJoin", "GroupByBase")
_RENUMBER = ("ResetIndex", "Merge")


def _is(step: Step, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(step).__mro__)


def _operand(step: Step, name: str) -> object:
    return step.operand(name) if name in step._parameters else None


def is_blockwise(frame: Frame) -> bool:
    """Tell whether each partition is made from one partition of the source."""
    return all(_is(step, "Blockwise") for step in frame.expr.walk())


def user_code(frame: Frame) -> set[str]:
    """Name the steps that run a function of the user's, of which the plan does not tell all."""
    return {step._name for step in frame.expr.walk() if _is(step, "MapPartitions")}


def sources(frame: Frame) -> set[str]:
    """Name the steps that read the rows."""
    return {step._name for step in frame.expr.walk() if _is(step, "IO")}


def origins(frame: Frame) -> set[str]:
    """Name the last steps that read or arranged the rows. Frames that share them agree."""
    return {step._name for step in _origins(frame)}


def _origins(frame: Frame) -> Iterator[Step]:
    waiting = [frame.expr]
    seen = set()
    while waiting:
        step = waiting.pop()
        if step._name in seen:
            continue
        seen.add(step._name)
        if _is(step, *_KEEP_ORDER) and not _is(step, "IO", "Merge", *_SAMPLES):
            waiting += _row_inputs(step)
        else:
            yield step


def _row_inputs(step: Step) -> list[Step]:
    """List its inputs, without those that every partition gets whole, such as means."""
    inputs = [part for part in step.dependencies() if not _is(part, "_DelayedExpr")]
    ndim = max((part.ndim for part in inputs), default=0)
    return [part for part in inputs if part.npartitions > 1 or part.ndim == ndim]


def is_rearranged(frame: Frame) -> bool:
    """Tell whether any step after reading may have changed the order of the rows."""
    return not all(_is(step, "IO") for step in _origins(frame))


def keeps_labels(frame: Frame) -> bool:
    """Tell whether the index still says which row is which."""
    steps = frame.expr.walk()
    return not any(_is(step, *_RENUMBER) or _operand(step, "ignore_index") for step in steps)


def is_fixed(frame: Frame) -> bool:
    """Tell whether every computation of it gives one order, with the optimiser or without."""
    if not is_rearranged(frame):
        return True
    plans = (frame.expr, frame.expr.lower_completely(), frame.expr.optimize(fuse=False))
    steps = [step for plan in plans for step in plan.walk()]
    may_join = any(_is(step, "ReadParquet") and step.npartitions > 1 for step in frame.expr.walk())
    if any(_is(step, *_UNORDERED) or (may_join and _is_by_partition(step)) for step in steps):
        return _is_sorted_without_ties(frame)
    return True


def _is_by_partition(step: Step) -> bool:
    """Tell whether the order after this step depends on where the partitions begin."""
    if _is(step, "BlockwiseMerge"):  # each partition follows the order of its left side
        return bool(step.left.npartitions < step.right.npartitions)
    return _is(step, *_BY_PARTITION)


def _is_sorted_without_ties(frame: Frame) -> bool:
    """Tell, in one pass, whether a sort has left only one possible order.

    Equal keys lie in one partition, so each partition is checked by itself.
    """
    step, *others = _origins(frame)
    if others or not _is(step, "SetIndex", "SortValues") or _operand(step, "sort_function"):
        return False
    whole = extra("dask.dataframe.dask_expr", "dask").new_collection(step)
    keys = whole.index if _is(step, "SetIndex") else whole[step.by]
    if any(_is(earlier, *_SAMPLES) for earlier in step.walk()):
        return False
    return not any(keys.map_partitions(_has_ties, meta=(None, bool)).compute())


def _has_ties(keys: pd.Index | pd.DataFrame) -> pd.Series:
    return extra("pandas", "dask").Series([keys.duplicated().any()])
