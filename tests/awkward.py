"""Seeded tables of the kinds that make solvers go wrong, and the forms in which users hold them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

FORMS = ("dense", "fortran", "sparse", "float32", "dask")
YEAR = 365 * 86400


class Table(NamedTuple):
    X: np.ndarray
    y: np.ndarray  # a noisy linear function of the standardised columns
    weights: np.ndarray | None
    form: str

    @property
    def row_weights(self):
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def held(self):
        """Return X in this table's form. Its values are exactly those of `X`."""
        if self.form == "dask":
            from dask import array

            return array.from_array(self.X, (len(self.X) // 3 + 1, -1))
        if self.form == "sparse":
            return sparse.csr_array(self.X)
        if self.form == "float32":
            return self.X.astype(np.float32)
        return np.asfortranarray(self.X) if self.form == "fortran" else self.X


def _plain(rng, n, k):
    return rng.standard_normal((n, k))


def _mixed_units(rng, n, k):
    return _plain(rng, n, k) * 10 ** rng.uniform(-4, 5, k)


def _offsets(rng, n, k):
    return _plain(rng, n, k) + 10 ** rng.uniform(0, 7, k)


def _heavy_tails(rng, n, k):
    return rng.standard_t(1.5, (n, k)) if rng.random() < 0.5 else np.exp(2 * _plain(rng, n, k))


def _correlated(rng, n, k):
    factors = _plain(rng, n, k // 4 + 1) @ _plain(rng, k // 4 + 1, k)
    return factors + 10 ** rng.uniform(-4, -1) * _plain(rng, n, k)


def _one_hot(rng, n, k):
    """Up to three categorical variables, whose levels may be far from equally common."""
    blocks = []
    for columns in np.array_split(np.arange(k), min(rng.integers(1, 4), k)):
        shares = 1 / np.arange(1, len(columns) + 1) ** rng.choice([0, 1])
        codes = rng.choice(len(columns), n, p=shares / shares.sum())
        blocks.append(codes[:, None] == np.arange(len(columns)))
    return np.hstack(blocks).astype(float)


def _counts(rng, n, k):
    return rng.poisson(np.minimum(2 / np.arange(1, k + 1) ** 0.8, 0.3), (n, k)).astype(float)


def _timestamps(rng, n, k):
    """In seconds, milliseconds or nanoseconds, over a day, a year or five."""
    seconds = 1.7e9 + rng.integers(rng.choice([86400, YEAR, 5 * YEAR]), size=(n, k))
    return seconds * rng.choice([1, 1e3, 1e9])


_BULK = (_plain, _mixed_units, _offsets, _heavy_tails, _correlated, _one_hot, _counts)
_SPARSE_BULK = (_one_hot, _counts)
_RAW = (_timestamps, _timestamps, _mixed_units, _offsets, _heavy_tails)


def _weights(rng, n):
    kind = rng.integers(8)
    if kind == 0:
        return 10 ** rng.uniform(-5, 5, n)
    if kind == 1:  # copies of rows, some of them none
        return np.r_[1.0, 1.0, rng.integers(0, 4, n - 2)]
    return rng.uniform(0.1, 3, n) if kind == 2 else None


def draw(rng, n, k, form=None):
    """Return a table of n rows and k columns: most of one kind, and up to three of others."""
    form = form or FORMS[rng.integers(len(FORMS))]
    kinds = _SPARSE_BULK if form == "sparse" and k > 30 else _BULK
    raw = min(rng.integers(4), k - 1)
    bulk = kinds[rng.integers(len(kinds))](rng, n, k - raw)
    X = np.hstack([bulk, *(_RAW[rng.integers(len(_RAW))](rng, n, 1) for _ in range(raw))])
    if rng.random() < 0.15 and k > 2:
        X[:, 0] = X[:, rng.integers(1, k)]
    if rng.random() < 0.15:
        X[n // 2 :] = X[rng.integers(n // 2, size=n - n // 2)]
    if form == "float32":
        X = X.astype(np.float32).astype(float)
    spread = X.std(axis=0)
    signal = (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1) @ rng.standard_normal(k)
    y = signal / np.sqrt(k) + rng.choice([0.01, 0.3, 1]) * rng.standard_normal(n)
    return Table(X, y, _weights(rng, n), form)
