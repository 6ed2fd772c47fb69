import re
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from truth import blobs, dense, exact_ridge, numpy_ridge

from dualfit import LinearRegression, Ridge, RidgeClassifier, solve_least_squares, solve_ridge
from dualfit.runtime import memory

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{k}" for k in range(1, 6)]


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(data_folder, stored, name):
    lines = (data_folder / "nist" / f"{name}.dat").read_text().splitlines()
    head, data = "\n".join(lines[:60]), np.loadtxt(lines[60:])
    coef, errors = np.array(re.findall(r"^ +B\d+ +(\S+) +(\S+)", head, re.M), float).T
    has_intercept, X = not name.startswith("NoInt"), data[:, 1:]
    if name != "Longley":
        X = X ** np.arange(1, len(coef) + 1 - has_intercept)
    summary = LinearRegression(fit_intercept=has_intercept).fit(stored(X), data[:, 0]).summary()
    assert_allclose(summary.coef, coef, rtol=1e-7 if name == "Filip" else 1e-12)
    assert_allclose(
        summary.std_error,
        errors,
        rtol=1e-7 if name == "Filip" else 1e-11,
        atol=1e-13 * (not errors.any()),
    )
    assert summary.r_squared == pytest.approx(
        float(re.search(r"R-Squared +(\S+)", head)[1]), rel=1e-9
    )


def test_the_prostate_table(data_folder):
    table = pd.read_csv(data_folder / "regression" / "prostate.csv")
    train, X = table["train"].astype(str).str.startswith("T"), table.iloc[:, :8]
    X = (X - X.mean()) / X.std()
    model = LinearRegression().fit(X[train], table["lpsa"][train])
    expected = [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267]
    assert_allclose(model.summary().coef, expected, atol=5e-4)
    assert np.mean((model.predict(X[~train]) - table["lpsa"][~train]) ** 2) == pytest.approx(
        0.521, abs=5e-4
    )
    assert "lcavol" in str(model.summary())


