"""Each method of the kernel machines, forced on the same problems and held to plain NumPy."""

import numpy as np
import pytest
from differential_svm import verify
from numpy.testing import assert_allclose
from sklearn.base import clone, is_regressor
from truth import blobs

from dualfit import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from dualfit.solvers.svm import batch, methods
from dualfit.solvers.svm.smo import rounds

MACHINES = [SVC(C=10), NuSVC(nu=0.8), SVR(C=3), NuSVR(nu=0.4), OneClassSVM(nu=0.3)]
METHODS = {
    "smo": (methods.SMO, "rbf"),
    "decomposition": (methods.Decomposition, "rbf"),
    "semismooth_newton": (methods.Primal, "linear"),
}


def problem(model, n=400):
    X, y = blobs(n, 4)
    return abs(X), np.sin(X[:, 0]) + y if is_regressor(model) else y


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("model", MACHINES, ids=lambda model: type(model).__name__)
def test_each_method_earns_the_certificate(name, model, monkeypatch):
    method, kernel = METHODS[name]
    monkeypatch.setattr(batch, "plan", lambda *_: [method()])
    monkeypatch.setattr(rounds, "BLOCK", 64)
    monkeypatch.setattr(rounds, "LARGEST_BLOCK", 128)
    X, y = problem(model)
    model = clone(model).set_params(kernel=kernel, gamma=0.5).fit(X, y)
    assert (model.certificate_.method, model.certificate_.status) == (name, "converged")
    verify(model, X, y)


@pytest.mark.parametrize("model", MACHINES[:2], ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("n", [120, 600])
def test_tiny_problems_are_bundled_and_none_is_handed_back(model, n):
    X, y = blobs(n, 4, classes=4)
    model = clone(model).set_params(gamma=0.5).fit(X, y)
    assert model.certificate_.method == "bundled_smo"
    verify(model, X, y)


def test_the_compiled_path_needs_no_help_and_agrees_with_single_solves(monkeypatch):
    X, y = blobs(150, 4)
    search = SVCCV(Cs=[0.1, 0.3, 1], gammas=[0.2], tol=1e-6)
    search.set_params(scoring=lambda model, X, y: abs(model.decision_function(X)).mean())
    folds = []
    solve = batch.Batch.solve

    def noted(self, *arguments, is_fold=False):
        folds.append(is_fold)
        return solve(self, *arguments, is_fold=is_fold)

    monkeypatch.setattr(batch.Batch, "solve", noted)
    walked = clone(search).fit(X, y).cv_results_["mean_test_score"]
    assert not any(folds)
    monkeypatch.setattr(batch.Batch, "allows_compiled_loop", lambda *_: False)
    single = clone(search).fit(X, y).cv_results_["mean_test_score"]
    assert any(folds)
    assert_allclose(walked, single, atol=1e-4)


@pytest.mark.parametrize(
    ("n", "kernel", "unit", "name"),
    [
        (300, "rbf", 1, "smo"),
        (2500, "rbf", 1, "decomposition"),
        (300, "linear", 1, "smo"),
        (300, "linear", 1e6, "semismooth_newton"),
        (2500, "linear", 1, "semismooth_newton"),
    ],
)
def test_the_plan(n, kernel, unit, name):
    X, y = blobs(n, 4)
    assert SVC(kernel=kernel).fit(X * unit, y).certificate_.method == name


def test_a_polynomial_that_left_its_kernel_says_so():
    X, y = blobs(300, 2)
    model = SVC(kernel="poly", gamma=1.0, coef0=1.0).fit(X + 1000, y)
    assert "monomials" in model.certificate_.method.split("+")
