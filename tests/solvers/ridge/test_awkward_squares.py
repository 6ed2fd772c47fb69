"""Inputs on which least squares, ridge and LASSO could be wrong without a word, or waste memory."""

import itertools
import tracemalloc
import warnings

import numpy as np
import pytest
from awkward import YEAR
from dask import array
from numpy.testing import assert_allclose
from peer_version import SKLEARN
from scipy import sparse
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction import FeatureHasher
from sklearn.metrics import r2_score
from truth import exact_ridge, numpy_ridge, rational

import dualfit
from dualfit import Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from dualfit.data.forms import design_of
from dualfit.data.regression import Regression
from dualfit.estimators import lazy
from dualfit.runtime import budget, memory
from dualfit.solvers.ridge import filters, leave_one_out, plan, row_basis
from dualfit.solvers.ridge.certificate import Correction, Evidence, certify


def one_hot(codes):
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def peak_bytes(job):
    job()  # compile first
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def regression(rng, n=50):
    X = rng.standard_normal((n, 3))
    return X, X @ [1.0, -2, 3] + 5 + rng.standard_normal(n)


@pytest.fixture(params=[np.asarray, lambda X: array.from_array(X, (17, -1))], ids=["local", "dask"])
def held(request, monkeypatch):
    monkeypatch.setattr(lazy, "SMALL_VALUES", 0)
    return request.param


@pytest.mark.parametrize("unit", [1e-15, 1, 1e3, 1e9])
@pytest.mark.parametrize("has_rare_levels", [False, True])
def test_one_hot_beside_a_timestamp_gets_the_least_norm_and_a_true_bound(
    rng, unit, has_rare_levels
):
    n, shares = 20_000, 1 / np.arange(1, 2501) ** has_rare_levels
    shop = np.unique(rng.choice(2500, n, p=shares / shares.sum()), return_inverse=True)[1]
    times = unit * (1.6e9 + rng.integers(5 * YEAR, size=n))
    z = times - times.mean()
    y = rng.standard_normal(2500)[shop] + z / z.std() + rng.standard_normal(n) / 2
    y_means, z_means = (np.bincount(shop, v) / np.bincount(shop) for v in (y, z))
    y_within, z_within = y - y_means[shop], z - z_means[shop]
    slope = z_within @ y_within / (z_within @ z_within)
    best, effects = ((y_within - slope * z_within) ** 2).sum() / 2, y_means - slope * z_means

    X, model = sparse.hstack([one_hot(shop), times[:, None]], "csr"), LinearRegression()
    assert peak_bytes(lambda: model.fit(X, y)) < 2e7
    assert model.solver_ == "sparse_cg"
    assert_allclose(model.coef_[:-1], effects - effects.mean(), atol=1e-7)
    assert_allclose([model.certificate_.primal, model.certificate_.dual], best, rtol=1e-11)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert model.set_params(max_iter=1).fit(X, y).certificate_.dual <= best


@pytest.mark.parametrize("alpha", [0.0, 1e-6, 2.0])
def test_the_judge_gives_a_true_bound_whatever_it_is_offered(rng, alpha):
    X, y = regression(rng)
    X *= [1e8, 1, 1e-3]
    problem, lam = Regression(design_of(X, None, True, 1), y[:, None]), np.array([alpha])
    h, intercept = exact_ridge(X, y, alpha)
    best = (((y - X @ h - intercept) ** 2).sum() + alpha * h @ h) / 2
    H = (h * (1 + rng.standard_normal(3) / 10))[:, None]
    evidence = Evidence.from_data(problem, H, lam, keep=False)
    for share in (0, 0.5, 3, 1):
        correction = Correction.of_step(problem.design, share * (h[:, None] - H))
        proof = certify(problem, lam, H, evidence, correction, 1e-8, 1).certificate()
        assert not proof.converged
        assert proof.dual <= best * (1 + 1e-12) < proof.primal
    assert proof.dual == pytest.approx(best, rel=1e-9)  # the Newton step makes it tight


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(1e-30), Lasso(1e-30)], ids=repr)
@pytest.mark.parametrize("shape", [(30, 3), (8, 150)])
def test_an_exact_fit_has_no_relative_gap_to_speak_of(rng, model, shape):
    X = rng.standard_normal(shape)
    proof = model.fit(X, X @ rng.standard_normal(shape[1]) + 1).certificate_
    assert proof.converged
    assert proof.relative_gap < 1e-8


