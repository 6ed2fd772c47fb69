import warnings
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from peer_version import SKLEARN
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from truth import elastic_net_violation, planted_lasso

from dualfit import ElasticNet, ElasticNetCV, Lasso, LassoCV, LinearRegression, Ridge, solve_lasso
from dualfit.linear_model import enet_path, lasso_path

pytestmark = pytest.mark.filterwarnings("ignore:The chosen alpha")


def few_true(rng, n, k, correlation=0.0):
    X = rng.standard_normal((n, k)) + correlation * rng.standard_normal((n, 1))
    return X, X[:, :5] @ [3, -2, 1, 1, -1] + rng.standard_normal(n)


@pytest.mark.parametrize("alpha", [1e-8, 1e-5, 0.1])
def test_a_planted_wide_solution_is_recovered(stored, alpha):
    X, coef = np.random.RandomState(0).randn(40, 100), np.zeros(100)
    X, coef[[10, 50, 90]] = X - X.mean(0), (3, -2, 1)
    found = Lasso(alpha).fit(stored(X), planted_lasso(X, coef, alpha)).coef_
    assert_allclose(found, coef, rtol=1e-10, atol=0)


def test_a_planted_solution_on_nearly_equal_columns(rng, stored):
    X = rng.standard_normal((50, 1)) + 0.01 * rng.standard_normal((50, 2))
    X -= X.mean(0)
    y = planted_lasso(X, np.array([1.0, 2]), 0.01)
    assert_allclose(Lasso(0.01).fit(stored(X), y).coef_, [1, 2], rtol=1e-10)


@given(
    st.integers(0, 10**6),
    st.sampled_from([(3, 8), (8, 3), (25, 12), (12, 40), (30, 160)]),
    st.sampled_from([1e-6, 1e-2, 0.3]),
    st.sampled_from([1, 1, 0.5]),
    st.sets(
        st.sampled_from(["units", "offsets", "repeats", "weights", "factors", "positive", "flags"])
    ),
)
def test_kkt_conditions_hold(stored, seed, shape, alpha, ratio, twists):
    rng, (n, k) = np.random.default_rng(seed), shape
    X, y = rng.standard_normal(shape), rng.standard_normal(n)
    X = (X > 0) * 1.0 if "flags" in twists else X
    X = X + 1e4 * rng.integers(0, 2, k) if "offsets" in twists else X
    X = X * 10.0 ** rng.integers(-8, 10, k) if "units" in twists else X
    X[:, -1] = X[:, 0] if "repeats" in twists else X[:, -1]
    weights = rng.uniform(0.1, 3, n) if "weights" in twists else np.ones(n)
    factors = np.append(0, rng.uniform(0.1, 3, k - 1)) if "factors" in twists else np.ones(k)
    model = ElasticNet(alpha, l1_ratio=ratio, penalty_factor=factors, positive="positive" in twists)
    with warnings.catch_warnings():
        if "units" in twists and n < k:  # a perfect fit: the gap may be all rounding
            warnings.filterwarnings("ignore", ".*precision of float64")
        model.fit(stored(X), y, weights)
    lam, coef = alpha * weights.sum() * factors, model.coef_
    conditions = (lam * ratio, lam * (1 - ratio), weights, model.positive)
    assert elastic_net_violation(X, y, coef, model.intercept_, *conditions) < 1e-7
    assert coef.min() >= 0 or not model.positive
    objective = weights @ (y - model.predict(X)) ** 2 / 2 + lam @ (
        ratio * abs(coef) + (1 - ratio) * coef**2 / 2
    )
    assert model.certificate_.primal == pytest.approx(
        objective / weights.sum(), rel=1e-6, abs=1e-14
    )


@pytest.mark.parametrize("shape", [(150, 2000), (1500, 500), (1500, 300)])
@pytest.mark.parametrize(("alpha", "ratio"), [(0.2, 1), (0.002, 1), (0.01, 0.1)])
@pytest.mark.parametrize("correlation", [0, 3])
def test_large_supports(rng, shape, alpha, ratio, correlation):
    X, y = few_true(rng, *shape, correlation)
    model, lam = ElasticNet(alpha, l1_ratio=ratio).fit(X, y), alpha * len(y)
    assert (
        elastic_net_violation(X, y, model.coef_, model.intercept_, lam * ratio, lam * (1 - ratio))
        < 1e-7
    )


