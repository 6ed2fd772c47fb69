"""Every form of the data matrix gives the products of the array that it stands for."""

from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from dualfit import Ridge
from dualfit.data.columns import ColumnMatrix
from dualfit.data.dense import DenseMatrix
from dualfit.data.examples import examples_of
from dualfit.data.moments import Mean, Moments, pooled
from dualfit.data.sharded_regression import ShardedRegression
from dualfit.data.shards import Chunk
from dualfit.data.sparse import SparseMatrix
from dualfit.estimators import lazy

N = 60


def shards_of(X, weights):
    return lazy.shards(Ridge(), da.from_array(X, ((25, 1, 34), -1)), np.arange(N * 1.0), weights)


def by_column(whole):
    columns = ColumnMatrix(whole)
    columns.add(np.arange(2))
    columns.add(np.arange(2, whole.n_columns))
    return columns


FORMS = {
    "dense": lambda X, w, centred: DenseMatrix(X, w, centred, 1),
    "sparse": lambda X, w, centred: SparseMatrix(sparse.csr_array(X), w, centred, 1),
    "dense columns": lambda *given: by_column(FORMS["dense"](*given)),
    "sparse columns": lambda *given: by_column(FORMS["sparse"](*given)),
    "sharded": lambda X, w, centred: ShardedRegression(shards_of(X, w), centred, None).design,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_products(rng, form, centred, is_weighted):
    X = rng.random((N, 5)) * (rng.random((N, 5)) < 0.5)
    X[:, 1] += 100
    weights = rng.uniform(0.5, 2, N) if is_weighted else np.ones(N)
    A = np.sqrt(weights)[:, None] * (X - np.average(X, 0, weights) if centred else X)
    matrix = FORMS[form](X, weights if is_weighted else None, centred)
    assert_allclose(matrix.squared_norms, (A**2).sum(axis=0))
    assert (matrix.costs.round_trip > 0) == (form == "sharded")
    for rows in (None, np.array([59, 3, 3, 40, 7])):
        part = A if rows is None else A[rows]
        for shape in [(), (2,)]:
            H = rng.standard_normal((5, *shape))
            R = rng.standard_normal((len(part), *shape))
            assert_allclose(matrix.matmul(H, rows), part @ H, atol=1e-10)
            assert_allclose(matrix.rmatmul(R, rows), part.T @ R, atol=1e-10)
        slopes = rng.random(len(part))
        assert_allclose(matrix.gram(rows), part.T @ part, atol=1e-9)
        assert_allclose(matrix.gram(rows, slopes), part.T @ (slopes[:, None] * part), atol=1e-9)
    (product,) = matrix.normal_times([np.arange(5.0)], 1)
    assert_allclose(product, A.T @ A @ np.arange(5), atol=1e-9)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_blocks_keep_their_states_between_passes(rng, is_sharded):
    X = rng.standard_normal((N, 3))
    rows = shards_of(X, None) if is_sharded else Chunk(X, np.arange(N * 1.0))
    examples = examples_of(rows, False, 1)
    state = examples.states(lambda y, _: SimpleNamespace(residual=y))

    def step(block, own):
        own.residual = own.residual - block.matmul(np.ones(3))
        return (block.rmatmul(own.residual),)

    examples.matrix.reduce(step, state)
    state.update(lambda own: setattr(own, "residual", 2 * own.residual))
    expected = 2 * np.arange(N) - 3 * X.sum(axis=1)
    assert_allclose(examples.matrix.reduce(step, state)[0], X.T @ expected)
    assert_allclose(state.total(lambda own: (own.residual.sum(),)), [expected.sum()])


def test_merged_moments_lose_no_digits_to_an_offset(rng):
    deviations = np.round(rng.standard_normal((N, 3)) * [1, 1e3, 0] * 64) / 64
    values = deviations + 1e12
    weights = rng.uniform(0.5, 2, N)
    parts = [Moments.of(values[i], weights[i]) for i in np.split(np.arange(N), [1, 20])]
    mean = np.average(deviations, 0, weights)
    squares = weights @ (deviations - mean) ** 2
    assert_allclose((parts[0] + parts[1] + parts[2]).squares, squares, rtol=1e-13)
    found, between = pooled([part.weight for part in parts], [part.mean for part in parts])
    assert_allclose(Mean(np.full(3, 1e12), np.zeros(3)).to(found), mean, rtol=1e-12)
    assert_allclose(sum(part.squares for part in parts) + (between**2).sum(axis=0), squares)
