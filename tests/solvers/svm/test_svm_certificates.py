"""Every SVM's certificate is about the model that the user holds, whatever cuts the fit short."""

import math
from unittest import mock

import differential_svm
import numpy as np
import pytest
from differential_svm import verify
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from truth import blobs

from dualfit import SVC, SVCCV, SVR, LinearSVC, LinearSVR, NuSVC, OneClassSVM
from dualfit.estimators import lazy
from dualfit.kernels.features import FeatureKernel
from dualfit.runtime.budget import Budget
from dualfit.solvers.svm import products
from dualfit.solvers.svm.linear import newton_system

LINEAR = [
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVC(loss="hinge", fit_intercept=False),
    LinearSVC(penalty="l1"),
    SVC(kernel="linear"),
    LinearSVR(),
    LinearSVR(epsilon=0.1, loss="squared_epsilon_insensitive"),
    SVR(kernel="linear"),
]


@pytest.mark.parametrize("seed", [61, 398, 4112, 4678])
def test_awkward_cases_where_nanoseconds_once_led_the_steps_astray(seed):
    assert differential_svm.check(seed) == "converged"


@pytest.mark.parametrize("C", [1e3, 1e6, 1e10, math.inf])
@pytest.mark.parametrize(("rows", "classes"), [(300, 10), (900, 2)])
def test_the_primal_is_the_models_own_at_a_large_price(C, rows, classes):
    X, y = (part[:rows] for part in load_digits(return_X_y=True))
    model = SVC(C=C, gamma=5e-4).fit(X, y % classes)
    verify(model, X, y % classes)


@pytest.mark.parametrize("model", [SVC(C=1e5, gamma=0.1), SVR(C=1e4, gamma=0.1)], ids=repr)
def test_rounds_aim_beyond_the_margin(rng, model):
    X = rng.standard_normal((2100 if isinstance(model, SVC) else 1050, 12))
    y = np.sin(X[:, 0]) + X[:, 1]
    y = 1 * (y > 0) if isinstance(model, SVC) else y
    verify(model.fit(X, y), X, y)


@pytest.mark.parametrize("machine", [SVC, SVR, SVCCV])
def test_a_polynomial_of_raw_columns_is_solved_on_its_terms(rng, machine):
    X = rng.uniform([200, 0], [20_000, 20], (300, 2))
    y = (X[:, 0] / 1e4) ** 2 + X[:, 1] / 10
    y = y if machine is SVR else y > np.median(y)
    options = {"Cs": [1], "gammas": [1]} if machine is SVCCV else {"gamma": 1}
    model = machine(kernel="poly", degree=2, coef0=1, **options).fit(X, y)
    assert model.score(X, y) > 0.98
    assert getattr(model, "best_score_", 1) > 0.95


def timestamps(rng, unit, noise):
    Z, seconds = rng.standard_normal((500, 5)), 1.7e9 + rng.integers(3e7, size=500)
    y = (seconds - seconds.mean()) / 1e7 + noise * (Z[:, 0] + rng.standard_normal(500))
    return np.c_[Z, seconds * unit], y


@pytest.mark.parametrize("model", LINEAR, ids=repr)
@pytest.mark.parametrize("unit", [1, 1e9])
@pytest.mark.parametrize("kind", ["noisy", "exact", "alone", "one-hot"])
def test_linear_machines_beside_timestamps(rng, model, unit, kind):
    X, y = timestamps(rng, unit, kind != "exact")
    y = 1 * (y > 0) if hasattr(model, "decision_function") else y
    X = X[:, -1:] if kind == "alone" else X
    X = np.c_[np.eye(100)[rng.integers(100, size=500)], X] if kind == "one-hot" else X
    verify(clone(model).fit(sparse.csr_array(X) if kind == "one-hot" else X, y), X, y)


@pytest.mark.parametrize("model", [LinearSVC(), LinearSVC(loss="hinge")], ids=repr)
def test_nanoseconds_in_shards(rng, monkeypatch, model):
    array = pytest.importorskip("dask.array")
    monkeypatch.setattr(lazy, "SMALL_VALUES", 0)
    X, y = timestamps(rng, 1e9, 1)
    y = 1 * (y > 0)
    verify(model.fit(array.from_array(X, (250, -1)), y), X, y)
    best = clone(model).fit(X, y).certificate_.primal
    assert model.dual_coef_ is None
    assert best * (1 - 1e-4) <= model.certificate_.dual <= best * (1 + 1e-9)


@pytest.mark.parametrize("model", [LinearSVR(), SVR(kernel="linear", epsilon=0)], ids=repr)
def test_an_exact_fit_has_a_small_relative_gap(rng, model):
    X = 1e9 * rng.standard_normal((200, 3))
    y = X @ [1e-9, 2e-9, 3e-9]
    assert abs(model.fit(X, y).predict(X) - y).max() < 1e-12
    assert model.certificate_.relative_gap <= model.tol


@pytest.mark.parametrize("model", [SVC(gamma=0.1), LinearSVC(), LinearSVC("l1")], ids=repr)
def test_machines_whose_turn_never_comes_are_certified_too(model):
    X, y = blobs(1000, 3, classes=25 if isinstance(model, SVC) else 5)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = clone(model).set_params(time_limit=1e-9).fit(X, y)
    assert not (model.n_iter_[-1] if isinstance(model, SVC) else model.coef_[1:].any())
    verify(model, X, y)


@pytest.mark.parametrize("model", [OneClassSVM(), NuSVC(), NuSVC(probability=True)])
@pytest.mark.parametrize("n", [1000, 4000])
def test_a_start_is_not_measured_past_the_deadline(monkeypatch, model, n):
    X, y = blobs(n, 3, gap=2)
    monkeypatch.setattr(products, "SHORT_WORK", 1e6)
    sweep = mock.patch.object(FeatureKernel, "symmetric_matvec")
    with sweep as swept, pytest.warns(ConvergenceWarning, match="time_limit.*no time to compute"):
        model = clone(model).set_params(time_limit=1e-9).fit(X, y)
    assert not swept.called
    assert np.isnan([model.certificate_.primal, model.certificate_.dual]).all()
    assert np.isfinite(getattr(model, "predict_proba", model.predict)(X)).all()


def test_a_product_in_chunks_is_the_same(monkeypatch):
    X, _ = blobs(2500, 3)
    monkeypatch.setattr(products, "SHORT_WORK", 1e6)
    monkeypatch.setattr(products, "SLOW_WORK_RATE", 1.0)
    model = OneClassSVM(gamma=0.3, time_limit=1e4).fit(X)
    verify(model, X, np.zeros(2500))


def test_a_factorisation_is_not_begun_near_the_deadline(rng, monkeypatch):
    X = rng.standard_normal((3000, 100))
    monkeypatch.setattr("dualfit.solvers.svm.linear.costs.FIRST_STEP", 1e12)
    with mock.patch.object(newton_system, "free_gram") as moments:
        y = 1 * (X[:, 0] + rng.standard_normal(3000) > 0)
        verify(LinearSVC(time_limit=1e3).fit(X, y), X, y)
    assert not moments.called


def test_the_final_fit_of_a_search_has_a_deadline(monkeypatch):
    monkeypatch.setattr(Budget, "expired", lambda self, reserve=0: self._deadline < np.inf)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        search = SVCCV(time_limit=100).fit(*blobs(2500))
    assert "time_limit" in search.certificate_.note
    assert search.best_estimator_.time_limit is None
