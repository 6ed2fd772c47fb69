"""Products and predictions that skip far cells, against kernel matrices in plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from truth import islands, kernel_matrix

from dualfit.data.rows import Rows
from dualfit.kernels import cells, expansion, locality
from dualfit.kernels.expansion import Expansion
from dualfit.kernels.features import FeatureKernel, LocalKernel
from dualfit.kernels.functions import Kernel
from dualfit.kernels.locality import ALIKE, FAR, Layout, negligible

KERNELS = [Kernel("rbf", 25.0), Kernel("laplacian", 22.0)]


@pytest.fixture(autouse=True, scope="module")
def _small_cells():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(locality, "FEWEST_ROWS", 256)
        patch.setattr(cells, "CELL_ROWS", 24)
        yield


def true_values(kernel, A, B):
    return kernel_matrix(kernel.name, A, B, kernel.gamma, 3, 0.0)


@given(st.integers(0, 10**6), st.sampled_from(KERNELS), st.sampled_from([np.float32, np.float64]))
def test_only_negligible_values_lie_between_far_cells(seed, kernel, dtype):
    rng = np.random.default_rng(seed)
    X = islands(300, seed) * rng.choice([0.3, 1, 3]) + rng.choice([0, 1e6])
    Z = np.vstack([X[:99], X[:50] + rng.standard_normal(X[:50].shape)])
    own = Layout.of(X)
    other = Layout.of(Z, like=own)
    relations = other.relations(own, kernel.difference_form(), dtype)
    relations = relations[np.ix_(other.cells.of_row, own.cells.of_row)]
    assert (true_values(kernel, Z, X)[relations == FAR] <= negligible(dtype)).all()
    rows, columns = np.nonzero(relations == ALIKE)
    constant = own.features[own.n_varying :]
    assert_array_equal(Z[rows][:, constant], X[columns][:, constant])


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_products_skip_most_values_and_lose_nothing(rng, kernel, layout):
    X = islands(1500)
    K = true_values(kernel, X, X)
    matrix = FeatureKernel(kernel, layout(X)).localised
    assert isinstance(matrix, LocalKernel)
    assert matrix.rough.dtype == np.float32
    assert matrix._layout.n_varying == 3
    assert matrix._layout.mean_work(matrix._relations) < 0.3 * matrix.entry_work
    rows, columns = rng.integers(1500, size=700), rng.permutation(1500)[:1100]
    v = rng.standard_normal(1100)
    for form, atol in (matrix, 1e-13), (matrix.rough, 1e-4):
        assert_allclose(form.matvec(rows, columns, v, 2), K[np.ix_(rows, columns)] @ v, atol=atol)
        expected = K[np.ix_(columns, columns)] @ v
        assert_allclose(form.symmetric_matvec(columns, v, 2), expected, atol=atol)
        for chosen in rows, rows[form.order(rows)]:
            assert_allclose(form.block(columns, chosen), K[np.ix_(columns, chosen)], atol=atol)
    assert_array_equal(matrix.matvec(rows, columns[:0], v[:0]), 0)


def test_a_wide_kernel_is_left_as_it_is(rng):
    for gamma, d in (0.1, 3), (2.0, 12):  # in the second, values are small but boxes overlap
        matrix = FeatureKernel(Kernel("rbf", gamma), rng.standard_normal((1000, d)))
        assert matrix.localised is matrix


def test_sparse_rows_are_not_made_dense_to_skip_cheap_values(rng):
    X = np.zeros((1500, 250))
    X[np.arange(1500), rng.integers(6, size=1500)] = 10
    X[np.arange(1500), rng.integers(6, 250, size=1500)] = 0.1
    assert np.mean(true_values(KERNELS[0], X, X) == 0) > 0.8
    matrix = FeatureKernel(KERNELS[0], sparse.csr_array(X), np.float64)
    assert matrix.localised is matrix


def test_equal_rows_and_outliers_make_no_more_than_the_most_cells(rng, monkeypatch):
    monkeypatch.setattr(cells, "MOST_CELLS", 16)
    X = np.vstack([np.zeros((500, 2)), rng.standard_cauchy((500, 2)) ** 5])
    found = cells.Cells.of(Rows.of(X))
    assert len(found.low) <= 16
    assert (found.low[found.of_row] <= X).all()
    assert (found.high[found.of_row] >= X).all()


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("outputs", [1, 3])
def test_predictions(rng, monkeypatch, kernel, layout, outputs):
    monkeypatch.setattr(expansion, "WORTH_CELLS", 0)
    vectors = islands(600)
    X = islands(1200, seed=1)
    X[:100] += 0.1 * rng.standard_normal(
        X[:100].shape
    )  # off the islands, where nothing is constant
    coefficients = rng.standard_normal((600, outputs))
    function = Expansion(kernel, layout(vectors), coefficients)
    values = function(layout(X), np.transpose, 2)
    assert function._local is not None
    assert_allclose(values, true_values(kernel, X, vectors) @ coefficients, atol=1e-13)


@pytest.mark.parametrize("form", ["dense", "sparse", "cells"])
def test_neighbours_are_the_nearest_that_are_left(rng, form):
    X = islands(900)
    matrix = FeatureKernel(KERNELS[0], sparse.csr_array(X) if form == "sparse" else X)
    matrix = matrix.localised if form == "cells" else matrix
    rows = rng.permutation(900)[:700]
    rows = rows[matrix.order(rows)]
    neighbours, left = matrix.neighbours(rows), np.arange(700)
    for _ in range(5):
        centre = rng.choice(left)
        distances = ((X[rows[left]] - X[rows[centre]]) ** 2).sum(axis=1)
        found = neighbours.take(centre, 10)
        assert_array_equal(found, np.sort(left[np.argsort(distances)[:10]]))
        left = np.setdiff1d(left, found)