@pytest.mark.parametrize(
    "options", [{}, {"positive": True}, {"penalty_factor": np.sign(np.arange(3000))}]
)
def test_large_and_sparse(rng, options):
    X = sparse.random_array((1200, 3000), density=0.01, random_state=rng, format="csc")
    y, weights = rng.standard_normal(1200), rng.uniform(0.5, 2, 1200)
    model = Lasso(5e-4, **options).fit(X, y, weights)
    l1 = 5e-4 * weights.sum() * options.get("penalty_factor", 1)
    assert np.count_nonzero(model.coef_) > 400
    assert (
        elastic_net_violation(X, y, model.coef_, model.intercept_, l1, 0, weights, model.positive)
        < 1e-7
    )


@pytest.mark.parametrize("ratio", [1, 0.5])
@pytest.mark.parametrize("stop", [{"max_iter": 2}, {"time_limit": 1e-9}])
def test_an_early_stop_leaves_a_true_bound(rng, ratio, stop):
    X, y = few_true(rng, 60, 300)
    with pytest.warns(ConvergenceWarning, match=next(iter(stop))):
        early = ElasticNet(0.01, l1_ratio=ratio, **stop).fit(X, y).certificate_
    assert (
        early.dual <= ElasticNet(0.01, l1_ratio=ratio).fit(X, y).certificate_.primal < early.primal
    )


def test_the_limits_are_least_squares_and_ridge(rng):
    X, y = few_true(rng, 20, 30)
    assert_allclose(Lasso(0).fit(X, y).coef_, LinearRegression().fit(X, y).coef_)
    assert_allclose(ElasticNet(0.5, l1_ratio=0).fit(X, y).coef_, Ridge(10).fit(X, y).coef_)


@pytest.mark.parametrize("shape", [(60, 20), (60, 500)])
def test_warm_start(rng, shape):
    X, y = few_true(rng, *shape)
    model = Lasso(0.05, warm_start=True).fit(X, y)
    cold_steps, coef = model.n_iter_, model.coef_
    assert model.fit(X, y).n_iter_ < cold_steps
    assert_allclose(model.coef_, coef, atol=1e-9)
    assert_allclose(
        model.set_params(alpha=0.3).fit(X, y).coef_, Lasso(0.3).fit(X, y).coef_, atol=1e-9
    )


def test_an_orthonormal_dictionary_is_soft_thresholding(rng):
    D, x = np.linalg.qr(rng.standard_normal((9, 9)))[0], rng.standard_normal(9)
    h = solve_lasso(D, x, 0.5).coef
    assert_allclose(h, np.sign(D.T @ x) * np.maximum(abs(D.T @ x) - 0.5, 0), rtol=1e-12, atol=0)
    assert (h == 0).any()


@pytest.mark.parametrize(("shape", "signals"), [((16, 40), 600), ((16, 40), 3), ((140, 900), 2)])
def test_paths_of_many_signals(rng, shape, signals):
    D = rng.standard_normal(shape)
    x = rng.standard_normal((shape[0], signals))
    path = [0.5, 5, 0.05, 0]
    coef = solve_lasso(D, x, path).coef
    assert coef.shape == (4, shape[1], signals)
    for lam, H in zip(path, coef, strict=True):
        correlations = D.T @ (x - D @ H)
        assert abs(correlations).max() <= lam + 1e-6
        assert_allclose(correlations[H != 0], lam * np.sign(H[H != 0]), atol=1e-6)


def test_several_targets(rng):
    X, y = few_true(rng, 50, 8)
    model = LassoCV().fit(X, np.c_[y, -y])
    assert_allclose(model.coef_, np.outer([1, -1], LassoCV().fit(X, y).coef_))
    assert_allclose(
        Lasso(0.1).fit(X, np.c_[y, y + 1]).intercept_,
        Lasso(0.1).fit(X, y).intercept_ + np.arange(2),
    )


