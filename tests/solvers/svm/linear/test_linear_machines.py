"""The linear support vector machines, by each of their methods."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from truth import blobs, coefficients, dense, model_kernel

from dualfit import SVC, LinearSVC, LinearSVR, NuSVC
from dualfit.data.local import LocalMatrix
from dualfit.solvers.svm.linear import dual_race, fit, methods, newton_system, tiny_newton


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def linear_objectives(model, X, y, weights):
    """The primal objective at the model, and the dual one at its multipliers, for one line."""
    w, C, is_squared = np.ravel(model.coef_), model.C * weights, "squared" in model.loss
    f, beta = X @ w + model.intercept_, coefficients(model, len(y))
    if isinstance(model, LinearSVR):
        slack, dual = abs(y - f) - model.epsilon, y @ beta - model.epsilon * abs(beta).sum()
    else:
        slack, dual = 1 - (2 * y - 1) * f, abs(beta).sum()
        assert ((2 * y - 1) * beta >= 0).all()
    assert is_squared or (abs(beta) <= C * (1 + 1e-12)).all()
    assert not model.fit_intercept or abs(beta.sum()) <= 1e-8 * abs(beta).sum()
    loss = C @ np.maximum(slack, 0) ** (1 + is_squared)
    dual = dual - is_squared * (beta**2 / (4 * C)).sum()
    if getattr(model, "penalty", "l2") == "l1":
        assert abs(X.T @ beta).max() <= 1 + 1e-6
        return abs(w).sum() + loss, dual
    return w @ w / 2 + loss, dual - ((X.T @ beta) ** 2).sum() / 2


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(),
        LinearSVC(loss="hinge"),
        LinearSVC(penalty="l1"),
        LinearSVR(epsilon=0.2),
        LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.1),
    ],
)
@pytest.mark.parametrize(
    ("n", "d", "density"), [(40, 3, 1), (50, 200, 1), (8000, 12, 1), (900, 4000, 0.004)]
)
@pytest.mark.parametrize(
    ("C", "fit_intercept"), [(0.01, True), (1, False), (1, True), (1000, True)]
)
def test_linear_machines_close_their_gap(rng, model, n, d, density, C, fit_intercept):
    C = min(C, 10) if d > n and getattr(model, "penalty", "") == "l1" else C  # for time
    X = sparse.random_array((n, d), density=density, random_state=rng, format="csr")
    X, weights = dense(X) if density == 1 else X, rng.uniform(0.5, 2, n)
    y = X @ rng.standard_normal(d)
    y = y + y.std() / 2 * rng.standard_normal(n)
    y = (y > np.median(y)) * 1 if isinstance(model, LinearSVC) else y
    model.set_params(C=C, fit_intercept=fit_intercept).fit(X, y, weights)
    primal, dual = linear_objectives(model, X, y, weights)
    assert -1e-9 * primal <= primal - dual <= 2e-4 * primal
    assert model.certificate_.dual == pytest.approx(dual, rel=1e-5)


def text(rng, n, d, words):
    """Common words, and a long tail of rare ones."""
    columns = (d ** rng.random(n * words)).astype(int) - 1
    X = sparse.csr_array((np.ones(n * words), columns, np.arange(n + 1) * words), (n, d))
    X.sum_duplicates()
    return X


def labelled(rng, X, model):
    y = X @ rng.standard_normal(X.shape[1])
    y = (y - np.median(y)) / y.std() + rng.standard_normal(len(y)) / 4
    return y if isinstance(model, LinearSVR) else y > 0


def assert_optimal(model, X, y, weights):
    primal, dual = linear_objectives(model, X, y, weights)
    assert model.certificate_.converged
    assert -1e-9 < (primal - dual) / primal < 1e-4
    assert model.certificate_.primal == pytest.approx(primal, rel=1e-9)


MACHINES = [LinearSVC(), LinearSVC(loss="hinge"), LinearSVR(epsilon=0.3)]
METHODS = {
    "semismooth_newton": methods.SemismoothNewton,
    "distributed_newton": methods.DistributedNewton,
    "dual_coordinate_descent": methods.DualCoordinateDescent,
    "smo": methods.SMO,
}
SHAPES = {
    "tiny": lambda rng: rng.standard_normal((150, 20)) / 4,
    "tall": lambda rng: rng.standard_normal((900, 90)) / 9 + 50,
    "wide": lambda rng: rng.standard_normal((200, 500)) / 20,
    "sparse": lambda rng: text(rng, 700, 400, 12) / 4,
}


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", MACHINES, ids=repr)
def test_each_method_alone_closes_the_gap(rng, name, shape, model, monkeypatch):
    monkeypatch.setattr(fit, "plan", lambda _: [METHODS[name]()])
    monkeypatch.setattr(fit, "wants_row_products", lambda *_: name == "smo")
    monkeypatch.setattr(dual_race.Rate, "is_too_slow", lambda *_: False)
    X = SHAPES[shape](rng)
    y = labelled(rng, X, model)
    weights = rng.uniform(0.5, 2, len(y))
    model = clone(model).fit(X, y, weights)
    assert model.certificate_.method == name
    assert_optimal(model, X, y, weights)


PLANNED = {
    "smo": lambda rng: rng.standard_normal((300, 900)),
    "dual_coordinate_descent": lambda rng: text(rng, 3000, 9000, 40) / 7,
    "semismooth_newton": lambda rng: rng.standard_normal((3000, 20)),
}


@pytest.mark.parametrize("name", PLANNED)
@pytest.mark.parametrize("model", MACHINES, ids=repr)
def test_the_plan_begins_with_the_method_that_suits(rng, name, model, monkeypatch):
    plans = []
    real = fit.plan
    monkeypatch.setattr(fit, "plan", lambda task: plans.append(real(task)) or plans[-1])
    X = PLANNED[name](rng)
    y = labelled(rng, X, model)
    weights = rng.uniform(0.5, 2, len(y))
    assert_optimal(clone(model).fit(X, y, weights), X, y, weights)
    assert plans[0][0].name == name
    assert plans[0][-1].name == "semismooth_newton"


@pytest.mark.parametrize("model", [LinearSVC(loss="hinge"), SVC(kernel="linear")], ids=repr)
def test_newton_goes_on_from_a_dual_method_that_is_too_slow(rng, model, monkeypatch):
    X = text(rng, 3000, 4000, 20) / 5
    y = labelled(rng, X, model)
    quick = clone(model).fit(X, y).certificate_
    monkeypatch.setattr(dual_race.Rate, "is_too_slow", lambda *_: True)
    handed_over = clone(model).fit(X, y).certificate_
    assert (quick.method, handed_over.method) == ("dual_coordinate_descent", "semismooth_newton")
    assert handed_over.converged
    assert handed_over.primal == pytest.approx(quick.primal, rel=model.tol)


def test_targets_within_the_tube_need_no_plane(rng):
    model = LinearSVR(epsilon=2).fit(rng.standard_normal((30, 3)), np.linspace(4, 7, 30))
    assert (model.certificate_.method, model.certificate_.converged) == ("constant", True)
    assert not model.coef_.any()
    assert model.intercept_ == pytest.approx(5.5)


NEWTON_STEPS = {
    "compiled": (lambda rng: rng.standard_normal((150, 20)), tiny_newton, "minimise"),
    "in features": (lambda rng: rng.standard_normal((900, 90)), newton_system, "free_gram"),
    "in rows": (lambda rng: rng.standard_normal((200, 500)), LocalMatrix, "light_row_gram"),
    "iterative": (lambda rng: text(rng, 9000, 4000, 6), newton_system, "conjugate_gradients"),
}


@pytest.mark.parametrize("way", NEWTON_STEPS)
@pytest.mark.parametrize("model", MACHINES, ids=repr)
def test_each_way_to_a_newton_step_closes_the_gap(rng, way, model, monkeypatch):
    make, owner, name = NEWTON_STEPS[way]
    monkeypatch.setattr(fit, "plan", lambda _: [methods.SemismoothNewton()])
    monkeypatch.setattr(fit, "wants_row_products", lambda *_: False)
    calls = []
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or real(*given))
    X = make(rng)
    y = labelled(rng, X, model)
    weights = rng.uniform(0.5, 2, len(y))
    assert_optimal(clone(model).set_params(C=3).fit(X, y, weights), X, y, weights)
    assert calls


@pytest.mark.parametrize("rows", [300, 3000])
@pytest.mark.parametrize("model", [LinearSVC(loss="hinge", C=10), LinearSVR()])
def test_text_beside_raw_numbers(rng, rows, model):
    X = text(rng, rows, 10_000, 40) / 7
    y = X @ rng.standard_normal(10_000) + rng.standard_normal(rows) / 3
    X = sparse.hstack([X, np.c_[rng.lognormal(10, 1, rows), rng.integers(1990, 2025, rows)]], "csr")
    y = y if isinstance(model, LinearSVR) else y > np.median(y)
    primal, dual = linear_objectives(model.fit(X, y), X, y, np.ones(rows))
    assert -1e-9 < (primal - dual) / primal < 1e-4


@pytest.mark.parametrize("model", [LinearSVC(loss="hinge"), SVC(kernel="linear"), LinearSVR()])
def test_a_bad_warm_start_does_no_harm(rng, model):
    X = rng.lognormal(size=(4000, 12))
    y = 1.0 * (X[:, ::2].sum(axis=1) + rng.standard_normal(4000) > X[:, 1::2].sum(axis=1))
    X, earlier = X * np.geomspace(1, 1e6, 12), np.where(np.arange(4000) % 50, y, 1 - y)
    cold, warm = clone(model).fit(X, y), clone(model).set_params(warm_start=True).fit(X, earlier)
    assert_allclose(values(warm.fit(X, y), X), values(cold, X), atol=0.01)
    assert np.max(warm.n_iter_) <= 2 * np.max(cold.n_iter_)


def test_an_optimum_is_not_spoiled_by_further_stages():
    X = 1000 * np.random.default_rng(5).standard_normal((200, 401))
    model = NuSVC(kernel="linear").fit(X[:, :400], X[:, 0] + X[:, 400] / 2 > 0)
    assert_allclose(model.dual_coef_ @ model.support_vectors_, model.coef_, atol=1e-12)


@pytest.mark.parametrize("model", [LinearSVC(), SVC(kernel="linear")])
def test_a_deadline_is_not_spent_on_the_rows_products(rng, model, monkeypatch):
    X = rng.standard_normal((2500, 1300)) * np.geomspace(1, 1e4, 1300)
    wishes = []
    real = fit.wants_row_products
    monkeypatch.setattr(fit, "wants_row_products", lambda *given: wishes.append(real(*given)))
    for time_limit in (0.05, None):
        with pytest.warns(ConvergenceWarning):
            clone(model).set_params(time_limit=time_limit, max_iter=1).fit(X, X[:, 0] > 0)
    assert wishes == [False, True]


def test_a_squared_loss_as_stiff_as_a_hard_margin_takes_few_steps(rng):
    X = rng.standard_normal((900, 300)) * 100
    y = X[:, 0] + 60 * rng.standard_normal(900) > 0
    model = LinearSVC().fit(X, y)
    primal, dual = linear_objectives(model, X, y, np.ones(900))
    assert primal == pytest.approx(dual, rel=1e-4)
    assert model.n_iter_ < 100


def test_the_bias_crosses_a_flat_stretch_when_the_features_are_faint(rng):
    X, y = text(rng, 3000, 2000, 3) * 1e-4, np.arange(3000) > 1400
    model = LinearSVC(loss="hinge", C=0.01).fit(X, y)
    assert model.certificate_.converged
    assert model.intercept_ == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("layout", [sparse.csr_array, dense])
def test_a_large_l1_machine_meets_its_conditions(rng, layout):
    X = layout(text(rng, 6000, 600, 30))
    y = np.sign(X @ rng.standard_normal(600) + 2 * rng.standard_normal(6000))
    model = LinearSVC(penalty="l1").fit(X, y)
    beta, w = 2 * y * np.maximum(1 - y * model.decision_function(X), 0), model.coef_[0]
    assert abs(X.T @ beta).max() < 1 + 1e-3
    assert_allclose((X.T @ beta)[w != 0], np.sign(w[w != 0]), atol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_very_many_features_give_the_machine_of_their_products(rng, kernel):
    X, y = rng.standard_normal((210, 1500)), np.arange(210) % 3
    model = SVC(kernel=kernel, decision_function_shape="ovo").fit(X + 0.1 * y[:, None], y)
    K = model_kernel(model, X + 0.1 * y[:, None], X + 0.1 * y[:, None])
    truth = svm.SVC(kernel="precomputed", tol=1e-9, decision_function_shape="ovo").fit(K, y)
    found = model.decision_function(X + 0.1 * y[:, None])
    assert_allclose(found, truth.decision_function(K), atol=1e-5)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_one_against_the_rest(penalty):
    X, y = blobs(90, 3, classes=3)
    model = LinearSVC(penalty).fit(X, y)
    assert_allclose(model.coef_, [LinearSVC(penalty).fit(X, y == k).coef_[0] for k in range(3)])
    assert model.dual_coef_.shape == (3, len(model.support_))
