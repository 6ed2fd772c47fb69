"""The search of `RidgeCV` and `RidgeClassifierCV`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, cross_val_score
from truth import blobs, exact_leave_one_out, exact_ridge, numpy_ridge

from dualfit import Ridge, RidgeClassifierCV, RidgeCV
from dualfit.data.forms import design_of
from dualfit.data.regression import Regression
from dualfit.runtime import memory
from dualfit.solvers.ridge.path import Path

pytestmark = pytest.mark.filterwarnings("ignore:The chosen alpha")
ALPHAS = [0.01, 1.0, 30.0, 1000.0]


def noisy(rng, n, k, targets=()):
    X = rng.standard_normal((n, k))
    return X, X @ rng.standard_normal((k, *targets)) + 2 * rng.standard_normal((n, *targets))


def test_leave_one_out_with_mixed_units(rng, stored):
    money = rng.integers(0, 10**9, (24, 2))
    X = np.c_[rng.integers(0, 2, 24), money[:, 0], rng.random(24), money[:, 1]]
    y = X @ [5, 1e-9, -2, 2e-9] + 0.1 * rng.standard_normal(24)
    model = RidgeCV([0.1, 1, 10], store_cv_results=True).fit(stored(X), y)
    exact = np.array([exact_leave_one_out(X, y, alpha) ** 2 for alpha in (0.1, 1, 10)])
    assert_allclose(model.cv_results_.T, exact, rtol=1e-8)
    assert_allclose(model.cv_scores_, -exact.mean(axis=1), rtol=1e-10)
    assert_allclose(model.coef_, exact_ridge(X, y, 0.1)[0], rtol=1e-12)


@pytest.mark.parametrize(
    "trouble", ["a lone category", "an outlier", "square", "repeated", "offset"]
)
def test_leave_one_out_where_it_is_delicate(rng, stored, trouble):
    X, y = noisy(rng, *((6, 7) if trouble == "square" else (12, 3)))
    if trouble == "a lone category":
        X[:, 0] = np.arange(12) == 4
    X[3, 1] *= 1e8 if trouble == "an outlier" else 1
    X[:, 2] = X[:, 1] if trouble == "repeated" else X[:, 2] + 1e7 * (trouble == "offset")
    alphas = [0, 1e-10, 1]
    exact = [np.mean(exact_leave_one_out(X, y, alpha) ** 2) for alpha in alphas]
    assert_allclose(-RidgeCV(alphas).fit(stored(X), y).cv_scores_, exact, rtol=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_leave_one_out_on_words_with_raw_and_unpenalised_columns(seed):
    rng = np.random.default_rng(seed)
    n = 60 + 30 * seed
    k = 900
    X = rng.random((n, k)) * (rng.random((n, k)) < 0.02)
    y = rng.standard_normal(n)
    X[:, 0] = rng.lognormal(10, 1, n)
    X[:, 1] = rng.integers(1990, 2025, n)
    X[:, 2] = 0
    X[0, 2] = 0.7
    factors = 1.0 * ~np.isin(np.arange(k), [2, 3])
    weights = rng.uniform(0.5, 2, n)
    X[10 : 10 + 5 * (seed % 2)] = X[9]
    found = RidgeCV([1], penalty_factor=factors, store_cv_results=True).fit(X, y, weights)
    for row in range(3):
        rest = (np.delete(values, row, axis=0) for values in (X, y, weights))
        error = y[row] - Ridge(penalty_factor=factors).fit(*rest).predict(X[[row]])
        assert_allclose(found.cv_results_[row], weights[row] * error**2, rtol=1e-6)


@pytest.mark.parametrize("shape", [(60, 5), (30, 140)])
@pytest.mark.parametrize("targets", [(), (3,), (20,)])
@pytest.mark.parametrize(
    "options", [{}, {"alpha_per_target": True}, {"scoring": "r2"}, {"fit_intercept": False}]
)
def test_leave_one_out_follows_scikit_learn(rng, stored, shape, targets, options):
    X, y = noisy(rng, *shape, targets)
    weights = rng.uniform(0.5, 2, shape[0])
    theirs = linear_model.RidgeCV(ALPHAS, store_cv_results=True, **options).fit(X, y, weights)
    ours = RidgeCV(ALPHAS, store_cv_results=True, **options).fit(stored(X), y, weights)
    for name in ("alpha_", "best_score_", "coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7, atol=1e-10)
    if "scoring" not in options:
        assert_allclose(ours.cv_results_, theirs.cv_results_, rtol=1e-6, atol=1e-10)
    path = [Ridge(a, fit_intercept=ours.fit_intercept).fit(X, y, weights).coef_ for a in ALPHAS]
    assert_allclose(ours.coef_path_, path, atol=1e-9)


@pytest.mark.parametrize("shape", [(80, 5), (30, 140)])
def test_leave_one_out_with_unpenalised_columns(rng, shape):
    X, y = noisy(rng, *shape)
    factors = np.arange(shape[1]) // 2
    errors = []
    for i in range(len(y)):
        coef, intercept = numpy_ridge(np.delete(X, i, 0), np.delete(y, i), 3.0, None, factors)
        errors.append(y[i] - X[i] @ coef - intercept)
    model = RidgeCV([3.0], penalty_factor=factors).fit(X, y)
    assert -model.best_score_ == pytest.approx(np.mean(np.square(errors)))


@pytest.mark.parametrize("shape", [(90, 5), (30, 140)])
@pytest.mark.parametrize(
    "cv", [3, KFold(4, shuffle=True, random_state=0), ShuffleSplit(3, random_state=0)]
)
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_k_fold_scores_are_those_of_separate_fits(rng, stored, shape, cv, scoring):
    X, Y = noisy(rng, *shape, (2,))
    X[0, 0] = 1e7
    X[:, 1] = X[:, 1] + 1e5
    model = RidgeCV(ALPHAS, cv=cv, scoring=scoring).fit(stored(X), Y)
    expected = [cross_val_score(Ridge(a), X, Y, cv=cv, scoring=scoring).mean() for a in ALPHAS]
    assert_allclose(model.cv_scores_, expected, rtol=1e-6)
    assert_allclose(model.coef_, Ridge(model.alpha_).fit(X, Y).coef_, atol=1e-9)


def test_groups_positive_and_iterative_folds(rng, monkeypatch):
    X, y = noisy(rng, 80, 6)
    groups = np.arange(80) % 7
    for positive in (True, False):
        plain = [Ridge(alpha, positive=positive) for alpha in ALPHAS]
        expected = [cross_val_score(m, X, y, groups=groups, cv=GroupKFold(3)).mean() for m in plain]
        monkeypatch.setattr(memory, "fits", lambda _, fits=positive: fits)
        model = RidgeCV(ALPHAS, cv=GroupKFold(3), positive=positive)
        assert_allclose(
            model.fit(sparse.csr_array(X), y, groups=groups).cv_scores_, expected, rtol=1e-6
        )


@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"scoring": "accuracy"}])
def test_the_classifier_follows_scikit_learn(options):
    X, y = blobs(90, 4, gap=0.7, classes=3)
    ours = RidgeClassifierCV(ALPHAS, **options).fit(X, y)
    theirs = linear_model.RidgeClassifierCV(ALPHAS, **options).fit(X, y)
    assert (ours.alpha_, ours.best_score_) == (theirs.alpha_, pytest.approx(theirs.best_score_))
    assert_allclose(ours.coef_, theirs.coef_)


@pytest.mark.parametrize("shape", [(80, 30), (40, 200)])
def test_the_default_grid_follows_the_units(rng, shape):
    X, y = noisy(rng, *shape)
    plain = RidgeCV().fit(X, y)
    large = RidgeCV().fit(1e6 * X, y)
    assert len(plain.alphas_) == 100
    assert large.alpha_ == pytest.approx(1e12 * plain.alpha_)
    finest = RidgeCV(np.geomspace(1e-6, 1e9, 2000)).fit(X, y)
    assert plain.best_score_ == pytest.approx(finest.best_score_, rel=2e-3)


@pytest.mark.parametrize("options", [{}, {"cv": 5}, {"scoring": "r2"}])
def test_one_standard_error_rule(rng, options):
    X, y = noisy(rng, 80, 20)
    model = RidgeCV(rule="1se", **options).fit(X, y)
    best = model.cv_scores_.argmax()
    within = model.cv_scores_ >= model.cv_scores_[best] - model.cv_errors_[best]
    assert model.alphas_[best] < model.alpha_ == model.alphas_[within].max()
    if not options:
        squares = RidgeCV(store_cv_results=True).fit(X, y).cv_results_
        assert_allclose(model.cv_errors_, squares.std(axis=0, ddof=1) / np.sqrt(80))


@pytest.mark.parametrize(("alphas", "edge"), [([1e4, 1e5], "lower"), ([1e-4, 1e-3], "upper")])
def test_a_choice_on_the_edge_is_reported(rng, alphas, edge):
    with pytest.warns(UserWarning, match=f"{edge} edge"):
        RidgeCV(alphas).fit(*noisy(rng, 40, 20))


def test_folds_of_one_row_choose_as_leave_one_out_does(rng):
    X, y = noisy(rng, 30, 10)
    assert RidgeCV(cv=KFold(30)).fit(X, y).alpha_ == RidgeCV().fit(X, y).alpha_
    assert RidgeCV(1).fit(X, y).alphas_.tolist() == [1]


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize(
    ("shape", "method"), [((80, 5), "generalised_svd"), ((30, 140), "dual_eigenvectors")]
)
def test_the_certificate_names_the_decomposition(rng, cv, shape, method):
    assert RidgeCV(cv=cv).fit(*noisy(rng, *shape)).certificate_.method == method


def test_a_default_grid_ignores_a_direction_that_is_only_rounding():
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 12, 3000)
    rank = (levels - levels.mean()) / levels.std()
    # The last column is a sum of the indicators, but for rounding in its twelfth digit.
    X = np.column_stack([np.eye(12)[levels], rank * (1 + 1e-12 * rng.standard_normal(3000))])
    y = np.sin(levels) + rng.standard_normal(3000)
    grid = Path(Regression(design_of(X, None, True, 1), y[:, None]), None, np.inf).grid(16)
    eigenvalues = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    assert grid.min() == pytest.approx(1e-5 * eigenvalues[10], rel=0.5)
