"""One fitted linear machine."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.certificate import Certificate


class Multipliers(NamedTuple):
    """The β that are not zero, for the user's rows."""

    support: Array  # those rows, in order
    beta: Array

    @classmethod
    def of(cls, rows: Array, beta: Array) -> "Multipliers":
        """Take a β for each of some ascending `rows`."""
        places = np.flatnonzero(beta != 0)
        return cls(rows[places], beta[places])

    def of_rows(self, n_rows: int) -> Array:
        """Return a multiplier for each row."""
        every = np.zeros(n_rows)
        every[self.support] = self.beta
        return every


def stacked(machines: Sequence[Multipliers]) -> tuple[Array, Matrix]:
    """Return the rows that support any machine, and a table of each machine's β for those."""
    if len(machines) == 1:
        return machines[0].support, machines[0].beta[None]
    rows, beta = map(np.concatenate, zip(*machines, strict=True))
    is_support = np.bincount(rows) > 0
    places = (is_support.cumsum() - 1)[rows]
    starts = np.cumsum([0, *(len(machine.beta) for machine in machines)])
    support = np.flatnonzero(is_support)
    return support, sparse.csr_array((beta, places, starts), (len(machines), len(support)))


def separated(support: Array, table: Matrix) -> list[Multipliers]:
    """Undo `stacked`."""
    table = sparse.csr_array(table)
    return [
        Multipliers(support[table.indices[start:stop]], table.data[start:stop])
        for start, stop in itertools.pairwise(table.indptr)
    ]


class Hyperplane(NamedTuple):
    w: Array
    intercept: float
    multipliers: Multipliers | None  # unless the rows are on other machines
    certificate: Certificate

    @classmethod
    def about(
        cls,
        origin: Array,
        w: Array,
        bias: Array,
        multipliers: Multipliers | None,
        certificate: Certificate,
    ) -> "Hyperplane":
        """Take a plane that was fitted to the rows less their `origin`."""
        return cls(w, float(bias.sum() - origin @ w), multipliers, certificate)
