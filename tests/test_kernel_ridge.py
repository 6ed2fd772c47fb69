import numpy as np
import pandas as pd
import pytest
from dask import array as da
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import kernel_ridge
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from truth import kernel_matrix

from dualfit import KernelRidge, KernelRidgeCV, Ridge, RidgeCV
from dualfit.estimators import kernel_ridge as single
from dualfit.estimators import kernel_ridge_cv as estimators
from dualfit.least_squares.kernel_operator import Operator
from dualfit.runtime import memory
from dualfit.runtime.watch import Watch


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


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("kernel", "d"), [("rbf", 1), ("rbf", 6), ("sigmoid", 3)])
def test_leave_one_out_equals_refitting(rng, intercept, kernel, d):
    (X, y), weights, alphas = wavy(rng, 60, d), rng.uniform(0.5, 2, 60), [0.001, 3]
    model = KernelRidgeCV(alphas, [0.2], kernel=kernel, fit_intercept=intercept).fit(X, y, weights)
    K = kernel_matrix(kernel, X, X, 0.2, coef0=1)
    for alpha, score in zip(alphas, model.cv_results_["mean_test_score"], strict=True):
        errors = []
        for i in range(60):
            rest = np.arange(60) != i
            a, b = bordered(K[rest][:, rest], y[rest], alpha, weights[rest], intercept)
            errors.append(y[i] - K[i, rest] @ a - b)
        assert -score == pytest.approx(np.average(np.square(errors), weights=weights), rel=1e-6)


@pytest.mark.parametrize("iterative", [False, True])
@pytest.mark.parametrize("scoring", [None, "r2"])
def test_k_fold_scores_are_those_of_a_grid_search(rng, monkeypatch, iterative, scoring):
    (X, Y), grid = wavy(rng, 150, 3, (2,)), {"alpha": np.geomspace(0.01, 10, 10), "gamma": [0.1, 1]}
    cv = KFold(5, shuffle=True, random_state=0)
    theirs = GridSearchCV(
        kernel_ridge.KernelRidge(kernel="rbf"),
        grid,
        cv=cv,
        scoring=scoring or "neg_mean_squared_error",
    )
    monkeypatch.setattr(memory, "fits", lambda _: not iterative)
    monkeypatch.setattr(estimators, "MOST_LEFT_OUT_ROWS", 100)
    ours = KernelRidgeCV(*grid.values(), scoring=scoring).fit(X, Y)
    assert_allclose(
        ours.cv_results_["mean_test_score"],
        theirs.fit(X, Y).cv_results_["mean_test_score"],
        rtol=1e-6,
    )
    assert {"alpha": ours.alpha_, "gamma": ours.gamma_} == theirs.best_params_
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)


@pytest.mark.filterwarnings("ignore:The chosen alpha")
def test_the_linear_search_equals_ridge_cv(rng):
    X, y = wavy(rng, 60)
    ours = KernelRidgeCV([0.1, 9, 1e4], kernel="linear", fit_intercept=True)
    theirs = RidgeCV([0.1, 9, 1e4])
    assert_allclose(
        ours.fit(X + 1e6, y).cv_results_["mean_test_score"], theirs.fit(X, y).cv_scores_
    )


def test_the_default_grid_finds_a_good_model(rng):
    X = 1e4 * rng.random((300, 1))
    with pytest.warns(UserWarning, match="alpha, .* is on the edge"):  # as y has no noise
        model = KernelRidgeCV().fit(X, np.sin(X[:, 0] / 300))
    assert model.best_score_ > -1e-4
    assert len(set(model.cv_results_["param_gamma"])) > 5


@pytest.mark.parametrize("options", [{"kernel": "chi2"}, {"kernel": "poly", "degree": 2.5}])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_gamma_by_name_for_the_kernels_of_scikit_learn(rng, options):
    X, y = rng.random((20, 3)), rng.random(20)
    named, given = (KernelRidge(gamma=g, **options).fit(X, y) for g in ("scale", 1 / 3 / X.var()))
    assert_allclose(named.predict(X), given.predict(X))