@st.composite
def awkward(draw, most_rows=14):
    """Mixed units, offsets, repeated columns and weights."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, k = draw(st.integers(2, most_rows)), draw(st.integers(1, 5))
    scales = 10.0 ** np.array(draw(st.lists(st.integers(-8, 9), min_size=k, max_size=k)))
    offsets = draw(st.lists(st.sampled_from([0, 0, 1, 1e4, 1e9]), min_size=k, max_size=k))
    Z = rng.standard_normal((n, k))
    # A column that varies by less than about 1e-11 of its size has tests of its own.
    X = Z * np.maximum(scales, 1e-11 * np.array(offsets)) + offsets
    X = np.hstack([X, X[:, draw(st.lists(st.integers(0, k - 1), max_size=2))]])
    y = Z.sum(axis=1) + rng.standard_normal(n) + draw(st.sampled_from([0, 1e6]))
    return X, y, np.append(1, rng.choice([0, 0.5, 1, 3], n - 1)) if draw(st.booleans()) else None


def assert_same_model(X, coef, intercept, expected, rtol):
    """Each coefficient, to the accuracy with which it shows in the fit and in the norm."""
    spreads, (right, right_intercept) = X.std(axis=0), expected
    assert_allclose(
        coef * spreads, right * spreads, atol=rtol * abs(right * spreads).max() + 1e-25, rtol=0
    )
    assert_allclose(coef, right, atol=1e3 * rtol * abs(right).max() + 1e-25, rtol=0)
    slack = abs(X.mean(axis=0)) @ abs(coef - right) + rtol * abs(X.mean(axis=0)) @ abs(right)
    assert intercept == pytest.approx(right_intercept, rel=rtol, abs=2 * slack + 1e-14)


@given(awkward(), st.sampled_from([0, 0, 1e-9, 1, 1e6]))
def test_exact_whatever_the_units(stored, data, alpha):
    X, y, weights = data
    with warnings.catch_warnings():
        if (abs(X.mean(axis=0)) > 1e8 * X.std(axis=0)).any():  # no float64 intercept is exact
            warnings.simplefilter("ignore", ConvergenceWarning)
        model = Ridge(alpha).fit(stored(X), y, weights)
    assert_same_model(X, model.coef_, model.intercept_, exact_ridge(X, y, alpha, weights), 1e-11)


@given(awkward(), st.sampled_from([1e-3, 1, 100]), st.integers(0, 4))
def test_penalty_factors_are_exact(data, alpha, free):
    X, y, weights = data
    factors = np.arange(1.0, X.shape[1] + 1) * (np.arange(X.shape[1]) != free)
    model = Ridge(alpha, penalty_factor=factors).fit(X, y, weights)
    assert_same_model(
        X, model.coef_, model.intercept_, exact_ridge(X, y, alpha, weights, factors), 1e-9
    )


@given(awkward(30), st.sampled_from([0, 1]), st.integers(1, 7))
def test_partial_fit_is_one_fit(stored, data, alpha, size):
    (X, y, _), model = data, Ridge(alpha)
    for start in range(0, len(y), size):
        model.partial_fit(stored(X[start : start + size]), y[start : start + size])
    assert_same_model(X, model.coef_, model.intercept_, exact_ridge(X, y, alpha), 1e-8)


@pytest.mark.parametrize("positive", [False, True])
def test_partial_fit_continues_a_fit(rng, positive):
    X, Y, weights = rng.random((90, 4)) + 1e6, rng.random((90, 2)), rng.random(90)
    whole = Ridge([1.0, 3.0], positive=positive).fit(X, Y, weights)
    model = Ridge([1.0, 3.0], positive=positive).fit(X[:50], Y[:50], weights[:50])
    model.partial_fit(X[50:], Y[50:], weights[50:])
    assert_allclose(model.coef_, whole.coef_, atol=1e-10)
    assert_allclose(model.predict(X), whole.predict(X), atol=1e-8)
    assert model.certificate_.primal == pytest.approx(whole.certificate_.primal, rel=1e-10)


def test_money_beside_a_flag(rng, stored):
    X = np.c_[rng.integers(0, 10**7, 40), rng.integers(0, 2, 40)].astype(float)
    model = LinearRegression().fit(stored(X), X @ [2.0**-20, 5] + 3)
    assert_allclose([*model.coef_, model.intercept_], [2.0**-20, 5, 3], rtol=1e-14)


def test_a_million_rows_of_float32(rng, stored):
    X = rng.integers(2000, 9000, (10**6, 2))
    model = LinearRegression().fit(stored(X.astype("f4")), (X @ [2, -3] + 1).astype("f4"))
    assert_allclose([*model.coef_, model.intercept_], [2, -3, 1], rtol=1e-9)


@pytest.mark.parametrize("n", [31, 300_000])
def test_one_hot_columns_get_the_minimum_norm(rng, stored, n):
    groups = np.arange(n) % 3
    y = np.array([1.0, 2, 6])[groups] + 0.1 * rng.standard_normal(n)
    means = np.array([y[groups == k].mean() for k in range(3)])
    model = LinearRegression().fit(stored(np.eye(3)[groups]), y)
    assert_allclose(
        [*model.coef_, model.intercept_], [*means - means.mean(), means.mean()], rtol=1e-9
    )
    assert model.rank_ == 2
    assert np.isnan(model.summary().std_error).all()


def test_the_same_temperature_in_two_units_is_one_column(rng):
    celsius = 20 + rng.random(50)
    model = LinearRegression().fit(
        np.c_[celsius, celsius + 273.15], 2 * celsius + rng.random(50) / 100
    )
    assert_allclose(model.coef_, [1, 1], atol=0.01)


@pytest.mark.parametrize("power", [2, 5, 8])
def test_a_large_ill_conditioned_problem(stored, power):
    X = np.tile(np.arange(1.0, 41)[:, None] ** np.arange(1, power + 1), (3000, 1))
    y = np.tile(np.sin(np.arange(40.0)), 3000)
    assert_allclose(
        LinearRegression().fit(stored(X), y).coef_, exact_ridge(X[:40], y[:40])[0], rtol=1e-9
    )


@pytest.mark.parametrize("shape", [(3000, 450), (450, 900), (40, 300), (20_000, 12)])
@pytest.mark.parametrize("alpha", [0, 2.0, [0.5, 20]])
@pytest.mark.parametrize("order", ["C", "F"])
def test_tall_and_wide_with_weights_and_offsets(rng, shape, alpha, order):
    X = np.array(rng.standard_normal(shape) + 100 * (rng.random(shape[1]) < 0.1), order=order)
    Y, weights = rng.standard_normal((shape[0], 2)), rng.uniform(0.2, 3, shape[0])
    model = Ridge(alpha).fit(X, Y, weights)
    for j, lam in enumerate(np.broadcast_to(alpha, 2)):
        coef, intercept = numpy_ridge(X, Y[:, j], lam, weights)
        assert_allclose(model.coef_[j], coef, atol=1e-10 * abs(coef).max())
        assert model.intercept_[j] == pytest.approx(intercept, abs=1e-8)
    squares = weights @ (Y - model.predict(X)) ** 2 + np.array(alpha) * (model.coef_**2).sum(axis=1)
    assert model.certificate_.primal == pytest.approx(squares.sum() / 2, rel=1e-9, abs=1e-15)
    if alpha:
        assert_allclose(model.dual_coef_.T @ X, model.coef_, atol=1e-8)


@pytest.mark.parametrize("alpha", [0, 1e-3])
@pytest.mark.parametrize("trouble", ["repeated rows", "low rank", "unpenalised", "no weight"])
def test_wide_problems_that_the_dual_cannot_carry(rng, stored, alpha, trouble):
    X, y, factors, weights = rng.standard_normal((20, 150)), rng.standard_normal(20), None, None
    if trouble == "repeated rows":
        X[10:] = X[:10]
    elif trouble == "low rank":
        X = X[:, :4] @ rng.standard_normal((4, 150))
    elif trouble == "no weight":
        weights = np.arange(20) % 3
    elif alpha:
        factors = np.arange(150) // 3
    model = Ridge(alpha, penalty_factor=factors).fit(stored(X), y, weights)
    coef, intercept = numpy_ridge(X, y, alpha, weights, factors)
    assert_allclose([*model.coef_, model.intercept_], [*coef, intercept], atol=1e-8)


@pytest.mark.parametrize("alpha", [0, 1])
def test_wide_with_mixed_units(rng, stored, alpha):
    X, y = rng.standard_normal((6, 7)) * [1e9, 1e9, 1, 1, 1e-3, 1, 1e5], rng.standard_normal(6)
    padded = np.hstack([X, np.zeros((6, 120))])
    model = Ridge(alpha).fit(stored(padded), y)
    assert_same_model(X, model.coef_[:7], model.intercept_, exact_ridge(X, y, alpha), 1e-9)


@pytest.mark.parametrize(
    ("shape", "alpha"), [((900, 300), 1), ((300, 900), 1), ((900, 300), 0), ((100, 900), 0)]
)
@pytest.mark.parametrize("layout", [sparse.csr_array, dense])
def test_conjugate_gradients_take_over_when_memory_is_short(rng, monkeypatch, shape, alpha, layout):
    monkeypatch.setattr(memory, "fits", lambda _: False)
    X = sparse.random_array(shape, density=0.05, random_state=rng).toarray()
    X[:, 0], X[:, 1] = 1e6 + rng.random(shape[0]), 0.3
    Y, weights = rng.standard_normal((shape[0], 2)), rng.uniform(0.5, 2, shape[0])
    model = Ridge(alpha).fit(layout(X), Y, weights)
    assert model.solver_ == "sparse_cg"
    assert_allclose(model.coef_.T, numpy_ridge(X, Y, alpha, weights)[0], atol=1e-6)
    if alpha:
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            early = Ridge(alpha, max_iter=3).fit(layout(X), Y, weights).certificate_
        assert early.dual <= model.certificate_.primal < early.primal


@pytest.mark.parametrize("shape", [(40, 8), (30, 150)])
@pytest.mark.parametrize("alpha", [1e-3, 5])
def test_positive_matches_nnls(rng, stored, shape, alpha):
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    A = np.vstack([X - X.mean(0), alpha**0.5 * np.eye(shape[1])])
    b = np.pad(y - y.mean(), (0, shape[1]))
    assert_allclose(
        Ridge(alpha, positive=True).fit(stored(X), y).coef_, optimize.nnls(A, b)[0], atol=1e-9
    )
    plain = LinearRegression(positive=True).fit(stored(X), y)
    assert plain.coef_.min() >= 0
    best = optimize.nnls(A[: len(y)], b[: len(y)])[1] ** 2 / 2
    assert plain.certificate_.primal == pytest.approx(best, abs=1e-9)


def test_the_textbook_checks(rng):
    D, x = rng.standard_normal((12, 4)), rng.standard_normal((12, 3))
    assert_allclose(solve_least_squares(D, x).coef, np.linalg.inv(D.T @ D) @ D.T @ x)
    assert_allclose(solve_least_squares(D.T, x[:4, 0]).coef, np.linalg.pinv(D.T) @ x[:4, 0])
    for lam, h in zip([3, 0, 10], solve_ridge(D, x, [3, 0, 10]).coef, strict=True):
        assert_allclose((D.T @ D + lam * np.eye(4)) @ h, D.T @ x)
    assert solve_ridge([[1.0]], [6.0], 2).coef.tolist() == [2.0]
    close, signal = [[1, 1], [1, 1.001]], [1, 0.001]
    assert_allclose(solve_least_squares(close, signal).coef, [1000, -999])
    assert abs(solve_ridge(close, signal, 0.01).coef).max() < 1


def test_summary_against_the_formulas(rng):
    x, counts = rng.random(30), rng.integers(1, 4, 30)
    y = x + rng.random(30)
    line = stats.linregress(x.repeat(counts), y.repeat(counts))
    summary = LinearRegression().fit(x[:, None], y, counts).summary()
    assert_allclose(summary.std_error, [line.intercept_stderr, line.stderr])
    assert_allclose([summary.p[1], summary.r_squared], [line.pvalue, line.rvalue**2])
    assert_allclose(
        summary.interval[1], stats.t.interval(0.95, counts.sum() - 2, line.slope, line.stderr)
    )
    _, covariance = np.polyfit(x, y, 1, w=np.sqrt(counts / 7), cov=True)
    precision = LinearRegression().fit(x[:, None], y, counts / 7).summary()
    assert_allclose(precision.std_error[::-1] ** 2, covariance.diagonal())


@pytest.mark.parametrize("shape", [(40, 5), (20, 150)])
def test_ridge_summary_and_singular_values(rng, shape):
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    values = np.linalg.svd(X - X.mean(0), compute_uv=False)
    assert_allclose(LinearRegression().fit(X, y).singular_, values, atol=1e-12)
    model, values = Ridge(7).fit(X, y), values[values > 1e-9]
    assert_allclose(model.summary().shrinkage, values**2 / (values**2 + 7))
    assert model.summary().effective_df == pytest.approx((values**2 / (values**2 + 7)).sum())
    assert model.summary().r_squared == pytest.approx(model.score(X, y))


def test_a_column_name_cannot_steer_the_terminal(rng):
    X = pd.DataFrame({"\x1b[2J": rng.random(9)})
    assert "\x1b" not in str(LinearRegression().fit(X, rng.random(9)).summary())


@pytest.mark.parametrize("labels", ["two", "three", "several a row"])
def test_the_classifier_follows_scikit_learn(labels):
    X, y = blobs(91, 3, classes=2 if labels == "two" else 3)
    y = np.c_[y > 0, y == 1].astype(int) if labels == "several a row" else y
    ours = RidgeClassifier(class_weight="balanced").fit(X, y)
    theirs = linear_model.RidgeClassifier(class_weight="balanced").fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-12)
    assert (ours.predict(X) == theirs.predict(X)).all()


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32, lambda X: X[:, ::2]])
def test_a_tall_fit_makes_no_copy_of_X(rng, form):
    X, y = form(rng.random((100_000, 160)) + 50), rng.random(100_000)
    Ridge().fit(X[:50], y[:50])
    tracemalloc.start()
    Ridge(n_jobs=2).fit(X, y, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("rows", [2, 3, 4])
def test_positive_on_tiny_wide_problems_with_perfect_fits(rows):
    for seed in range(1000):
        rng = np.random.RandomState(seed)
        X, y = rng.randn(rows, 5), rng.randn(rows)
        model = LinearRegression(positive=True).fit(X, y)
        # SciPy 1.13's nnls gives up on some of these.
        peer = optimize.lsq_linear(X - X.mean(axis=0), y - y.mean(), (0, np.inf), "bvls", 1e-14)
        best = np.linalg.norm(peer.fun)
        assert np.linalg.norm(y - model.predict(X)) <= best + 1e-7


@pytest.mark.parametrize("store", [np.asarray, np.float32, np.asfortranarray, sparse.csr_array])
def test_large_predictions_are_float64_and_notice_nan_at_a_zero_coefficient(rng, store):
    X = rng.integers(1, 9, (40_000, 8)) * 1.0
    model = LinearRegression().fit(X[:50], rng.standard_normal(50))
    model.coef_[3] = 0
    assert_allclose(model.predict(store(X)), X @ model.coef_ + model.intercept_, atol=1e-13)
    X[-1, 3] = np.nan
    with pytest.raises(ValueError, match="X contains NaN"):
        model.predict(store(X))


def test_wide_sparse_rows_with_a_raw_column_are_not_filled_in(rng, monkeypatch):
    monkeypatch.delattr("dualfit.data.local.LocalMatrix.dense")
    X = sparse.random_array((500, 9000), density=0.004, random_state=rng)
    X, Y = sparse.hstack([X, rng.lognormal(11, 1, (500, 1))], "csr"), rng.standard_normal((500, 12))
    model = Ridge().fit(X, Y)
    assert_allclose((X.T @ (Y - model.predict(X)))[:-1], model.coef_.T[:-1], atol=1e-6)


def test_conjugate_gradients_are_certified_beside_a_raw_column(rng):
    words, raw = (
        sparse.random_array((3000, 9000), density=0.004, random_state=rng),
        rng.random((3000, 1)),
    )
    X, y = sparse.hstack([words, 1e8 * raw], "csr"), rng.standard_normal(3000) + raw[:, 0]
    model = Ridge(0.1, max_iter=600).fit(X, y)
    assert (model.solver_, model.certificate_.converged) == ("sparse_cg", True)
    assert_allclose(words.T @ (y - model.predict(X)), 0.1 * model.coef_[:-1], atol=1e-6)


@pytest.mark.parametrize("targets", [2, 11])
def test_many_targets_share_the_passes_of_conjugate_gradients(rng, targets, monkeypatch):
    monkeypatch.setattr(memory, "fits", lambda _: False)
    X = rng.standard_normal((3000, 700)) * (rng.random((3000, 700)) < 0.2) + (np.arange(700) == 5)
    Y, weights = rng.standard_normal((3000, targets)), rng.uniform(0.5, 2, 3000)
    Y[:, 1], alphas = 3, np.geomspace(0.1, 1e4, targets)  # so they end at different steps
    found = Ridge(alphas).fit(sparse.csr_array(X), Y, weights)
    A = X - np.average(X, 0, weights)
    G, cross = A.T * weights @ A, A.T * weights @ Y
    for h, alpha, right in zip(found.coef_, alphas, cross.T, strict=True):
        assert_allclose(h, np.linalg.solve(G + alpha * np.eye(700), right), atol=1e-8)
    assert found.n_iter_.max() > 5


def test_summary_reads_weights_and_confidence_as_asked(rng):
    X, y, weights = rng.standard_normal((20, 2)), rng.standard_normal(20), rng.integers(1, 4, 20)
    model, A = LinearRegression().fit(X, y, weights), np.c_[np.ones(20), X]
    variances = np.linalg.inv(A.T * weights @ A).diagonal() * (
        weights @ (y - model.predict(X)) ** 2
    )
    for reading, freedom in [("precision", 17), ("frequency", weights.sum() - 3)]:
        found = model.summary(confidence=0.8, weights=reading)
        width = 2 * stats.t.ppf(0.9, freedom) * np.sqrt(variances / freedom)
        assert_allclose(np.ptp(found.interval, axis=1), width)