@pytest.mark.parametrize("estimator", [Lasso(1e-3), Ridge(), LassoCV(alphas=5)])
def test_columns_or_rows_give_the_same_model(rng, estimator):
    X = sparse.random_array((300, 400), density=0.05, random_state=rng, format="csc")
    y = X @ rng.standard_normal(400)
    by_column = estimator.fit(X, y).predict(X)
    assert_allclose(by_column, estimator.fit(X.tocsr(), y).predict(X.tocsr()), atol=1e-7)


@pytest.mark.parametrize("size", [1e5, 1e6, 1e7])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.5}, {"positive": True}])
def test_an_outlier_that_drowns_the_gram_matrix(rng, size, options):
    """Solved exactly on the model's support, no other column's correlation exceeds l1."""
    X, y = few_true(rng, 60, 6)
    X[0] = size
    model = ElasticNet(0.05, fit_intercept=False, **({"l1_ratio": 1} | options)).fit(X, y)
    l1, l2 = (Fraction(60 * 0.05 * share) for share in (model.l1_ratio, 1 - model.l1_ratio))
    A, b = (np.frompyfunc(Fraction, 1, 1)(values) for values in (X, y))
    S, h = model.coef_.nonzero()[0], np.zeros(6, object)
    signs = np.sign(model.coef_[S]).astype(int)
    M = np.column_stack(
        [A[:, S].T @ A[:, S] + l2 * np.eye(len(S), dtype=int), A[:, S].T @ b - l1 * signs]
    )
    for k in range(len(S)):
        M[k] /= M[k, k]
        M[np.arange(len(S)) != k] -= np.outer(np.delete(M[:, k], k), M[k])
    h[S] = M[:, -1]
    correlations = np.delete(A.T @ (b - A @ h), S)
    assert ((correlations if model.positive else abs(correlations)) <= l1).all()
    assert_allclose(model.coef_, h.astype(float), rtol=1e-4)


def test_the_static_path_is_scikit_learns(rng):
    X, y = few_true(rng, 40, 12)
    grid = {"alphas" if SKLEARN >= (1, 9) else "n_alphas": 7}
    for ours, ratio in [(Lasso.path(X, y, alphas=7), 1), (ElasticNetCV.path(X, y, alphas=7), 0.5)]:
        theirs = linear_model.enet_path(X, y, l1_ratio=ratio, tol=1e-12, **grid)
        for found, expected in zip(ours, theirs, strict=True):
            assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("ratio", [1, 0.5])
def test_a_path_with_an_intercept(rng, stored, ratio):
    X, y = few_true(rng, 120, 400)
    X = np.where(X > 1, X, 0)
    weights = rng.uniform(0.5, 2, 120)
    options = {"alphas": 6, "eps": 0.05, "sample_weight": weights, "fit_intercept": True}
    path = partial(enet_path, l1_ratio=ratio) if ratio < 1 else lasso_path
    alphas, coefs, _, steps, intercepts = path(stored(X), y + 9, return_n_iter=True, **options)
    assert len(steps) == 6
    assert intercepts[0] == pytest.approx(np.average(y + 9, weights=weights))
    for lam, coef, intercept in zip(alphas * weights.sum(), coefs.T, intercepts, strict=True):
        conditions = (lam * ratio, lam * (1 - ratio), weights)
        assert elastic_net_violation(X, y + 9, coef, intercept, *conditions) < 1e-8


def test_paths_of_several_targets_have_an_intercept_for_each(rng):
    X, y = few_true(rng, 40, 6)
    X += 3
    Y = np.c_[y, X[:, 5] - y]
    options = {"alphas": [1.0, 0.3, 0.1], "fit_intercept": True, "tol": 1e-12}
    for path, single in [(Lasso.path, Lasso), (lasso_path, linear_model.MultiTaskLasso)]:
        _, coefs, _, intercepts = path(X, Y, **options)
        expected = single(0.1, tol=1e-12).fit(X, Y)
        assert_allclose(coefs[..., 2], expected.coef_, atol=1e-7)
        assert_allclose(intercepts[:, 2], expected.intercept_, atol=1e-6)
    with pytest.raises(ValueError, match="needs a dense X"):
        lasso_path(sparse.csr_array(X), Y, **options)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_progress_towards_a_tolerance_of_zero(rng):
    X = rng.standard_normal((100, 2000))
    assert Lasso(0.01, tol=0, verbose=True).fit(X, X[:, 0]).coef_[0] > 0.9