@pytest.mark.parametrize("model", [LinearRegression(), Lasso(1e-9)], ids=repr)
def test_the_intercepts_rounding_is_in_the_certificate(rng, model):
    x = 1e9 + 3e-5 * rng.standard_normal(40)
    y = (x - 1e9) / 3e-5 + 1e-3 * rng.standard_normal(40)
    with pytest.warns(ConvergenceWarning, match="nearly dependent or constant"):
        model.fit(x[:, None], y)
    residual = rational(y) - rational(x) * rational(model.coef_[0]) - rational(model.intercept_)
    own = float(residual @ residual) / 2
    own = own / 40 + model.alpha * abs(model.coef_[0]) if isinstance(model, Lasso) else own
    assert model.certificate_.primal == pytest.approx(own, rel=1e-9)


@pytest.mark.parametrize("size", [1, 1.7e18])
@pytest.mark.parametrize("kind", [LinearRegression, Ridge, RidgeCV, LassoCV])
def test_a_column_that_varies_by_rounding_is_constant(rng, held, size, kind):
    x = rng.standard_normal(40)
    y, column = 0.3 * x + rng.standard_normal(40), size * (np.sin(x) ** 2 + np.cos(x) ** 2)
    assert np.ptp(column) > 0
    expected = [0, kind().fit(x[:, None], y).coef_[0]]
    assert_allclose(kind().fit(held(np.c_[column, x]), y).coef_, expected, atol=1e-9 / size)
    if hasattr(model := kind(), "partial_fit"):
        for row in range(40):
            model.partial_fit([[column[row], x[row]]], y[row : row + 1])
        assert_allclose(model.coef_, expected)


@pytest.mark.parametrize("constant", ["ones", "one-hot", None])
def test_r_squared_is_about_the_mean_if_the_columns_make_a_constant(rng, held, constant):
    X, y = regression(rng)
    extra = {"ones": np.ones(50), "one-hot": np.eye(3)[np.arange(50) % 3], None: X[:, :1] ** 2}
    X, weights = np.c_[X, extra[constant]], rng.uniform(0.5, 2, 50)
    whole = LinearRegression(fit_intercept=False).fit(held(X), y, weights)
    parts = LinearRegression(fit_intercept=False).fit(X[:20], y[:20], weights[:20])
    parts.partial_fit(X[20:], y[20:], weights[20:])
    expected = r2_score(y, whole.predict(X), sample_weight=weights)
    if constant is None:
        expected = 1 - weights @ (y - whole.predict(X)) ** 2 / (weights @ y**2)
    assert_allclose([whole.summary().r_squared, parts.summary().r_squared], expected)


@pytest.fixture
def single_precision(monkeypatch):
    monkeypatch.setattr(plan, "FLOAT32_WORK", 0)
    monkeypatch.setattr(plan, "FLOAT32_SIZE", 60)