def test_the_linear_grid_reaches_the_columns_of_small_units(rng):
    X = np.c_[rng.standard_normal((200, 3)), rng.lognormal(12, 1, 200)]
    y = X[:, 0] + rng.standard_normal(200) / 10
    assert KernelRidgeCV(kernel="linear").fit(X, y).score(X, y) > 0.98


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


class Hurried(Watch):
    """It has time for short steps only, and never expires."""

    def expired(self, reserve=0.0):
        return reserve > 1e6

    def affords(self, work):
        return work < 1e6


@pytest.mark.parametrize("options", [{"alpha": 0}, {"kernel": "sigmoid"}])
def test_a_factor_that_cannot_end_in_time_is_not_started(rng, monkeypatch, options):
    X, y = wavy(rng, 300)
    monkeypatch.setattr(single, "Watch", Hurried)
    monkeypatch.setattr(Operator, "kernel_block", None)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = KernelRidge(**{"kernel": "rbf"} | options, fit_intercept=True).fit(X, y)
    assert_allclose(model.predict(X), y.mean())
    assert model.certificate_.primal == pytest.approx(300 * y.var() / 2)


def test_iterations_stand_in_for_a_factor_that_cannot_end_in_time(rng, monkeypatch):
    X, y = wavy(rng, 300)
    right = KernelRidge(kernel="rbf").fit(X, y).predict(X)
    monkeypatch.setattr(single, "Watch", Hurried)
    monkeypatch.setattr(Operator, "kernel_block", None)
    assert_allclose(KernelRidge(kernel="rbf").fit(X, y).predict(X), right, atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_a_search_starts_no_decomposition_that_cannot_end_in_time(rng, monkeypatch, kernel):
    X, y = wavy(rng, 300)
    monkeypatch.setattr(estimators._Deadline, "affords", lambda self, work: False)
    monkeypatch.setattr(estimators._Deadline, "silent", Hurried)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = KernelRidgeCV(kernel=kernel).fit(X, y)
    assert np.isnan(model.cv_results_["mean_test_score"]).all()
    assert model.certificate_.converged


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_leave_one_out_equals_refitting_with_extreme_weights(rng, kernel, intercept):
    (X, y), weights = wavy(rng, 25), 10 ** rng.uniform(-8, 8, 25)
    X = X * [1e4, 1, 1] if kernel == "poly" else X
    options, predicted = {"kernel": kernel, "fit_intercept": intercept}, []

    def scorer(model, X, y):
        predicted.append(model.predict(X))
        return 0.0

    KernelRidgeCV([0.1], [1.0], scoring=scorer, **options).fit(X, y, weights)
    for i in range(25):
        refit = KernelRidge(0.1, gamma=1.0, **options).fit(X, y, weights * (np.arange(25) != i))
        assert predicted[0][i] == pytest.approx(refit.predict(X[[i]])[0], rel=1e-5)


def test_folds_and_scorers_as_in_scikit_learn(rng):
    X, y = wavy(rng, 40)
    frame, weights = pd.DataFrame(X, columns=list("abc")), np.r_[np.zeros(10), np.ones(30)]

    class ByName:
        def split(self, X, y, groups):
            is_low = X["a"].to_numpy() < 0
            yield tuple(range(10, 40)), tuple(range(10))  # its test rows have no weight
            yield tuple(np.flatnonzero(is_low)), tuple(np.flatnonzero(~is_low))

    model = KernelRidgeCV([1.0], [0.5], cv=ByName(), scoring="neg_max_error")
    train, test = ((X[:, 0] < 0) == side for side in (True, False))
    refit = kernel_ridge.KernelRidge(kernel="rbf", gamma=0.5).fit(X, y, weights * train)
    errors = abs(y - refit.predict(X))[test & (weights > 0)]
    assert model.fit(frame, y, weights).best_score_ == pytest.approx(-errors.max())


def test_a_linear_kernel_has_dual_coefficients_on_dask(rng):
    X, y = wavy(rng, 50_000)
    model = KernelRidge(2.0).fit(da.from_array(X, 20_000), da.from_array(y, 20_000))
    assert_allclose(model.dual_coef_, (y - model.predict(X)) / 2, atol=1e-10)
