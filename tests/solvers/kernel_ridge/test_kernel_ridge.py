import numpy as np
import pytest
from dask import array as da
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import kernel_ridge
from sklearn.exceptions import ConvergenceWarning
from truth import kernel_matrix

from dualfit import KernelRidge, Ridge
from dualfit.estimators import kernel_ridge as single
from dualfit.runtime import memory
from dualfit.runtime.budget import Budget
from dualfit.solvers.kernel_ridge.operator import Operator


def wavy(rng, n, d=3, targets=()):
    X = rng.standard_normal((n, d))
    return X, np.sin(X @ rng.standard_normal((d, *targets))) + 5 + 0.1 * rng.standard_normal(
        (n, *targets)
    )


def bordered(K, y, alpha, weights, intercept):
    """(a, b) from the optimality conditions, written as one linear system."""
    n, border = len(y), np.full((len(y), 1), float(intercept))
    M = np.block([[K + np.diag(alpha / weights), border], [border.T, 1.0 - intercept]])
    solution = np.linalg.solve(M, np.append(y, 0))
    return solution[:n], solution[n]


@pytest.mark.parametrize(
    "kernel", ["linear", "rbf", "poly", "laplacian", "sigmoid", "cosine", "chi2", np.dot]
)
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
def test_results_follow_scikit_learn(rng, kernel, targets):
    (X, y), weights = wavy(rng, 50, 3, targets), rng.choice([0, 1, 2.5], 50)
    X = abs(X)
    options = {"kernel": kernel, "gamma": 0.3, "alpha": [1.5, 2, 3] if targets == (3,) else 2}
    ours = KernelRidge(**options).fit(X, y, weights)
    theirs = kernel_ridge.KernelRidge(**options).fit(X, y, weights)
    assert ours.predict(X).shape == y.shape
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-9)
    assert np.isnan(ours.certificate_.gap) == (kernel == "sigmoid")


@pytest.mark.parametrize("iterative", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("kernel", "targets"), [("rbf", 1), ("laplacian", 4), ("poly", 2), ("precomputed", 1)]
)
def test_both_solvers_are_exact(rng, monkeypatch, iterative, intercept, kernel, targets):
    monkeypatch.setattr(memory, "fits", lambda _: not iterative)
    (X, Y), weights = wavy(rng, 700, 3, (targets,)), rng.uniform(0.2, 3, 700)
    K = kernel_matrix(kernel.replace("precomputed", "rbf"), X, X, 1 / 3, 3, 1)
    given = K if kernel == "precomputed" else X
    model = KernelRidge(0.05, kernel=kernel, fit_intercept=intercept).fit(given, Y, weights)
    assert (model.n_iter_ > 1) == iterative or kernel in ("poly", "precomputed")
    objective = 0
    for y, predicted in zip(Y.T, model.predict(given).T, strict=True):
        a, b = bordered(K, y, 0.05, weights, intercept)
        assert_allclose(predicted, K @ a + b, atol=1e-7)
        objective += (weights @ (y - K @ a - b) ** 2 + 0.05 * a @ K @ a) / 2
    assert model.certificate_.primal == pytest.approx(objective, rel=1e-8)


def test_an_early_stop_leaves_a_true_bound(rng, monkeypatch):
    X, y = wavy(rng, 700, 6)
    best = KernelRidge(0.01, kernel="rbf").fit(X, y).certificate_.primal
    monkeypatch.setattr(memory, "fits", lambda _: False)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        early = KernelRidge(0.01, kernel="rbf", max_iter=1, cache_size=3).fit(X, y).certificate_
    assert early.dual <= best < early.primal < y @ y / 2


def test_a_constant_target_is_predicted_everywhere():
    model = KernelRidge(kernel="rbf", fit_intercept=True).fit(
        np.arange(10.0)[:, None], np.full(10, 1000.0)
    )
    assert_allclose(model.predict([[4.5], [30.0]]), 1000, rtol=1e-15)


def test_no_penalty_interpolates_and_averages_repeats():
    X, y = np.array([[0.0], [1], [2], [2]]), np.array([1.0, 5, 2, 4])
    with pytest.warns(ConvergenceWarning, match="raise alpha"):
        assert_allclose(KernelRidge(0, kernel="rbf").fit(X, y).predict(X), [1, 5, 3, 3])
    assert_allclose(KernelRidge(0, kernel="rbf").fit(X[:3], y[:3]).predict(X[:3]), y[:3])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian"])
def test_large_offsets(rng, layout, kernel):
    X, y = wavy(rng, 60)
    X = np.round(64 * X) / 64
    near = (Ridge() if kernel == "linear" else KernelRidge(kernel=kernel, fit_intercept=True)).fit(
        X, y
    )
    far = KernelRidge(kernel=kernel, fit_intercept=True).fit(layout(X + 1e9), y)
    assert_allclose(
        far.predict(layout(X + 1e9)), near.predict(X), atol=1e-6 if kernel == "linear" else 1e-11
    )


