import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from truth import kernel_matrix

import dualfit
from dualfit.data.duplicates import distinct_rows
from dualfit.kernels.cache import RowCache
from dualfit.kernels.expansion import Expansion
from dualfit.kernels.features import FeatureKernel
from dualfit.kernels.functions import KERNEL_NAMES, Kernel
from dualfit.runtime import memory

layouts = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])


def holey(rng, n, d):
    return rng.standard_normal((n, d)) * (rng.random((n, d)) < 0.15)


@layouts
@pytest.mark.parametrize("name", KERNEL_NAMES)
@pytest.mark.parametrize(("n", "d"), [(1, 1), (67, 3), (1100, 41)])
def test_products_and_blocks_match_the_formula(rng, layout, name, n, d):
    X, v, rows = holey(rng, n, d), rng.standard_normal(n), rng.permutation(n)
    K = kernel_matrix(name, X[rows], X[rows], 0.3, 3, 0.5)
    matrix, size = FeatureKernel(Kernel(name, 0.3, 3, 0.5), layout(X)), abs(K).max() + 1
    assert_allclose(matrix.block(rows, rows, 2), K, atol=1e-14 * size)
    assert_allclose(matrix.diagonal[rows], K.diagonal(), atol=1e-14 * size)
    assert_allclose(matrix.matvec(rows, rows, v, 2), K @ v, atol=1e-13 * size)
    assert_allclose(matrix.symmetric_matvec(rows, v, 2), K @ v, atol=1e-13 * size)
    assert_allclose(matrix.rough.matvec(rows, rows, v), K @ v, atol=1e-4 * size)


def test_the_exponential_keeps_its_relative_accuracy():
    X = np.linspace(0, 300, 5001)[:, None]
    values = FeatureKernel(Kernel("laplacian", 1.0), X).block(np.array([0]), np.arange(5001))
    assert_allclose(values[0], np.exp(-X[:, 0]), rtol=1e-13)


@layouts
def test_distant_clusters_keep_their_inner_distances(rng, layout):
    X = holey(rng, 80, 40)
    X[:40, 0] += 1e9
    every = np.arange(80)
    K = FeatureKernel(Kernel("rbf", 0.1), layout(X)).block(every, every)
    assert_allclose(K, kernel_matrix("rbf", X, X, 0.1), atol=1e-14)


@pytest.mark.parametrize("room", [0, 30, 1000])
def test_the_cache_changes_no_product_and_stays_in_its_room(rng, room):
    X, rows = rng.standard_normal((320, 120)), np.arange(320)
    K, most = kernel_matrix("rbf", X, X, 0.01), room * 320 * 8
    cache = RowCache(FeatureKernel(Kernel("rbf", 0.01), X), rows, most, 1.0)
    for step in range(12):
        columns, v = rng.choice(rows, 25, replace=False), rng.standard_normal(25)
        product = cache.matvec(columns, v, rng.random(25) < 0.7, 2)
        assert_allclose(product, K[np.ix_(rows, columns)] @ v, atol=1e-13)
        if step == 2:
            cache.fill(2)
        if step % 4 == 3:
            cache.restrict(stay := rng.random(len(rows)) < 0.7)
            rows = rows[stay]
    assert cache._memory.nbytes <= most


@layouts
def test_float32_screening_never_changes_a_side(rng, layout):
    vectors, X, beta = holey(rng, 900, 300), holey(rng, 3000, 300), rng.standard_normal((900, 1))
    exact = (kernel_matrix("rbf", X, vectors, 0.02) @ beta)[:, 0]
    expansion = Expansion(Kernel("rbf", 0.02), layout(vectors), beta)
    for threshold in (exact[0] + 1e-9, exact[0] - 1e-9, exact[1] + 1e-9, exact[1] - 1e-9):
        values = expansion(layout(X), lambda values: values[0], 2, threshold)
        assert abs(values - exact).max() > 1e-9, "the screen was not used"
        assert ((values > threshold) == (exact > threshold)).all()


@layouts
def test_equal_rows_merge_only_within_a_label(layout):
    X = np.array([[1.0, 0], [0, 1], [1, 0], [1, 0], [0, 1], [0, 0]])
    distinct = distinct_rows(layout(X), np.array([0, 0, 0, 1, 0, 1]), np.arange(6))
    groups = {
        frozenset(group.tolist()) for group in np.split(distinct.members, distinct.starts[1:-1])
    }
    assert groups == {frozenset(group) for group in ([0, 2], [1, 4], [3], [5])}


def test_the_cache_takes_no_more_than_is_affordable(rng, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**30)
    matrix = FeatureKernel(Kernel("rbf", 0.01), rng.standard_normal((12_000, 100)))
    assert 0 < RowCache(matrix, np.arange(12_000), np.inf, 1.0)._memory.nbytes <= 2**29


@pytest.mark.parametrize("width", [2**20, 2**30])
@pytest.mark.parametrize(
    "model",
    [dualfit.SVR(kernel=name, gamma=0.1, tol=1e-9) for name in ("linear", "rbf", "laplacian")]
    + [
        dualfit.KernelRidge(kernel=name, gamma=0.1, degree=2)
        for name in ("linear", "rbf", "poly", "laplacian", "cosine")
    ]
    + [dualfit.KernelRidge(1e-9, kernel="poly", gamma=0.1, degree=1)],
    ids=repr,
)
def test_empty_columns_cost_nothing(rng, width, model):
    X, y = sparse.csr_array(holey(rng, 120, 40)), rng.standard_normal(80)
    X.data[: X.indptr[80]] *= X.indices[: X.indptr[80]] % 4 > 0  # only new rows use these
    X.eliminate_zeros()
    wide = sparse.csr_array((X.data, X.indices * (width // 40), X.indptr), (120, width))
    right = model.fit(X[:80].toarray(), y).predict(X.toarray())
    model.fit(wide[:80], y).predict(wide)  # compiles
    tracemalloc.start()
    predicted = model.fit(wide[:80], y).predict(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(predicted, right, atol=1e-6)
    assert peak < 2**21
