"""Many classes at once: working sets of rows, from a start by simultaneous descent."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from dualfit import LinearSVC
from dualfit.data.forms import matrix_about
from dualfit.runtime.budget import Budget
from dualfit.solvers.svm.linear import chunking, machines, simultaneous
from dualfit.solvers.svm.linear.task import Loss


@pytest.fixture
def forced(monkeypatch):
    monkeypatch.setattr(machines, "wants_chunking", lambda *_: True)
    monkeypatch.setattr(chunking, "FEWEST_ROWS", 8)


def clusters(rng, n=700, d=30, classes=5, separation=0.8):
    y = np.sort(rng.integers(classes, size=n))
    return (separation * rng.standard_normal((classes, d))[y] + rng.standard_normal((n, d))) / 5, y


def objectives(model, X, y, weights=1.0):
    """The primal objective on all the rows, the dual one, and the largest violation."""
    C = model.C * weights * np.ones(len(y))
    signs = np.where(y == model.classes_[:, None], 1, -1)
    beta = np.zeros(signs.shape)
    beta[:, model.support_] = model.dual_coef_
    alpha = signs * beta
    shortfalls = 1 - signs * model.decision_function(X).T
    assert (alpha >= 0).all()
    assert not alpha[:, C == 0].any()
    assert not model.fit_intercept or (abs(beta.sum(axis=1)) <= 1e-8 * alpha.sum(axis=1)).all()
    dual = alpha.sum() - ((beta @ X) ** 2).sum() / 2
    if model.loss == "hinge":
        assert (alpha <= C * (1 + 1e-12)).all()
    else:
        dual -= (alpha[:, C > 0] ** 2 / (4 * C[C > 0])).sum()
    loss = (C * np.maximum(shortfalls, 0) ** (1 if model.loss == "hinge" else 2)).sum()
    return (model.coef_**2).sum() / 2 + loss, dual, shortfalls[(alpha == 0) & (C > 0)].max()


def assert_optimal(model, X, y, weights=1.0):
    primal, dual, violation = objectives(model, X, y, weights)
    assert "chunked_" in model.certificate_.method
    assert model.certificate_.converged
    assert -1e-9 < (primal - dual) / primal < 1e-4
    assert violation <= 1e-4
    assert model.certificate_.primal == pytest.approx(primal, rel=1e-8)


FORMS = {
    "dense": lambda X: X + 3,
    "float32": lambda X: X.astype(np.float32),
    "sparse": lambda X: sparse.csr_array(np.hstack([X, -X]).clip(0.2) - 0.2) * 3,
    "stiff": lambda X: X * np.logspace(0, 3, X.shape[1]),
    "a raw column": lambda X: X * np.append(1e5, np.ones(X.shape[1] - 1)),
}


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_chunking_closes_the_gap_on_all_the_rows(rng, form, loss, fit_intercept):
    X, y = clusters(rng)
    X = FORMS[form](X)
    weights = rng.integers(3, size=len(y)) / 2
    model = LinearSVC(loss=loss, fit_intercept=fit_intercept).fit(X, y, weights)
    assert_optimal(model, X, y, weights)


def test_the_plan_chunks_many_classes_whatever_the_threads(rng):
    X, y = clusters(rng, 4000, 200, 18)
    one, two = (LinearSVC(C=0.3, n_jobs=threads).fit(X, y) for threads in (1, 2))
    assert one.certificate_.method == "chunked_dual_coordinate_descent"
    assert_optimal(one, X, y)
    assert_array_equal(one.coef_, two.coef_)


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"time_limit": 1e-9}])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_fit_that_is_cut_short_counts_the_rows_that_it_left_out(rng, limit, loss):
    X, y = clusters(rng)
    X = FORMS["a raw column"](X)
    with pytest.warns(ConvergenceWarning):
        model = LinearSVC(loss=loss, **limit).fit(X, y)
    primal, _, _ = objectives(model, X, y)
    assert model.certificate_.primal == pytest.approx(primal, rel=1e-8)
    assert model.certificate_.dual <= LinearSVC(loss=loss).fit(X, y).certificate_.primal


@pytest.mark.usefixtures("forced")
def test_a_warm_start_saves_steps_and_survives_a_pickle(rng):
    X, y = clusters(rng)
    model = pickle.loads(pickle.dumps(LinearSVC(loss="hinge", warm_start=True).fit(X, y)))
    cold_steps = model.certificate_.iterations
    assert model.fit(X, y).certificate_.iterations < cold_steps
    assert_optimal(model, X, y)
    assert_optimal(model.set_params(C=0.2).fit(X, y), X, y)


@pytest.mark.usefixtures("forced")
def test_a_class_without_weight_keeps_its_place(rng):
    X, y = clusters(rng)
    model = LinearSVC().fit(X, y, y != 1)
    assert not model.coef_[1].any()
    without = LinearSVC().fit(X[y != 1], y[y != 1])
    assert_allclose(np.delete(model.coef_, 1, axis=0), without.coef_, atol=1e-3)


@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize("is_squared", [True, False])
def test_simultaneous_descent_approaches_each_machine(rng, form, is_squared, monkeypatch):
    monkeypatch.setattr(simultaneous, "MOST_EPOCHS", 400)
    monkeypatch.setattr(simultaneous, "CLEAR_VIOLATION", 1e-3)
    X, y = clusters(rng, d=31)
    X = X if form == "dense" else FORMS[form](X)
    matrix = matrix_about(X, np.zeros(X.shape[1]))
    descent = simultaneous.SimultaneousDescent(matrix, y, np.full(len(y), 0.3), Loss(is_squared))
    exact = LinearSVC(C=0.3, loss="squared_hinge" if is_squared else "hinge").fit(X, y)
    points = [sketch.point for sketch in descent.sketches([3, 0, 4], Budget())]
    assert_allclose(points, np.c_[exact.coef_, exact.intercept_][[3, 0, 4]], atol=0.02)


def test_many_classes_do_not_hold_a_number_for_each_row_and_class(rng):
    X, y = clusters(rng, 8000, 40, 200, separation=3)
    LinearSVC(n_jobs=1).fit(X, y % 5)
    tracemalloc.start()
    LinearSVC(n_jobs=1).fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(y) * 200


@pytest.mark.parametrize("is_sparsified", [False, True])
def test_a_sparse_row_is_predicted_without_a_copy_of_the_coefficients(rng, is_sparsified):
    X = sparse.random_array((60, 50_000), density=0.002, format="csr", random_state=rng)
    model = LinearSVC().fit(X, np.arange(60) % 20)
    expected = X[[7]].toarray() @ model.coef_.T + model.intercept_
    size = model.coef_.nbytes
    model = model.sparsify() if is_sparsified else model
    tracemalloc.start()
    found = model.decision_function(X[[7]])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_allclose(found, expected, atol=1e-12)
    assert peak < size / 3
