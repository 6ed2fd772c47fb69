"""Ridge's routes for many targets and for a wide design's border, against separate fits."""

import copy
import decimal
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.utils import estimator_html_repr
from truth import numpy_ridge

from dualfit import KernelRidge, LinearRegression, Ridge, RidgeClassifierCV, RidgeCV
from dualfit.selection import ridge_path
from dualfit.solvers.ridge import batches, filters, left_out_block, solver

pytestmark = pytest.mark.filterwarnings("ignore:The chosen alpha")
ALPHAS = np.geomspace(0.1, 1e4, 12)


def encoding(rng, n, k, targets):
    """The first target has no noise, and the second is tiny."""
    X = rng.standard_normal((n, k)) + 1
    noise = np.linspace(0, 9, targets) * rng.standard_normal((n, targets))
    Y = X @ rng.standard_normal((k, targets)) + noise
    Y[:, 1] *= 1e-3
    return X, Y


def fold_errors(X, Y, weights, splits, centred=True):
    """Return the mean over the folds of the weighted squared errors, λ × targets."""
    errors = np.zeros((len(ALPHAS), Y.shape[1]))
    for train, test in splits:
        w = weights[train]
        A, B = (M - centred * np.average(M[train], 0, w) for M in (X, Y))
        U, s, Vt = np.linalg.svd(A[train] * w[:, None] ** 0.5, full_matrices=False)
        for row, alpha in zip(errors, ALPHAS, strict=True):
            H = Vt.T * (s / (s * s + alpha)) @ (U.T @ (B[train] * w[:, None] ** 0.5))
            row += np.average((B[test] - A[test] @ H) ** 2, 0, weights[test]) / len(splits)
    return errors


@pytest.mark.parametrize("route", ["rows", "summary", "block", "row_gram"])
@pytest.mark.parametrize(("targets", "centred"), [(3, True), (12, False), (210, True)])
def test_each_route_scores_the_folds_as_separate_fits_do(rng, monkeypatch, route, targets, centred):
    shape = {"rows": (90, 20), "summary": (120, 4)}.get(route, (40, 120))
    X, Y = encoding(rng, *shape, targets)
    weights = rng.uniform(0.5, 2, len(X))
    weights[5] = 0
    cv = TimeSeriesSplit(3) if route == "row_gram" else KFold(4, shuffle=True, random_state=0)
    if route == "block":
        monkeypatch.setattr(left_out_block, "EIGH_WORK", np.inf)
        monkeypatch.delattr(ridge_path.HeldOutRows, "of_row_gram")
    if route == "summary":
        monkeypatch.delattr(ridge_path.HeldOutRows, "of_path")
    else:
        monkeypatch.delattr(ridge_path.RidgePath, "_score_coefficients")
    options = {"scoring": "neg_mean_squared_error", "alpha_per_target": True}
    model = RidgeCV(ALPHAS, cv=cv, fit_intercept=centred, **options).fit(X, Y, weights)
    expected = fold_errors(X, Y, weights, list(cv.split(X)), centred)
    assert_allclose(-model.cv_scores_, expected, rtol=1e-7)
    assert model.certificate_.converged


@pytest.mark.parametrize("shape", [(150, 40), (60, 130)])
@pytest.mark.parametrize("cv", [None, 4, TimeSeriesSplit(3)])
def test_float32_scores_keep_five_digits_and_the_model_all(rng, monkeypatch, shape, cv):
    monkeypatch.setattr(filters, "SINGLE_WORK", 0)
    X, Y = encoding(rng, *shape, 30)
    X = X.astype(np.float32)
    single = RidgeCV(ALPHAS, cv=cv, alpha_per_target=True).fit(X, Y)
    double = RidgeCV(ALPHAS, cv=cv, alpha_per_target=True).fit(X.astype(float), Y)
    perfect = 0 if cv is None else 1
    assert_allclose(perfect - single.cv_scores_, perfect - double.cv_scores_, rtol=1e-5)
    assert not np.allclose(single.cv_scores_, double.cv_scores_, rtol=1e-12, atol=0)
    assert_allclose(single.coef_, Ridge(single.alpha_).fit(X.astype(float), Y).coef_, atol=1e-9)


@pytest.mark.parametrize("shape", [(60, 20), (30, 110)])
@pytest.mark.parametrize("alpha", [2.0, np.geomspace(0.1, 10, 40)])
def test_batches_of_targets_give_the_same_model(rng, stored, monkeypatch, shape, alpha):
    monkeypatch.setattr(batches, "BATCH_TARGETS", 9)
    monkeypatch.setattr(batches, "LEAST_VALUES", 0)
    X, Y = encoding(rng, *shape, 40)
    weights = rng.uniform(0.5, 2, len(X))
    model = Ridge(alpha).fit(stored(X), Y, weights)
    for target, lam in enumerate(np.broadcast_to(alpha, 40)):
        coef, intercept = numpy_ridge(X, Y[:, target], lam, weights)
        assert_allclose(model.coef_[target], coef, atol=1e-8)
        assert_allclose(model.intercept_[target], intercept, atol=1e-8)
    assert_allclose(model.dual_coef_, weights[:, None] * (Y - model.predict(X)) / alpha, atol=1e-7)
    assert model.certificate_.converged


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_many_dual_coefficients_wait_until_they_are_wanted(rng, monkeypatch, fit_intercept):
    monkeypatch.setattr(solver, "DEFERRED_VALUES", 0)
    X, Y = encoding(rng, 30, 4, 6)
    weights = rng.uniform(0.5, 2, 30) if fit_intercept else None
    model = Ridge(2, fit_intercept=fit_intercept).fit(X, Y, weights)
    expected = ((Y - model.predict(X)).T * (weights if fit_intercept else 1)).T / 2
    X[:] = Y[:] = 0
    assert "dual_coef_" not in vars(model)
    assert pickle.loads(pickle.dumps(model)).dual_coef_ is None
    model.set_params(store_training_state=True)
    for twin in (pickle.loads(pickle.dumps(model)), model):
        assert_allclose(twin.dual_coef_, expected, atol=1e-10)
    assert model.fit(X, Y[:, 0]).dual_coef_.shape == (30,)