@pytest.mark.parametrize("options", [{"kernel": "chi2"}, {"kernel": "poly", "degree": 2.5}])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_gamma_by_name_for_the_kernels_of_scikit_learn(rng, options):
    X, y = rng.random((20, 3)), rng.random(20)
    named, given = (KernelRidge(gamma=g, **options).fit(X, y) for g in ("scale", 1 / 3 / X.var()))
    assert_allclose(named.predict(X), given.predict(X))


def own_objective(model, X, y, alpha):
    residual, values = y - model.predict(X), model.predict(X) - model.intercept_
    return (residual @ residual + alpha * model.dual_coef_ @ values) / 2


@pytest.mark.parametrize("alpha", [0, 1e-14, 1e-6])
def test_an_exact_fit_has_a_small_relative_gap(rng, alpha):
    X, y = wavy(rng, 30, 6)
    for model, target in [
        (KernelRidge(alpha, kernel="rbf"), y),
        (KernelRidge(alpha), X[:, 0] / 3),
        (KernelRidge(alpha, kernel="poly", degree=2, fit_intercept=True), X[:, 0] * X[:, 1]),
    ]:
        proof = model.fit(X, target).certificate_
        assert proof.converged
        assert proof.relative_gap < 1e-6
        assert_allclose(model.predict(X), target, atol=1e-4)


def test_rounding_does_not_pass_for_convergence(rng):
    X, y = wavy(rng, 200, 1)
    with pytest.warns(ConvergenceWarning, match="precision"):
        proof = KernelRidge(1e-13, kernel="rbf").fit(X, y).certificate_
    assert proof.relative_gap > 1e-6


def test_repeated_rows_need_no_large_coefficients(rng):
    X, y = np.arange(8.0).repeat(25)[:, None], rng.standard_normal(200)
    model = KernelRidge(1e-13, kernel="rbf").fit(X, y)
    means = y.reshape(8, 25).mean(axis=1).repeat(25)
    assert_allclose(model.predict(X), means, atol=1e-11)
    assert model.certificate_.primal == pytest.approx(((y - means) ** 2).sum() / 2, rel=1e-10)
    assert_allclose(model.dual_coef_, (y - means) / 1e-13, rtol=1e-8)


@pytest.mark.parametrize("order", "CF")
def test_the_certificate_is_of_the_predictions_from_a_float32_kernel(rng, order):
    X, y = wavy(rng, 300)
    K = kernel_matrix("rbf", X, X, 0.3) * (1 + 3e-8 * rng.standard_normal((300, 300)))
    K = np.asarray(K, np.float32, order)
    model = KernelRidge(1e-3, kernel="precomputed", fit_intercept=True).fit(K, y)
    assert model.certificate_.primal == pytest.approx(own_objective(model, K, y, 1e-3), rel=1e-10)


def test_a_negative_constant_is_convex_only_with_an_intercept(rng):
    X, y = wavy(rng, 40)
    model = KernelRidge(kernel="poly", degree=1, coef0=-5)
    assert np.isnan(model.fit(X, y).certificate_.gap)
    assert model.set_params(fit_intercept=True).fit(X, y).certificate_.gap < 1e-9


class Hurried(Budget):
    """It has time for short steps only, and never expires."""

    def expired(self, reserve=0.0):
        return reserve > 1e6

    def affords(self, work):
        return work < 1e6


@pytest.mark.parametrize("options", [{"alpha": 0}, {"kernel": "sigmoid"}])
def test_a_factor_that_cannot_end_in_time_is_not_started(rng, monkeypatch, options):
    X, y = wavy(rng, 300)
    monkeypatch.setattr(single, "Budget", Hurried)
    monkeypatch.setattr(Operator, "kernel_block", None)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = KernelRidge(**{"kernel": "rbf"} | options, fit_intercept=True).fit(X, y)
    assert_allclose(model.predict(X), y.mean())
    assert model.certificate_.primal == pytest.approx(300 * y.var() / 2)


def test_iterations_stand_in_for_a_factor_that_cannot_end_in_time(rng, monkeypatch):
    X, y = wavy(rng, 300)
    right = KernelRidge(kernel="rbf").fit(X, y).predict(X)
    monkeypatch.setattr(single, "Budget", Hurried)
    monkeypatch.setattr(Operator, "kernel_block", None)
    assert_allclose(KernelRidge(kernel="rbf").fit(X, y).predict(X), right, atol=1e-6)


def test_a_linear_kernel_has_dual_coefficients_on_dask(rng):
    X, y = wavy(rng, 50_000)
    model = KernelRidge(2.0).fit(da.from_array(X, 20_000), da.from_array(y, 20_000))
    assert_allclose(model.dual_coef_, (y - model.predict(X)) / 2, atol=1e-10)


def test_the_coefficients_of_copies_add_up_to_the_function_beside_a_huge_kernel():
    X = np.array([[287.3235, 7e-5], [285.3721, 1e-4]])[[0, 1, 0, 1, 1]]
    y = [-2.653, 0.596, 0.889, 0.967, 0.913]
    weights = [0.42, 2e-5, 0.049, 22152.76, 176.62]
    model = KernelRidge(61.5, kernel="poly").fit(X, y, weights)
    K = (X.astype(np.longdouble) @ X.T / 2 + 1) ** 3
    assert_allclose((K @ model.dual_coef_).astype(float), model.predict(X), atol=0.02)
