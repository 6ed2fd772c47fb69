"""Dask arrays and data frames as an estimator's input."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from dualfit.data.regression import is_wide
from dualfit.data.shards import Chunk, Shards, stacked
from dualfit.estimators import cells, inputs
from dualfit.runtime import cluster, partitions
from dualfit.runtime.arrays import Array
from dualfit.runtime.cluster import Task, is_lazy

Method = TypeVar("Method", bound=Callable[..., Any])

#: The tasks that yield a collection's blocks, and the blocks' lengths.
Blocks = tuple[Sequence[Task], Sequence[int]]

SMALL_VALUES = 2**17  # fewer are solved in memory before a second pass over them could start


def _array(values: object, name: str) -> Array:
    """Convert y or the weights. `np.asarray` alone would drop a mask."""
    cells.require_labels(values, name)
    return np.asarray(values)


def _aligned(values: Any, measured: Blocks | None, name: str, like: Shards) -> list[Task]:
    """Return a block of `values` for each chunk. Lazy values have been `measured`."""
    if values is None or np.isscalar(values):
        return [values] * len(like.sizes)
    if measured is None:
        values = _array(values, name)
        inputs.require_length(len(values), name, like.shape[0])
        return [cluster.constant(values[span]) for span in like.spans]
    blocks, lengths = measured
    inputs.require_length(sum(lengths), name, like.shape[0])
    if list(lengths) == like.sizes:
        return list(blocks)
    edges = np.cumsum([0, *lengths])

    def part(start: int, stop: int, *pieces: object) -> Array:
        return np.asarray(stacked([_array(piece, name) for piece in pieces])[start:stop])

    tasks = []
    for span in like.spans:
        first = int(np.searchsorted(edges[:-1], span.start, "right")) - 1
        last = int(np.searchsorted(edges, span.stop))
        cut = partial(part, span.start - edges[first], span.stop - edges[first])
        tasks.append(cluster.task(cut, *blocks[first : max(last, first + 1)]))
    return tasks


def _checked(chunk: Chunk) -> Chunk:
    X = inputs.matrix(chunk.X, "X")
    y = None if chunk.y is None else _array(chunk.y, "y")
    if y is not None and len(y) != X.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows, but y has {len(y)}. Check the declared chunks.")
    if chunk.weights is None:
        return Chunk(X, y)
    return Chunk(X, y, inputs.row_weights(chunk.weights, X.shape[0], may_be_zero=True))


def _check_columns(estimator: BaseEstimator, X: Any, *, fitting: bool) -> object:
    """Check the number and the names of the columns, and return one row that is like X's."""
    if X.ndim != 2 or not X.shape[1] >= 1:
        raise ValueError("Expected a 2D collection with a known number of columns, at least one.")
    cells.require_numbers(X._meta, "X")
    row = np.zeros((1, X.shape[1]))
    if partitions.is_frame(X):
        row = type(X._meta)(row, columns=X.columns)
    validate_data(estimator, row, reset=fitting, skip_check_array=True)
    return row


def shards(
    estimator: BaseEstimator,
    X: Any,
    y: object = None,
    sample_weight: object = None,
    *,
    fitting: bool = True,
) -> Shards:
    """Return the rows, less any empty chunks. Whoever uses the values must look for NaN."""
    if getattr(estimator, "device", "cpu") == "cuda":
        raise ValueError("device='cuda' does not take a Dask collection.")
    _check_columns(estimator, X, fitting=fitting)
    given = {"X": X, "y": y, "sample_weight": sample_weight}
    lazy = {name: values for name, values in given.items() if is_lazy(values)}
    measured = dict(zip(lazy, partitions.measured(list(lazy.values())), strict=True))
    blocks, sizes = measured["X"]
    if not sum(sizes):
        raise ValueError("X has no rows.")
    whole = Shards(blocks, sizes, list(range(len(sizes))), X.shape[1], sparse.issparse(X._meta))
    columns = [_aligned(values, measured.get(name), name, whole) for name, values in given.items()]
    tasks = [cluster.task(Chunk, *parts) for parts in zip(*columns, strict=True)]
    kept = [k for k, size in enumerate(sizes) if size]
    return replace(
        whole, tasks=[tasks[k] for k in kept], sizes=[sizes[k] for k in kept], numbers=kept
    ).changed(_checked)


def is_small(data: Shards) -> bool:
    """Tell whether the rows are so few that they are better taken into memory."""
    return data.shape[0] * data.n_columns <= SMALL_VALUES


def is_small_or_wide(data: Shards) -> bool:
    """Tell whether a summary of the rows would save nothing."""
    return is_small(data) or is_wide(data.shape[0], data.n_columns)


def with_numbers(
    estimator: BaseEstimator, data: Shards, y: Any, *, several: bool
) -> tuple[Shards, Array]:
    """Return the shards with y checked as numbers, and an array like y that has no rows."""
    inputs.require_target(estimator, y)
    shape = tuple(y.shape[1:]) if hasattr(y, "shape") else np.shape(y)[1:]
    like = inputs.targets(estimator, np.zeros((1, *shape)), 1, several=several)[:0]

    def numbers(chunk: Chunk) -> Chunk:
        return chunk._replace(y=inputs.numbers(chunk.y, "y").reshape(-1, *like.shape[1:]))

    return data.changed(numbers), like


def _answer(name: str, like: Array, number: int, model: BaseEstimator, block: Any) -> Array:
    if not block.shape[0]:
        return like
    try:
        return cast(Array, getattr(model, name)(block))
    except ValueError as error:
        raise ValueError(f"In chunk {number}, counting from 0: {error}") from None


def lazily(method: Method) -> Method:
    """Decorate a method that answers for each row: given a Dask collection, it returns one."""

    @functools.wraps(method)
    def dispatch(self: Any, X: Any) -> Any:
        if not is_lazy(X):
            return method(self, X)
        from dask import array

        inputs.require_fitted(self)
        like = method(self, _check_columns(self, X, fitting=False))[:0]
        model = copy.copy(self)  # a later fit must not change the answer
        model.n_jobs = 1
        shared = cluster.constant(model)
        blocks, lengths = partitions.blocks(X)
        parts = [
            array.from_delayed(
                cluster.task(partial(_answer, method.__name__, like, number), shared, block),
                (length, *like.shape[1:]),
                meta=like,
            )
            for number, (block, length) in enumerate(zip(blocks, lengths, strict=True))
        ]
        return array.concatenate(parts)

    return cast(Method, dispatch)