@pytest.mark.parametrize("shape", [(900, 120), (120, 900)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_nothing_rests_on_a_float32_factor(rng, single_precision, shape, fit_intercept):
    X = 0.02 * rng.standard_normal((shape[0], 9)) @ rng.standard_normal((9, shape[1]))
    X += 1e-4 * rng.standard_normal(shape)
    y = 50 * X[:, 0] + rng.standard_normal(len(X))
    model = Ridge(fit_intercept=fit_intercept).fit(X[:-9], y[:-9])
    assert model._factor.curvature.rows is not None
    values = np.linalg.svdvals(X[:-9] - fit_intercept * X[:-9].mean(axis=0))
    assert_allclose(model.summary().singular_values, values[values > 1e-9], rtol=1e-8)
    if shape[0] > shape[1]:
        A = X - fit_intercept * X.mean(axis=0)
        right = np.linalg.solve(A.T @ A + np.eye(shape[1]), A.T @ y)
        assert_allclose(model.partial_fit(X[-9:], y[-9:]).coef_, right, atol=1e-11)


@pytest.mark.parametrize("change", ["one value", "the order"])
def test_rows_that_changed_after_such_a_fit_are_not_taken_for_it(rng, single_precision, change):
    X, y = rng.standard_normal((900, 120)), rng.standard_normal(900)
    model, kept = (
        LinearRegression().fit(X, y),
        LinearRegression(store_training_state=True).fit(X, y),
    )
    values = np.linalg.svdvals(X - X.mean(axis=0))
    if change == "one value":
        X[5, 70] += 1e-6
    else:
        X[:] = X[::-1]
    with pytest.raises(ValueError, match="X has been changed"):
        model.summary()
    assert not hasattr(model, "rank_")
    assert "rank_" not in dir(model) or SKLEARN < (1, 8)  # before then, dir listed every property
    assert_allclose(kept.singular_, values)


@pytest.mark.parametrize("alpha", [0, 1e-3])
@pytest.mark.parametrize("trouble", ["repeated rows", "raw columns", "unpenalised"])
def test_a_wide_sparse_problem_is_rotated_without_filling_it_in(rng, monkeypatch, alpha, trouble):
    monkeypatch.delattr("dualfit.data.local.LocalMatrix.dense")
    X = rng.random((90, 1300)) * (rng.random((90, 1300)) < 0.03)
    y, weights, factors = rng.standard_normal(90), rng.uniform(0.5, 2, 90), None
    X[80:] = X[:10]
    if trouble == "raw columns":
        X[:, 0], X[:, 1] = 1e3 * rng.lognormal(size=90), 1e5 + 1e3 * rng.random(90)
    elif trouble == "unpenalised" and alpha:
        factors = np.minimum(np.arange(1300) // 3, 2)
    model = Ridge(alpha, penalty_factor=factors).fit(sparse.csr_array(X), y, weights)
    assert_allclose(model.coef_, numpy_ridge(X, y, alpha, weights, factors)[0], atol=1e-8)


def test_a_nearly_square_sparse_problem_needs_no_rotation(rng, monkeypatch):
    monkeypatch.delattr(row_basis, "Rotation")
    X, y = rng.random((200, 230)) * (rng.random((200, 230)) < 0.1), rng.standard_normal(200)
    X[190:] = X[:10]
    model = LinearRegression().fit(sparse.csr_array(X), y)
    assert model.certificate_.method == "generalised_svd"
    assert_allclose(model.coef_, numpy_ridge(X, y, 0)[0], atol=1e-9)


def test_a_basis_that_misses_faint_differences_between_rows_is_not_used(rng):
    X = rng.standard_normal((40, 3000))
    X[30:] = X[:10] + 1e-6 * rng.standard_normal((10, 3000))
    assert row_basis.RowBasisCholesky().basis(design_of(X, None, True, 1), np.ones(3000)) is None
    y = rng.standard_normal(40)
    assert_allclose(LinearRegression().fit(X, y).predict(X), y, atol=1e-7)


def test_wide_leave_one_out_refits_on_the_users_own_columns():
    for rng in map(np.random.default_rng, range(8)):
        X = rng.standard_normal((99, 101)) * (
            rng.random((99, 101)) < 0.4 / np.arange(1, 102) ** 0.8
        )
        X *= 10 ** rng.uniform(-3, 5, 101)
        X[:, 0], y = 1.7e9 + rng.integers(YEAR, size=99), rng.standard_normal(99)
        found = RidgeCV([1e-9, 1e4], store_cv_results=True)
        with pytest.warns(UserWarning, match="edge"):
            found.fit(X, y)
        for row in range(0, 99, 4):
            rest = Ridge(1e4).fit(np.delete(X, row, 0), np.delete(y, row))
            assert_allclose(found.cv_results_[row, 1], (y - rest.predict(X))[row] ** 2, rtol=1e-5)


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_a_row_of_extreme_leverage_is_really_left_out(rng, held, scoring):
    X, y = regression(rng)
    X[20, 0] = 1e9
    X[40, 1] = -1e8
    weights = rng.uniform(0.5, 2, 50)
    model = RidgeCV([2.0], scoring=scoring, store_cv_results=True).fit(held(X), y, weights)
    for row in (0, 20, 40):
        rest = np.arange(50) != row
        coef, intercept = exact_ridge(X[rest], y[rest], 2.0, weights[rest])
        predicted = X[row] @ coef + intercept
        expected = predicted if scoring else weights[row] * (y[row] - predicted) ** 2
        assert model.cv_results_[row, 0] == pytest.approx(expected, rel=1e-8)
    if scoring is None:
        assert model.best_score_ == pytest.approx(-model.cv_results_.mean())


def test_many_targets_share_a_low_rank_shrinkage(rng):
    X = rng.standard_normal((60, 20)) * np.geomspace(1, 100, 20)
    Y = rng.standard_normal((60, filters.MANY_TARGETS))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        together = RidgeCV(store_cv_results=True).fit(X, Y)
        alone = RidgeCV(together.alphas_, store_cv_results=True).fit(X, Y[:, 3])
    assert_allclose(together.cv_results_[:, 3], alone.cv_results_, atol=1e-8)


def test_rare_categories_need_no_refit(rng, monkeypatch):
    monkeypatch.delattr(leave_one_out, "_refitted_error")
    codes = np.r_[np.arange(150), rng.integers(150, 160, 450)]
    X = sparse.hstack([one_hot(codes), 1e-3 * rng.standard_normal((600, 1))], "csr")
    y = rng.standard_normal(160)[codes] + rng.standard_normal(600)
    model = RidgeCV(store_cv_results=True).fit(X, y)
    for row, step in itertools.product((0, 599), (0, 50)):
        rest = np.arange(600) != row
        coef, intercept = numpy_ridge(X[rest], y[rest], model.alphas_[step])
        error = y[row] - X[[row]] @ coef - intercept
        assert model.cv_results_[row, step] == pytest.approx(error[0] ** 2, rel=1e-4)


@pytest.fixture
def hashed(rng):
    codes = rng.integers(30, size=(600, 5))
    words = [[f"{j}={code}" for j, code in enumerate(row)] for row in codes]
    X = FeatureHasher(2**18, input_type="string").transform(words)
    return X, rng.standard_normal(30)[codes].sum(axis=1) + rng.standard_normal(600)


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        Ridge(),
        RidgeCV(),
        RidgeCV(cv=3, scoring="r2"),
        Lasso(0.01),
        LassoCV(),
        dualfit.LinearSVR(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_empty_columns_cost_nothing(hashed, model, layout):
    (X, y), used = hashed, np.unique(hashed[0].indices)
    expected = model.fit(X[:, used], y).coef_
    assert peak_bytes(lambda: model.fit(X.asformat(layout), y)) < 3e7
    assert_allclose(model.coef_[used], expected, atol=1e-9)
    assert np.count_nonzero(model.coef_) == np.count_nonzero(model.coef_[used])


def test_empty_columns_in_batches_chunks_and_functions(hashed, monkeypatch):
    monkeypatch.setattr(lazy, "SMALL_VALUES", 0)
    (X, y), used = hashed, np.unique(hashed[0].indices)
    factors, expected = np.arange(X.shape[1]) % 3 + 1.0, np.zeros(X.shape[1])
    expected[used] = numpy_ridge(X[:, used], y, 1.0, factors=factors[used])[0]
    model = Ridge(penalty_factor=factors)
    for rows in (slice(3), slice(3, 20), slice(20, None)):
        model.partial_fit(X[rows], y[rows])
    assert_allclose(model.coef_, expected, atol=1e-9)
    assert_allclose(model.fit(array.from_array(X, (200, -1)), y).coef_, expected, atol=1e-9)
    found = dualfit.solve_lasso(X, y, [9, 3]).coef
    assert_allclose(found[:, used], dualfit.solve_lasso(X[:, used], y, [9, 3]).coef)
    assert LinearRegression().fit(X, y).rank_ == 5 * 29


@pytest.mark.parametrize("shape", [(2000, 700), (700, 2000)])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge([1.0, 2.0]), Lasso(0.05)], ids=repr)
def test_no_factor_starts_that_would_outlast_the_time_limit(rng, monkeypatch, shape, model):
    monkeypatch.setattr(budget, "_work_per_second", lambda: 1e5)
    monkeypatch.delattr("dualfit.data.local.LocalMatrix.normal_equations")
    monkeypatch.delattr("dualfit.data.local.LocalMatrix.row_gram")
    X, Y = rng.standard_normal(shape), rng.standard_normal((shape[0], 2))
    assert model.set_params(time_limit=300).fit(X, Y).certificate_.converged


def test_conjugate_gradients_need_no_factor_for_a_wide_problem_beside_a_raw_column(
    rng, monkeypatch
):
    monkeypatch.setattr(memory, "fits", lambda _: False)
    X, y = rng.random((80, 900)) * (rng.random((80, 900)) < 0.05), rng.standard_normal(80)
    X[:, 0] = 1e4 * rng.standard_normal(80)
    model = LinearRegression().fit(sparse.csr_array(X), y)
    assert_allclose(model.coef_, numpy_ridge(X, y, 0)[0], atol=1e-7)


def test_path_obeys_or_refuses_its_options(rng):
    (X, y), factors = regression(rng), [0, 1, 9]
    with pytest.raises(TypeError, match="no option 'nonsense'"):
        Lasso.path(X, y, nonsense=1)
    right = Lasso(0.5, penalty_factor=factors, fit_intercept=False).fit(X, y).coef_
    found = Lasso.path(X, y, alphas=[0.5], penalty_factor=factors, coef_init=right, copy_X=True)
    assert_allclose(found[1][:, 0], right)


def test_the_left_out_prediction_of_a_weightless_row_is_the_models(rng, held):
    (X, y), weights = regression(rng), np.r_[0, 0, rng.uniform(0.5, 2, 48)]
    model = RidgeCV([3.0], scoring="r2", store_cv_results=True).fit(held(X), y, weights)
    coef, intercept = numpy_ridge(X, y, 3.0, weights)
    assert_allclose(model.cv_results_[:2, 0], X[:2] @ coef + intercept)


def test_a_path_that_reaches_past_nanoseconds_ends_certified(rng):
    X = np.c_[rng.standard_normal((30, 40)), 1e9 * (1.7e9 + rng.integers(YEAR, size=30))]
    y, alphas = rng.standard_normal(30), [1e-3, 1, 1e33]
    fit = dualfit.solve_ridge(X - X.mean(axis=0), y, alphas)
    assert fit.certificate.converged
    own = Ridge(1e33, fit_intercept=False).fit(X - X.mean(axis=0), y).coef_
    assert_allclose(fit.coef[2], own, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("levels", [12, 110])
@pytest.mark.parametrize("factors", [None, [0, 0]])
def test_leave_one_out_on_dependent_columns_beside_nanoseconds(rng, levels, factors):
    codes, alphas = rng.integers(12, size=30), [1.0, 1e30, 1e33, 1e36]
    x, times = rng.standard_normal(30), 1e9 * (1.7e9 + rng.integers(YEAR, size=30))
    X, y = np.c_[x, x, times, np.eye(levels)[codes]], rng.standard_normal(30)
    factors = factors and [*factors, *np.ones(levels + 1)]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = RidgeCV(alphas, penalty_factor=factors, store_cv_results=True).fit(X, y)
    used = X[1:].any(axis=0)
    for alpha, squared_error in zip(alphas, found.cv_results_[0], strict=True):
        own = factors and np.array(factors)[used]
        coef, intercept = exact_ridge(X[1:, used], y[1:], alpha, factors=own)
        assert squared_error == pytest.approx((y[0] - X[0, used] @ coef - intercept) ** 2, rel=1e-8)


@pytest.mark.parametrize("kind", [dualfit.RidgeClassifier, dualfit.RidgeClassifierCV])
def test_bagging_survives_draws_that_miss_a_class(rng, kind):
    y = np.repeat([0, 1, 2], [40, 40, 2])
    X = 6 * np.eye(3)[y] + rng.standard_normal((82, 3)) / 3
    assert BaggingClassifier(kind(), 40, random_state=0).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("raw", ["start and end", "a sum", "powers"])
def test_conjugate_gradients_beside_nearly_dependent_raw_columns(rng, monkeypatch, raw, alpha):
    shop, start = np.arange(3000) % 200, 1.7e9 + rng.integers(YEAR, size=3000)
    a, b = np.exp(10 + rng.standard_normal(3000)).round(), rng.integers(90, size=3000)
    N = {
        "start and end": np.c_[start, start + b / 32],
        "a sum": np.c_[a, b, a + b],
        "powers": (1930.0 + b[:, None]) ** [1, 2, 3, 4],
    }[raw]
    X = sparse.hstack([one_hot(shop), N], "csr")
    y = rng.standard_normal(200)[shop] + np.sin(b / 15) + rng.standard_normal(3000)
    direct = Ridge(alpha).fit(X.toarray(), y)
    monkeypatch.setattr(memory, "fits", lambda _: False)
    model = Ridge(alpha).fit(X, y)
    assert model.solver_ == "sparse_cg"
    assert direct.solver_ in ("cholesky", "svd")
    assert_allclose(model.predict(X), direct.predict(X), atol=1e-5)
    assert_allclose(model.coef_[:200], direct.coef_[:200], atol=1e-6)


@pytest.mark.parametrize("kind", [dualfit.RidgeClassifier, dualfit.RidgeClassifierCV])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_of_no_weight_is_never_predicted(rng, held, kind, classes):
    X, y = rng.standard_normal((60, 3)), np.arange(60) % classes
    model = kind(fit_intercept=False).fit(held(X), y, 1.0 * (y != 1))
    assert model.classes_.tolist() == list(range(classes))
    assert 1 not in model.predict(rng.standard_normal((500, 3)))
