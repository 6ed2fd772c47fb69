"""Cut dense rows into cells of neighbours, by Bentley's k-d tree."""

from collections import deque
from typing import NamedTuple

import numpy as np

from dualfit.data.rows import Rows
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import jit
from dualfit.runtime.threads import checkpoint

CELL_ROWS = 128  # smaller cells have tighter boxes, but leave lanes idle
MOST_CELLS = 4096  # each is compared with each
SAMPLED_ROWS = 2048  # choose a large node's cut. A rarer cluster is then parted further down.
LOW, HIGH, MEAN, VARIANCE = range(4)


class Cells(NamedTuple):
    """Each row's cell, and the corners of the box around each cell."""

    of_row: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, rows: Rows) -> "Cells":
        n = len(rows.starts) - 1
        leaves = _leaves(rows, max(CELL_ROWS, 2 * n // MOST_CELLS))
        of_row = np.empty(n, np.int16)
        for number, leaf in enumerate(leaves):
            of_row[leaf] = number
        boxes = np.array([_described(rows, leaf) for leaf in leaves])
        return cls(of_row, boxes[:, LOW], boxes[:, HIGH])

    def arranged(self, features: Array, n_varying: int) -> "Cells":
        """Put the features in this order, and cells side by side that agree in the later ones."""
        low = self.low.take(features, 1)
        high = self.high.take(features, 1)
        order = np.lexsort([np.arange(len(low)), *low.T[n_varying:]])
        numbers = np.argsort(order).astype(np.int16)
        return Cells(numbers[self.of_row], low[order], high[order])


def _leaves(rows: Rows, size: int) -> list[Array]:
    """Cut the rows until the parts are small, or many, and return those from left to right.

    A node is cut across its longest side, so that far clusters part first.
    """
    count = len(rows.starts) - 1
    order = np.arange(count)
    edges = [0, count]
    nodes = deque([(0, count)])
    while nodes and len(edges) <= MOST_CELLS:
        start, stop = nodes.popleft()
        if stop - start <= size:
            continue
        checkpoint()
        index = order[start:stop]
        low, high, mean, variance = _described(rows, index[:: len(index) // SAMPLED_ROWS + 1])
        feature = int(((high - low) ** 2 + variance).argmax())
        is_lower = rows.values[rows.starts[index] + feature] < mean[feature]
        lower = index[is_lower]
        middle = start + len(lower)
        if start < middle < stop:  # otherwise the rows are all alike, or nearly all
            order[start:stop] = np.concatenate([lower, index[~is_lower]])
            edges.append(middle)
            nodes += [(start, middle), (middle, stop)]
    return np.split(order, sorted(edges)[1:-1])


def _described(rows: Rows, index: Array) -> Array:
    table = np.empty((4, rows.n_features))
    _describe(rows, index, table)
    return table


@jit
def _describe(rows: Rows, index: Array, table: Array) -> None:
    """Fill in each feature's range, mean and variance. Sums are taken about the first row."""
    low, high, mean, variance = table[LOW], table[HIGH], table[MEAN], table[VARIANCE]
    first = rows.values[rows.starts[index[0]] :]
    for k in range(len(low)):
        low[k] = high[k] = first[k]
        mean[k] = variance[k] = 0.0
    for i in index:
        row = rows.values[rows.starts[i] :]
        for k in range(len(low)):
            low[k] = row[k] if row[k] < low[k] else low[k]
            high[k] = row[k] if row[k] > high[k] else high[k]
        for k in range(len(low)):
            mean[k] += row[k] - first[k]
            variance[k] += (row[k] - first[k]) ** 2
    for k in range(len(low)):
        drift = mean[k] / len(index)
        variance[k] = abs(variance[k] / len(index) - drift * drift)
        mean[k] = first[k] + drift
