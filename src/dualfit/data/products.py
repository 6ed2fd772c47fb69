"""Compiled products of sparse rows."""

import numpy as np

from dualfit.data.matrix import BATCH
from dualfit.data.rows import Rows, span, sparse_add, sparse_dot
from dualfit.linalg.vectors import mirror
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import jit
from dualfit.runtime.lanes import aligned, load_line, store
from dualfit.runtime.threads import checkpoint, split

MOST_GRAM_WORK = 5e7  # pairs of values: a compiled call on more would keep Ctrl-C waiting
TILE = 128  # lines that are transposed at a time, so that they stay in the first-level cache


def sparse_gram(rows: Rows, index: Array | None = None, weights: Array | None = None) -> Array:
    """Return Σ weight · row rowᵀ over the rows `index`, and Σ weight · row as one more line.

    Each row's features must be in order.
    """
    index = np.arange(len(rows.starts) - 1) if index is None else index
    weights = np.ones(len(index)) if weights is None else weights
    G = np.zeros((rows.n_features + 1, rows.n_features))
    pairs = min(len(index) * rows.n_features, len(rows.values)) * rows.n_features / 2  # at most
    if pairs > 2 * MOST_GRAM_WORK:
        lengths = rows.starts[index + 1] - rows.starts[index]
        pairs = (lengths * lengths).sum() / 2
    for part in split(len(index), int(pairs / MOST_GRAM_WORK)):
        checkpoint()
        _add_outer_products(rows, index[part], weights[part], G)
    mirror(G[:-1], 0, rows.n_features)
    return G


@jit
def add_squares(rows: Rows, squares: Array) -> None:
    """Add the square of each stored value to its feature's entry."""
    for p in range(len(rows.values)):
        squares[rows.features[p]] += rows.values[p] * rows.values[p]


@jit
def count_features(rows: Rows, counts: Array) -> None:
    """Add one for each stored value to its feature's entry."""
    for feature in rows.features:
        counts[feature] += 1


@jit
def _add_outer_products(rows: Rows, index: Array, weights: Array, G: Array) -> None:
    """Add weight · row rowᵀ to the lower triangle of G, and weight · row to its last line."""
    sums = G[len(G) - 1]
    for k in range(len(index)):
        start, stop = span(rows, index[k])
        for p in range(start, stop):
            line = G[rows.features[p]]
            value = weights[k] * rows.values[p]
            sums[rows.features[p]] += value
            for q in range(start, p + np.uint64(1)):
                line[rows.features[q]] += value * rows.values[q]


@jit
def add_normal(
    rows: Rows, first: int, last: int, h: Array, root: Array, shifts: Array, total: Array
) -> None:
    """Add Zᵀ(Ah) to `total`, reading each row once. It is AᵀAh, as Ah has no part along √w."""
    for i in range(first, last):
        sparse_add(rows, i, sparse_dot(rows, i, h) - shifts[0, 0] * root[i], total)


@jit
def add_normals(
    rows: Rows, first: int, last: int, H: Array, root: Array, shifts: Array, total: Array
) -> None:
    """Do what `add_normal` does, for `interleaved` vectors."""
    for i in range(first, last):
        start, stop = span(rows, i)
        product = -root[i] * load_line(shifts, 0, 0)
        for p in range(start, stop):
            product = product + rows.values[p] * load_line(H, rows.features[p], 0)
        for p in range(start, stop):
            j = rows.features[p]
            store(total, j, 0, load_line(total, j, 0) + rows.values[p] * product)


def interleaved(vectors: list[Array]) -> Array:
    """Return a column for each vector, and copies of the first to fill the cache line."""
    H = aligned(len(vectors[0]), BATCH, np.float64)
    _interleave((*vectors, *vectors[:1] * (BATCH - len(vectors))), H)
    return H


def separated(H: Array, count: int) -> list[Array]:
    """Undo `interleaved`, for so many vectors."""
    vectors = np.empty((count, len(H)))
    _separate(H, vectors)
    return list(vectors)


@jit
def _interleave(vectors: tuple[Array, ...], H: Array) -> None:
    for first in range(0, len(H), TILE):
        for t in range(BATCH):
            for j, value in enumerate(vectors[t][first : first + TILE]):
                H[first + j, t] = value


@jit
def _separate(H: Array, vectors: Array) -> None:
    for first in range(0, len(H), TILE):
        for t in range(len(vectors)):
            part = vectors[t][first : first + TILE]
            for j in range(len(part)):
                part[j] = H[first + j, t]
