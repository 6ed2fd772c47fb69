"""Find equal rows, so that k copies of a row become one row of weight k.

Rows are put in the order of a hash of their values. That order does not depend on the user's, so
shuffled, repeated and weighted versions of a data set pose the very same problem.
"""

from typing import NamedTuple

import numpy as np

from dualfit.data.rows import Rows, span
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.jit import jit, leaf

_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio: its multiples spread evenly
_HALF = np.uint64(32)


class Distinct(NamedTuple):
    """Distinct row g stands for the user's rows `members[starts[g]:starts[g + 1]]`."""

    members: Array
    starts: Array

    @property
    def first(self) -> Array:
        """Return one of the user's rows for each distinct row."""
        return self.members[self.starts[:-1]]

    def of(self, rows: Array) -> Array:
        """Return the distinct row that stands for each of these members."""
        owners = np.zeros(self.members.max() + 1, np.int64)
        owners[self.members] = np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))
        return np.asarray(owners[rows])

    def total(self, values: Array) -> Array:
        """Sum one value for each of the user's rows into one for each distinct row."""
        return np.add.reduceat(values[..., self.members], self.starts[:-1], axis=-1)

    def share(self, amounts: Array, capacities: Array) -> Array:
        """Undo `total`: fill each copy to its capacity in turn, so that few copies get anything.

        `amounts` has a row for each distinct row; the result has one for each of `members`.
        """
        if len(amounts) == len(self.members):
            return amounts
        shares = np.zeros((len(self.members), amounts.shape[1]))
        _fill_in_turn(
            amounts, capacities[self.members], self.total(capacities), self.starts, shares
        )
        return shares


def distinct_rows(
    X: Matrix | None, labels: Array, kept: Array, keys: Array | None = None
) -> Distinct:
    """Group the rows `kept` by label, and by their values if X is given. Labels count from 0.

    Without X, rows stay apart, in the order of their `keys` if those are given.
    """
    rows = None if X is None else Rows.of(X)
    if rows is not None:
        keys = row_keys(rows, kept)
    else:
        keys = np.zeros(len(kept), np.uint64) if keys is None else keys[kept]
    label_bits = max(int(labels.max()).bit_length(), 1)
    keys >>= label_bits
    keys |= labels[kept].astype(np.uint64) << np.uint64(64 - label_bits)
    if rows is None:
        return Distinct(kept[np.argsort(keys, kind="stable")], np.arange(len(kept) + 1))
    order = np.argsort(keys)
    members = kept[order]
    starts = np.empty(len(kept) + 1, np.int64)
    count = _find_runs(rows, members, keys[order], starts)
    return Distinct(members, starts[: count + 1])


def row_keys(rows: Rows, kept: Array) -> Array:
    """Return a hash of each of the rows `kept`."""
    keys = np.empty(len(kept), np.uint64)
    _hash(rows, rows.values.view(np.uint64), kept, keys)
    return keys


def scrambled(keys: Array, seed: int) -> Array:
    """Return other hashes for each seed. They stay distinct, and are even in their upper bits."""
    keys = (keys + np.uint64((seed + 1) * int(_ODD) % 2**64)) * _ODD
    return np.asarray((keys ^ keys >> _HALF) * _ODD)


@jit
def _hash(rows: Rows, bits: Array, kept: Array, keys: Array) -> None:
    """Sum over the non-zeros, so that a row hashes alike whether it is dense or sparse."""
    for position in range(len(kept)):
        start, stop = span(rows, kept[position])
        key = np.uint64(0)
        for p in range(start, stop):
            feature = np.uint64(rows.features[p]) if rows.is_sparse else p - start
            mixed = (bits[p] ^ bits[p] >> _HALF) * _ODD + feature
            mixed = (mixed ^ mixed >> _HALF) * _ODD
            mixed = (mixed ^ mixed >> _HALF) * _ODD
            key += mixed if rows.values[p] != 0 else np.uint64(0)
        keys[position] = key


@leaf
def _equal(rows: Rows, i: int, j: int) -> bool:
    first = rows.starts[i]
    second = rows.starts[j]
    length = rows.starts[i + 1] - first
    if length != rows.starts[j + 1] - second:
        return False
    for k in range(length):
        if rows.values[first + k] != rows.values[second + k]:
            return False
        if rows.is_sparse and rows.features[first + k] != rows.features[second + k]:
            return False
    return True


@jit
def _find_runs(rows: Rows, members: Array, keys: Array, starts: Array) -> int:
    count = 0
    for k in range(len(members)):
        if k == 0 or keys[k] != keys[k - 1] or not _equal(rows, members[k], members[k - 1]):
            starts[count] = k
            count += 1
    starts[count] = len(members)
    return count


@jit
def _fill_in_turn(
    amounts: Array, capacities: Array, totals: Array, starts: Array, shares: Array
) -> None:
    for g in range(len(amounts)):
        for column in range(amounts.shape[1]):
            left = abs(amounts[g, column])
            sign = 1.0 if amounts[g, column] > 0 else -1.0
            full = left >= totals[g]  # then every copy is exactly full, whatever the rounding
            for k in range(starts[g], starts[g + 1]):
                if left <= 0:
                    break
                taken = capacities[k] if full or capacities[k] < left else left
                shares[k, column] = sign * taken
                left -= 0.0 if full else taken
