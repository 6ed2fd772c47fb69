"""Every method, forced by name, meets the same certificate, and the plan picks as it says."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning
from truth import elastic_net_violation, planted_lasso, rational

from dualfit import ElasticNet, Lasso, LinearRegression, LinearSVC, Ridge, solve_lasso
from dualfit.solvers.lasso import l1_svm, l1_svm_working_set, plan
from dualfit.solvers.lasso.batched_active_set import BatchedActiveSet
from dualfit.solvers.lasso.gram_path import GramPath
from dualfit.solvers.lasso.l1_svm_working_set import WorkingSetNewton
from dualfit.solvers.lasso.qr_active_set import QrActiveSet
from dualfit.solvers.lasso.working_set import WorkingSetPath


def never(*_sizes):
    return 0.0


def always(*_sizes):
    return math.inf


METHODS = {
    "active_set": GramPath(never),
    "gram_descent": GramPath(always),
    "batched_active_set": BatchedActiveSet(),
    "working_set_active_set": WorkingSetPath(never, never),
    "working_set_gram_descent": WorkingSetPath(always, never),
    "working_set_coordinate_descent": WorkingSetPath(never, always),
    "qr_active_set": QrActiveSet(),
}


@pytest.fixture(params=METHODS)
def method(request, monkeypatch):
    """Leave one method in the plan, with nothing to fall back on, and return its name."""
    monkeypatch.setattr(plan, "plan", lambda _problem: [METHODS[request.param]])
    return request.param


def noisy(rng, n, k, true=5):
    X = rng.standard_normal((n, k))
    return X, X[:, :true] @ rng.uniform(-3, 3, true) + rng.standard_normal(n)


def test_a_planted_solution_is_recovered(method, stored):
    X = np.random.RandomState(0).randn(40, 100)
    X -= X.mean(axis=0)
    coef = np.zeros(100)
    coef[[10, 50, 90]] = 3, -2, 1
    model = Lasso(0.1, tol=1e-12).fit(stored(X), planted_lasso(X, coef, 0.1))
    assert model.certificate_.method == method
    assert model.certificate_.relative_gap <= 1e-11
    assert_allclose(model.coef_, coef, rtol=1e-10, atol=0)


@pytest.mark.parametrize("shape", [(200, 12), (60, 90), (600, 150)])
@pytest.mark.parametrize("ratio", [1, 0.5])
@pytest.mark.parametrize("positive", [False, True])
def test_kkt_conditions_hold(method, stored, rng, shape, ratio, positive):
    n, k = shape
    X, y = noisy(rng, n, k, true=k if n > k else 5)
    X[:, 3] = 7.0
    X[:, 4] += 100
    weights = rng.uniform(0.5, 2, n)
    factors = np.append(0, rng.uniform(0.5, 2, k - 1))
    model = ElasticNet(0.15, l1_ratio=ratio, positive=positive, penalty_factor=factors)
    proof = model.fit(stored(X), y, weights).certificate_
    assert proof.method == method
    assert proof.converged
    assert proof.relative_gap <= 1e-8

    coef = model.coef_
    l1 = 0.15 * weights.sum() * factors * ratio
    l2 = 0.15 * weights.sum() * factors * (1 - ratio)
    varying = np.arange(k) != 3
    conditions = (l1[varying], l2[varying], weights, positive)
    assert coef[3] == 0
    assert coef.min() >= 0 or not positive
    assert (
        elastic_net_violation(X[:, varying], y, coef[varying], model.intercept_, *conditions) < 1e-8
    )
    objective = weights @ (y - model.predict(X)) ** 2 / 2 + l1 @ abs(coef) + l2 @ coef**2 / 2
    assert proof.primal == pytest.approx(objective / weights.sum(), rel=1e-10)


def test_a_path_of_several_targets(method, rng):
    D = rng.standard_normal((80, 20))
    x = rng.standard_normal((80, 3))
    path = np.geomspace(40, 0.5, 11)
    solution = solve_lasso(D, x, path)
    assert solution.certificate.method == method
    for lam, H in zip(path, solution.coef, strict=True):
        correlations = D.T @ (x - D @ H)
        assert abs(correlations).max() <= lam + 1e-6
        assert_allclose(correlations[H != 0], lam * np.sign(H[H != 0]), atol=1e-6)


def test_a_bad_start_does_no_harm(method, rng):
    X, y = noisy(rng, 50, 8)
    model = Lasso(0.1, warm_start=True)
    for start in (10 * rng.standard_normal(8), -np.eye(8)[7]):
        model.coef_ = start
        assert model.fit(X, y).certificate_.method == method
        assert elastic_net_violation(X, y, model.coef_, model.intercept_, 0.1 * len(y), 0) < 1e-8


def test_with_no_time_the_bound_is_still_true(method, rng):
    X, y = noisy(rng, 50, 8)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        early = Lasso(0.1, time_limit=1e-9).fit(X, y).certificate_
    assert early.status == "time_limit"
    assert early.primal == pytest.approx(y.var() / 2)
    assert early.dual <= Lasso(0.1).fit(X, y).certificate_.primal


@pytest.mark.parametrize("shape", [(60, 30), (60, 300)])
def test_max_iter_bounds_the_steps_of_all_the_methods(rng, shape):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = Lasso(1e-3, max_iter=2).fit(*noisy(rng, *shape))
    assert model.certificate_.status == "step_limit"
    assert model.n_iter_ == 2


@pytest.mark.parametrize(
    ("shape", "targets", "expected"),
    [
        ((200, 10), 1, "active_set"),
        ((1000, 500), 1, "working_set_active_set"),
        ((1000, 500), 2, "active_set"),
        ((50, 400), 1, "working_set_active_set"),
        ((50, 400), 20, "batched_active_set"),
    ],
)
def test_the_plan_follows_the_shape(rng, shape, targets, expected):
    X, y = noisy(rng, *shape)
    assert Lasso(0.1).fit(X, np.tile(y, (targets, 1)).T).certificate_.method == expected


def test_a_large_support_of_sparse_columns_gets_descent(rng):
    X = sparse.random_array((1200, 3000), density=0.01, random_state=rng, format="csc")
    model = Lasso(5e-4).fit(X, rng.standard_normal(1200))
    assert model.certificate_.method == "working_set_coordinate_descent"


def test_only_a_path_that_changes_l2_gets_descent_on_the_gram_matrix(rng, monkeypatch):
    X, y = noisy(rng, 1000, 200, true=200)
    found = []
    solve = ElasticNet._solve

    def recording(*arguments):
        fit = solve(*arguments)
        found.append(fit.method)
        return fit

    monkeypatch.setattr(ElasticNet, "_solve", recording)
    ElasticNet.path(X, y, alphas=20)
    Lasso.path(X, y, alphas=20)
    assert found == ["active_set+gram_descent", "active_set"]


def test_a_nearly_perfect_fit_is_measured_on_the_rows(rng):
    X = rng.standard_normal((50, 8))
    y = X @ np.arange(8.0)
    model = Lasso(1e-10).fit(X, y)
    assert model.certificate_.method == "working_set_active_set"
    assert model.certificate_.primal == pytest.approx(1e-10 * 28, rel=1e-6)


def test_columns_that_the_gram_matrix_has_lost_go_to_qr(rng):
    X, y = noisy(rng, 60, 6)
    X[0] = 1e9
    assert Lasso(0.05, fit_intercept=False).fit(X, y).certificate_.method == "qr_active_set"


def test_the_objective_is_exact_where_the_residual_cancels(rng):
    X, y = noisy(rng, 60, 12)
    X += 10 ** rng.uniform(9, 10, 12)
    model = Lasso(1e-3, fit_intercept=False).fit(X, y)
    residual = rational(y) - rational(X) @ rational(model.coef_)
    objective = float(residual @ residual) / (2 * len(y)) + 1e-3 * abs(model.coef_).sum()
    assert model.certificate_.method == "qr_active_set"
    assert model.certificate_.primal == pytest.approx(objective, rel=1e-12)


def test_the_other_problems_name_their_methods(rng):
    X, y = noisy(rng, 50, 8)
    ridge_method = Ridge().fit(X, y).certificate_.method
    assert ElasticNet(l1_ratio=0).fit(X, y).certificate_.method == ridge_method
    assert LinearSVC(penalty="l1").fit(X, y > 0).certificate_.method == "working_set_newton"


def assert_machine_is_optimal(model, X, labels, weights):
    signs = np.where(labels, 1.0, -1.0)
    beta = 2 * model.C * weights * signs * np.maximum(1 - signs * model.decision_function(X), 0)
    correlations = X.T @ beta
    w = model.coef_[0]
    assert abs(correlations).max() <= 1 + 1e-6
    assert_allclose(correlations[w != 0], np.sign(w[w != 0]), atol=1e-6)
    assert abs(beta.sum()) < 1e-6 or not model.fit_intercept


@pytest.mark.parametrize("newton", [WorkingSetNewton(), l1_svm.ProximalNewton()])
@pytest.mark.parametrize("shape", [(200, 10), (150, 300)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_each_method_of_the_l1_svm(newton, monkeypatch, stored, rng, shape, has_bias):
    monkeypatch.setattr(l1_svm, "plan", lambda: [newton])
    X, y = noisy(rng, *shape)
    X *= rng.random(shape) < 0.2
    X[:, 5] = X[:, 0]
    X[:, 6] += 30
    X[:, 7] = 2
    weights = rng.integers(0, 3, len(y))
    model = LinearSVC(penalty="l1", fit_intercept=has_bias, tol=1e-8)
    model.fit(stored(X), y > 1, weights)
    assert model.certificate_.method == newton.name
    assert_machine_is_optimal(model, X, y > 1, weights)


def test_an_l1_svm_of_many_columns_outgrows_the_working_set(rng, monkeypatch):
    monkeypatch.setattr(l1_svm_working_set, "MOST_COLUMNS", 40)
    X, y = noisy(rng, 200, 100)
    model = LinearSVC(penalty="l1", tol=1e-8).fit(X, y > 0)
    assert model.certificate_.method == "proximal_newton"
    assert_machine_is_optimal(model, X, y > 0, 1)


@pytest.mark.parametrize("layout", [np.asfortranarray, np.float32, lambda X: X[:, ::-1]])
def test_targets_that_share_their_passes_get_their_own_solutions(rng, layout):
    X = layout(rng.standard_normal((131, 1500)) + 1e3 * (np.arange(1500) % 2))
    Y = (X - X.mean(axis=0))[:, :40] @ rng.standard_normal((40, 11)) * np.geomspace(0.01, 1, 11)
    weights = rng.uniform(0.5, 2, 131)
    model = Lasso(0.1).fit(X, Y, weights)
    assert model.certificate_.method == "working_set_active_set"
    for y, coef, intercept in zip(Y.T, model.coef_, model.intercept_, strict=True):
        conditions = (0.1 * weights.sum(), 0, weights)
        assert elastic_net_violation(X.astype(float), y, coef, intercept, *conditions) < 1e-8


def test_non_negative_least_squares(method, rng):
    X, y = noisy(rng, 50, 8)
    model = LinearRegression(fit_intercept=False, positive=True).fit(X, y)
    assert method in model.certificate_.method.split("+")
    assert_allclose(model.coef_, optimize.nnls(X, y)[0], rtol=1e-10, atol=0)
