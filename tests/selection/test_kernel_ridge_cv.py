"""The search of `KernelRidgeCV`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import kernel_ridge
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from truth import kernel_matrix

from dualfit import KernelRidge, KernelRidgeCV, RidgeCV
from dualfit.runtime import memory
from dualfit.runtime.budget import Budget
from dualfit.selection import kernel_ridge_path
from dualfit.selection.search import SearchBudget


def wavy(rng, n, d=3, targets=()):
    X = rng.standard_normal((n, d))
    return X, np.sin(X @ rng.standard_normal((d, *targets))) + 5 + 0.1 * rng.standard_normal(
        (n, *targets)
    )


def bordered(K, y, alpha, weights, intercept):
    """(a, b) from the optimality conditions, written as one linear system."""
    n = len(y)
    border = np.full((len(y), 1), float(intercept))
    M = np.block([[K + np.diag(alpha / weights), border], [border.T, 1.0 - intercept]])
    solution = np.linalg.solve(M, np.append(y, 0))
    return solution[:n], solution[n]


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("kernel", "d"), [("rbf", 1), ("rbf", 6), ("sigmoid", 3)])
def test_leave_one_out_equals_refitting(rng, intercept, kernel, d):
    X, y = wavy(rng, 60, d)
    weights = rng.uniform(0.5, 2, 60)
    alphas = [0.001, 3]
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
    X, Y = wavy(rng, 150, 3, (2,))
    grid = {"alpha": np.geomspace(0.01, 10, 10), "gamma": [0.1, 1]}
    cv = KFold(5, shuffle=True, random_state=0)
    theirs = GridSearchCV(
        kernel_ridge.KernelRidge(kernel="rbf"),
        grid,
        cv=cv,
        scoring=scoring or "neg_mean_squared_error",
    )
    monkeypatch.setattr(memory, "fits", lambda _: not iterative)
    monkeypatch.setattr(kernel_ridge_path, "MOST_LEFT_OUT_ROWS", 100)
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
    with pytest.warns(UserWarning, match="alpha, .* is on the lower edge"):  # as y has no noise
        model = KernelRidgeCV().fit(X, np.sin(X[:, 0] / 300))
    assert model.best_score_ > -1e-4
    assert len(set(model.cv_results_["param_gamma"])) > 5


def test_the_linear_grid_reaches_the_columns_of_small_units(rng):
    X = np.c_[rng.standard_normal((200, 3)), rng.lognormal(12, 1, 200)]
    y = X[:, 0] + rng.standard_normal(200) / 10
    assert KernelRidgeCV(kernel="linear").fit(X, y).score(X, y) > 0.98


class Hurried(Budget):
    """It has time for short steps only, and never expires."""

    def expired(self, reserve=0.0):
        return reserve > 1e6

    def affords(self, work):
        return work < 1e6


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_a_search_starts_no_decomposition_that_cannot_end_in_time(rng, monkeypatch, kernel):
    X, y = wavy(rng, 300)
    monkeypatch.setattr(SearchBudget, "affords", lambda self, work: False)
    monkeypatch.setattr(SearchBudget, "silent", Hurried)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = KernelRidgeCV(kernel=kernel).fit(X, y)
    assert np.isnan(model.cv_results_["mean_test_score"]).all()
    assert model.certificate_.converged


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_leave_one_out_equals_refitting_with_extreme_weights(rng, kernel, intercept):
    X, y = wavy(rng, 25)
    weights = 10 ** rng.uniform(-8, 8, 25)
    X = X * [1e4, 1, 1] if kernel == "poly" else X
    options = {"kernel": kernel, "fit_intercept": intercept}
    predicted = []

    def scorer(model, X, y):
        predicted.append(model.predict(X))
        return 0.0

    KernelRidgeCV([0.1], [1.0], scoring=scorer, **options).fit(X, y, weights)
    for i in range(25):
        refit = KernelRidge(0.1, gamma=1.0, **options).fit(X, y, weights * (np.arange(25) != i))
        assert predicted[0][i] == pytest.approx(refit.predict(X[[i]])[0], rel=1e-5)


def test_folds_and_scorers_as_in_scikit_learn(rng):
    X, y = wavy(rng, 40)
    frame = pd.DataFrame(X, columns=list("abc"))
    weights = np.r_[np.zeros(10), np.ones(30)]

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
