"""The parts of conjugate gradients that only many rows bring out, each held to plain NumPy."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from truth import kernel_matrix

from dualfit import KernelRidge, KernelRidgeCV
from dualfit.kernels import triangle
from dualfit.kernels.features import FeatureKernel
from dualfit.kernels.functions import Kernel
from dualfit.runtime import memory
from dualfit.solvers.kernel_ridge import conjugate_gradients, plan, preconditioner, vecchia
from dualfit.solvers.kernel_ridge.operator import Operator


@pytest.fixture(autouse=True)
def _only_iterations(monkeypatch):
    monkeypatch.setattr(plan, "system_plan", lambda _: [plan.KernelConjugateGradients()])


@pytest.fixture
def products(monkeypatch):
    """List the kernel of each whole product."""
    kernels = []
    times = Operator.times
    monkeypatch.setattr(Operator, "times", lambda A, V: kernels.append(A.kernel) or times(A, V))
    return kernels


def assert_optimal(model, X, Y, weights=1.0):
    """The weighted residuals are alpha times the coefficients. With an intercept, they sum to 0."""
    a = model.dual_coef_
    K = kernel_matrix(model.kernel, X, X, model.gamma)
    residual = (weights * (Y - K @ a - model.intercept_).T).T
    assert model.certificate_.converged
    assert np.linalg.norm(residual - model.alpha * a) <= 3e-9 * np.linalg.norm(weights * Y.T)
    if model.fit_intercept:
        assert (abs(a.sum(axis=0)) <= 1e-12 * abs(a).sum(axis=0)).all()


@pytest.mark.parametrize("unit", [1.0, 1e-45, 1e45])
@pytest.mark.parametrize("targets", [1, 3])
def test_most_products_are_in_float32(rng, products, unit, targets):
    X = rng.standard_normal((2200, 6))
    Y = unit * (np.sin(X[:, :targets]) + rng.standard_normal((2200, targets)) / 10)
    weights = rng.uniform(0.2, 3, 2200) / unit
    model = KernelRidge(0.1 / unit, kernel="rbf", gamma=0.2, fit_intercept=True)
    assert_optimal(model.fit(X, Y, weights), X, Y, weights)
    in_double = sum(kernel.dtype == np.float64 for kernel in products)
    assert 1 <= in_double <= 3 < len(products) / 3


def test_drift_that_the_sample_misses_is_mended_in_float64(rng, monkeypatch):
    monkeypatch.setattr(conjugate_gradients, "MOST_DRIFT", 1e100)
    X = rng.standard_normal((2200, 6))
    y = rng.standard_normal(2200)
    assert_optimal(KernelRidge(0.1, kernel="rbf", gamma=0.2).fit(X, y), X, y)


def test_a_small_penalty_keeps_to_float64(rng, products):
    X = rng.standard_normal((2200, 2))
    y = np.sin(X[:, 0])
    assert_optimal(KernelRidge(1e-6, kernel="rbf", gamma=0.5).fit(X, y), X, y)
    assert {kernel.dtype.name for kernel in products} == {"float64"}


@pytest.mark.parametrize(
    ("kernel", "gamma", "layout", "targets"),
    [
        ("rbf", 1000, np.asarray, 1),
        ("rbf", 1000, sparse.csr_array, 3),
        ("laplacian", 3, np.asarray, 1),
    ],
)
def test_neighbours_save_most_steps(rng, monkeypatch, products, kernel, gamma, layout, targets):
    X = rng.random((4200, 2))
    Y = rng.standard_normal((4200, targets))
    weights = rng.uniform(0.2, 3, 4200)
    model = KernelRidge(0.01, kernel=kernel, gamma=gamma, fit_intercept=True)
    assert_optimal(model.fit(layout(X), Y, weights), X, Y, weights)
    assert bool(products[0].skipped) == (kernel == "rbf")
    steps = model.n_iter_
    monkeypatch.setattr(preconditioner, "NEIGHBOURS", ())
    assert model.fit(layout(X), Y, weights).n_iter_ > 2 * steps


def test_a_patch_that_cannot_be_factored_only_costs_steps(rng, monkeypatch):
    monkeypatch.setattr(vecchia, "cholesky", lambda M: (M, 1))
    X = rng.random((2200, 2))
    y = rng.standard_normal(2200)
    assert_optimal(KernelRidge(0.1, kernel="rbf", gamma=1000).fit(X, y), X, y)


@pytest.mark.parametrize("gamma", [0.1, 2])
def test_the_preconditioner_keeps_within_its_memory(rng, gamma):
    X = rng.standard_normal((6000, 8))
    model = KernelRidge(0.1, kernel="rbf", gamma=gamma, cache_size=16, n_jobs=1).fit(X, X[:, 0])
    tracemalloc.start()
    model.fit(X, X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (16 + 8) * 2**20  # the rest is copies of X, vectors, and one thread's tiles


@pytest.mark.parametrize("room", [np.inf, 15e6])
def test_costly_values_are_computed_once(rng, monkeypatch, products, room):
    monkeypatch.setattr(memory, "affordable", lambda wanted, share=0.5: min(wanted, room))
    X = rng.standard_normal((2100, 200))
    Y = np.sin(X[:, :3])
    assert_optimal(KernelRidge(0.1, kernel="rbf", gamma=0.002).fit(X, Y), X, Y)
    held = {kernel.dtype.name for kernel in products if isinstance(kernel, triangle.HeldKernel)}
    assert held == ({"float32", "float64"} if room == np.inf else {"float32"})


def test_folds_share_a_held_kernel(rng, monkeypatch):
    X = rng.standard_normal((1100, 60))
    model = KernelRidgeCV(alphas=[0.1, 1], gammas=[0.01], kernel="rbf", cv=3)
    held = model.fit(X, np.sin(X[:, 0])).best_score_
    monkeypatch.setattr(triangle, "COSTLY_WORK", np.inf)
    assert model.fit(X, np.sin(X[:, 0])).best_score_ == pytest.approx(held, rel=1e-7)


def test_the_triangle_gives_any_block_and_product(rng):
    X = rng.standard_normal((1100, 4))
    K = kernel_matrix("rbf", X, X, 0.3)
    kernel = FeatureKernel(Kernel("rbf", 0.3), X)
    held = triangle.HeldKernel.of(kernel, 2)
    rows = rng.integers(1100, size=1050)
    columns = rng.integers(1100, size=700)
    V = rng.standard_normal((1050, 3))
    assert_allclose(held.block(rows, columns), K[np.ix_(rows, columns)], atol=1e-14)
    assert_allclose(held.matmul(columns, rows, V), K[np.ix_(columns, rows)] @ V, atol=1e-12)
    product = triangle.symmetric_matmul(kernel, rows, V, 2)
    assert_allclose(product, K[np.ix_(rows, rows)] @ V, atol=1e-12)
    assert (product == triangle.symmetric_matmul(kernel, rows, V, 1)).all()


@pytest.mark.parametrize(("n", "targets"), [(256, 1), (261, 260), (520, 2)])
def test_a_small_kernel_of_many_features_is_computed_once(rng, monkeypatch, n, targets):
    X = rng.standard_normal((n, 250))
    Y = rng.standard_normal((n, targets))
    expected = np.linalg.solve(kernel_matrix("rbf", X, X, 0.004) + np.eye(n), Y)
    monkeypatch.setattr(FeatureKernel, "symmetric_matvec", None)
    monkeypatch.setattr(FeatureKernel, "block", None)
    model = KernelRidge(kernel="rbf", gamma=0.004).fit(X, Y)
    assert model.certificate_.converged
    assert_allclose(model.dual_coef_, expected, atol=1e-10)
