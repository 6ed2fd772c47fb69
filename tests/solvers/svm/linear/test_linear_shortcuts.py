"""The work that Newton's method and coordinate descent spare themselves, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from dualfit import LinearSVC
from dualfit.data.forms import matrix_about
from dualfit.runtime.budget import Budget
from dualfit.solvers.svm.linear import fit, methods, newton_system
from dualfit.solvers.svm.linear.newton_system import NewtonSystem
from dualfit.solvers.svm.linear.plane import Plane


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("edges", [[0], [0, 400], [0, 150, 400]])
def test_the_gram_matrix_follows_the_free_rows_and_updates_the_gradient(monkeypatch, form, edges):
    monkeypatch.setattr(newton_system, "FEWEST_SPARED_ROWS", 0)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 7)) * (rng.random((400, 7)) < 0.6)
    matrix = matrix_about(form(X), np.zeros(7))
    plane = Plane(matrix, np.arange(400), np.array(edges))
    A = np.hstack([X, plane.indicators(np.arange(400))])
    slopes = rng.uniform(0.5, 2, 400)
    system = NewtonSystem(matrix, plane, slopes, None)
    values = 0.6 * rng.standard_normal(400)
    bounds = np.where(np.arange(400) < 40, 1e-3, 1.0)  # these few may jump from one to the other
    for _ in range(3):
        free = abs(values) < bounds
        right = 10 * rng.standard_normal(A.shape[1])
        step = system.solve(free, right, Budget())
        hessian = A.T @ ((slopes * free)[:, None] * A) + np.diag(np.arange(A.shape[1]) < 7)
        assert_allclose(hessian @ step, right, atol=1e-10)
        moved = values - slopes * (A @ step)
        change = np.clip(moved, -bounds, bounds) - np.clip(values, -bounds, bounds)
        implied = system.implied_change(step, change, abs(moved) < bounds)
        assert_allclose(implied, A.T @ change, atol=1e-10)
        values = moved


@pytest.fixture
def text_with_near_copies(monkeypatch):
    monkeypatch.setattr(fit, "plan", lambda _: [methods.DualCoordinateDescent()])
    rng = np.random.default_rng(0)
    X = rng.random((900, 2000)) * (rng.random((900, 2000)) < 0.01)
    y = X @ rng.standard_normal(2000) > 0
    X[:3] = X[3:6] * (1 + 0.1 * rng.standard_normal((3, 2000)))
    y[:3] = ~y[3:6]
    return sparse.csr_array(X), y


def test_nearly_equal_rows_do_not_hold_up_descent(text_with_near_copies):
    X, y = text_with_near_copies
    model = LinearSVC(loss="hinge", C=10).fit(X, y)
    w = model.coef_[0]
    loss = np.maximum(1 - np.where(y, 1, -1) * model.decision_function(X), 0).sum()
    implied = model.dual_coef_[0] @ X[model.support_]
    dual = abs(model.dual_coef_).sum() - implied @ implied / 2
    assert w @ w / 2 + 10 * loss == pytest.approx(dual, rel=1e-4)
    assert model.n_iter_ < 60


@pytest.mark.parametrize("most", [1, 2, 3, 6])
def test_descent_keeps_to_max_iter(text_with_near_copies, most):
    with pytest.warns(ConvergenceWarning):
        model = LinearSVC(max_iter=most).fit(*text_with_near_copies)
    assert model.n_iter_ == most


@pytest.mark.parametrize(
    "labels", [[True, False], [2**62 + 1, 2**62], np.float32([3, -1]), [0.0, -0.0, 1], [5, 1, 3]]
)
def test_numbers_as_labels_keep_their_order_and_type(labels):
    y = np.repeat(labels, 3)
    X = np.eye(len(labels)).repeat(3, axis=0)
    model = LinearSVC().fit(X, y)
    assert_array_equal(model.classes_, np.unique(y), strict=True)
    assert_array_equal(model.predict(X), y)
