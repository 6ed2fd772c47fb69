"""Pass over rows a block at a time, whether they are in this process or in shards."""

from collections.abc import Callable
from functools import partial, reduce
from typing import TypeAlias, TypeVar

from dualfit.data.shards import Chunk, Shards
from dualfit.runtime import cluster
from dualfit.runtime.threads import split, stream_map

Result = TypeVar("Result")
AnyRows: TypeAlias = Chunk | Shards

BLOCK_ROWS = (
    2**15
)  # a few vectors of this length stay in the cache, and Python's time is lost in it


def block_spans(n_rows: int) -> list[slice]:
    """Cut rows in this process into blocks, which do not depend on the number of threads."""
    return split(n_rows, 2 * -(-n_rows // (2 * BLOCK_ROWS)))


def merged(
    rows: AnyRows,
    function: Callable[[int, Chunk], Result],
    merge: Callable[[Result, Result], Result],
    threads: int,
) -> Result:
    """Merge `function(its first row's number, block)` over the blocks, in their order."""
    if isinstance(rows, Shards):
        tasks = rows.each_own([partial(function, span.start) for span in rows.spans])
        found: Result = cluster.total(tasks, merge)
        return found
    spans = block_spans(rows.X.shape[0])
    parts = stream_map(lambda span: function(span.start, rows.take(span)), spans, threads)
    return reduce(merge, parts)
