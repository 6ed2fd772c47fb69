"""Blocks of neighbours reach the optimum that plain NumPy confirms, on any number of threads."""

import warnings

import numpy as np
import pytest
from differential_svm import verify
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning
from truth import islands

from dualfit import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from dualfit.kernels import cells, locality
from dualfit.runtime.budget import Budget
from dualfit.solvers.svm import batch, methods
from dualfit.solvers.svm.smo import relaxation, rounds, wave

MACHINES = [
    SVC(C=30),
    NuSVC(nu=0.3),
    SVR(C=10, epsilon=0.02),
    NuSVR(C=10, nu=0.6),
    OneClassSVM(nu=0.1),
]


@pytest.fixture(autouse=True)
def steps(monkeypatch):
    """Makes small problems count as large, and counts the steps of waves and of rounds."""
    monkeypatch.setattr(batch, "plan", lambda *_: [methods.Decomposition()])
    monkeypatch.setattr(locality, "FEWEST_ROWS", 256)
    monkeypatch.setattr(cells, "CELL_ROWS", 24)
    for name, value in {"BLOCK": 64, "LARGEST_BLOCK": 128, "MANY_FREE": 100}.items():
        monkeypatch.setattr(rounds, name, value)
    monkeypatch.setattr(wave, "NEIGHBOURS", 64)
    counts = []
    improve = relaxation.Relaxation.improve

    def counted(*arguments):
        counts.append(improve(*arguments))
        return counts[-1]

    monkeypatch.setattr(relaxation.Relaxation, "improve", counted)
    return counts


def problem(model, kind="islands", n=1200):
    rng = np.random.default_rng(1)
    X = islands(n) if kind == "islands" else 0.8 * rng.random((n, 5))
    signal = np.sin(9 * X[:, -4]) + np.cos(7 * X[:, -5]) + 0.5 * rng.standard_normal(n)
    return X, signal if is_regressor(model) else (signal > 0) * 1


@pytest.mark.parametrize("kind", ["islands", "cloud"])
@pytest.mark.parametrize("model", MACHINES, ids=lambda model: type(model).__name__)
def test_waves_do_most_of_the_work_and_earn_the_certificate(model, kind, steps):
    X, y = problem(model, kind)
    model = clone(model).set_params(gamma=30.0).fit(X, y)
    assert model.certificate_.converged
    assert sum(steps) > 0.5 * np.sum(model.n_iter_)
    verify(model, X, y)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("tol", [1e-3, 1e-8])
def test_weights_sparse_rows_and_a_tight_tolerance(rng, kernel, tol, steps):
    model = SVC(C=30, kernel=kernel, gamma=20.0, tol=tol)
    X, y = problem(model)
    weights = rng.choice([0, 0.01, 1, 50], len(y))
    model.fit(sparse.csr_array(X), y, weights)
    assert sum(steps)
    verify(model, X, y, weights)


def test_a_bias_far_from_every_islands_own_is_found(steps):
    X, y = problem(SVC())
    y[X[:, -1] == 1] = 1
    y[(X[:, -2] == 1) & (np.arange(len(y)) % 9 > 0)] = 0
    model = SVC(C=30, gamma=30.0, tol=1e-6).fit(X, y)
    assert sum(steps)
    verify(model, X, y)


@pytest.mark.parametrize("kind", ["islands", "cloud"])
def test_the_threads_change_no_digit(kind):
    X, y = problem(SVC(), kind)
    one, many = (SVC(C=30, gamma=30.0, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 5))
    assert_array_equal(one.dual_coef_, many.dual_coef_)


@pytest.mark.parametrize("model", MACHINES, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("limit", ["steps", "time"])
def test_a_fit_that_is_cut_short_in_a_wave_has_feasible_multipliers(
    model, limit, steps, monkeypatch
):
    X, y = problem(model)
    model = clone(model).set_params(gamma=30.0, tol=1e-9)
    if limit == "steps":
        model.max_iter = 1500
    else:
        monkeypatch.setattr(Budget, "expired", lambda *_: sum(steps) > 0)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    assert sum(steps)
    assert limit == "time" or np.sum(model.n_iter_) == 1500
    verify(model, X, y)


def test_a_search_and_probabilities_agree_with_plain_rounds(monkeypatch, steps):
    X, y = problem(SVC())

    def answers():
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            search = SVCCV(Cs=[3, 30], gammas=[30.0], cv=3, scoring="roc_auc", tol=1e-6).fit(X, y)
        model = SVC(C=30, gamma=30.0, tol=1e-6, probability=True).fit(X, y)
        return np.append(search.cv_results_["mean_test_score"], model.predict_proba(X))

    in_waves = answers()
    assert sum(steps)
    monkeypatch.setattr(rounds, "MANY_FREE", np.inf)
    monkeypatch.setattr(locality, "FEWEST_ROWS", np.inf)
    assert_allclose(in_waves, answers(), atol=1e-4)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_rows_that_are_all_equally_far_apart_get_no_waves(rng, layout, steps):
    X = rng.standard_normal((1200, 40)) * (rng.random((1200, 40)) < 0.5)
    model = SVC(C=30).fit(layout(X), rng.integers(2, size=1200))
    assert np.count_nonzero(abs(sparse.csr_array(model.dual_coef_).data) < 30) > rounds.MANY_FREE
    assert not steps