@pytest.mark.parametrize("targets", [40, 70])
def test_kernel_ridge_on_many_targets(rng, stored, targets):
    X, Y = encoding(rng, 75, 5, targets)
    K = np.exp(-0.1 * ((X[:, None] - X[:50]) ** 2).sum(axis=2))
    expected = K @ np.linalg.solve(K[:50] + np.eye(50), Y[:50])
    model = KernelRidge(kernel="rbf", gamma=0.1).fit(stored(X[:50]), Y[:50])
    assert_allclose(model.predict(stored(X)), expected, atol=1e-10)


def words_and_numbers(rng, n):
    X = rng.random((n, 110)) * (rng.random((n, 110)) < 0.2)
    X[:, 0] = rng.lognormal(10, 1, n)
    X[:, 1] = 1.7e9 + rng.integers(0, 10**7, n)
    return X, X[:, 2] + 1e-4 * X[:, 0] + rng.standard_normal(n)


def exact_dual_errors(X, y, alpha):
    """Return the leave-one-out errors from the inverse of [K + αI, 1; 1ᵀ, 0], to 80 digits."""
    n = len(X)
    exact = np.vectorize(decimal.Decimal, otypes=[object])
    with decimal.localcontext(prec=80):
        M = exact(np.block([[alpha * np.eye(n), np.ones((n, 1))], [np.ones(n), 0]]))
        M[:n, :n] += exact(X) @ exact(X).T
        M = np.hstack([M, exact(np.eye(n + 1))])
        for j in range(n + 1):  # Gauss and Jordan's elimination
            pivot = M[j] / M[j, j]
            M -= np.outer(M[:, j], pivot)
            M[j] = pivot
        G = M[:n, n + 1 : -1]
        return (G @ exact(y) / G.diagonal()).astype(float)


@pytest.mark.parametrize("trouble", ["none", "an outlier", "repeated"])
def test_a_border_of_raw_numbers_leaves_one_out_exactly(rng, stored, trouble):
    X, y = words_and_numbers(rng, 16)
    if trouble == "an outlier":
        X[3, 0] = 1e12
    if trouble == "repeated":
        X[:, 5] = X[:, 0]
    model = RidgeCV([0.01, 10], store_cv_results=True).fit(stored(X), y)
    assert model.certificate_.method == "bordered_eigenvectors"
    assert model.certificate_.converged
    assert_allclose(model.cv_results_[:, 0], exact_dual_errors(X, y, 0.01) ** 2, rtol=1e-6)
    assert_allclose(model.coef_path_[1], Ridge(10).fit(stored(X), y).coef_, rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize("cv", [None, KFold(30)])
def test_identical_unpenalised_columns_beside_a_raw_one(rng, stored, cv):
    X, y = words_and_numbers(rng, 30)
    X[:, 3] = X[:, 4] = rng.standard_normal(30)
    factors = 1.0 * ~np.isin(np.arange(110), [3, 4])
    options = {"penalty_factor": factors, "scoring": cv and "neg_mean_squared_error"}
    model = RidgeCV([0.5], cv=cv, **options).fit(stored(X), y)
    single = np.delete(X, 4, axis=1)
    plain = Ridge(0.5, penalty_factor=np.delete(factors, 4))
    errors = [
        y[test] - plain.fit(single[train], y[train]).predict(single[test])
        for train, test in KFold(30).split(X)
    ]
    assert -model.best_score_ == pytest.approx(np.mean(np.square(errors)), rel=1e-8)
    assert model.coef_[3] == pytest.approx(model.coef_[4])


@pytest.mark.parametrize("cv", [None, 3])
def test_a_large_path_is_solved_only_when_it_is_wanted(rng, monkeypatch, cv):
    monkeypatch.setattr(ridge_path, "PATH_VALUES", 1000)
    X = sparse.csr_array(1.0 * (rng.random((200, 6000)) < 0.01))
    labels = np.arange(200) % 10
    alphas = np.geomspace(0.1, 100, 60)
    expected = Ridge(alphas[7]).fit(X, np.where(labels == 2, 1, -1)).coef_
    model = RidgeClassifierCV(alphas, cv=cv, store_training_state=True).fit(X, labels)
    tracemalloc.start()
    model.fit(X, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(alphas) * model.coef_.nbytes / 2
    X.data[:] = 0
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_allclose(twin.coef_path_[7, 2], expected, atol=1e-7)


def test_showing_a_model_computes_nothing_large():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1100, 30))
    Y = rng.standard_normal((1100, 1000))
    models = {
        "dual_coef_": Ridge().fit(X, Y),
        "coef_path_": RidgeCV(np.geomspace(1, 1e4, 80)).fit(X, Y),
        "rank_": LinearRegression().fit(Y[:, :510], X[:, 0]),
    }
    for name, model in models.items():
        listed = dir(model)
        tracemalloc.start()
        estimator_html_repr(model)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 4e6
        assert name not in listed
        assert {"coef_", "predict"} <= set(listed)
        assert getattr(model, name) is not None
    assert "coef_path_" in dir(RidgeCV().fit(X, Y[:, 0]))
    assert "dual_coef_" in dir(models["dual_coef_"])
