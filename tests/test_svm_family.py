import pickle
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from truth import blobs, coefficients, dense, model_kernel, quadratic_programme

from dualfit import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from dualfit.svm.linear import small
from dualfit.svm.linear.descent import Descent
from dualfit.svm.linear.newton import NewtonSystem
from dualfit.svm.linear.pairs import Pairs

KERNEL_MACHINES = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]
LINEAR = [
    lambda **options: SVC(kernel="linear", **options),
    lambda **options: SVR(kernel="linear", **options),
    lambda **options: NuSVR(kernel="linear", **options),
    lambda **options: NuSVC(kernel="linear", nu=0.8, tol=options.get("tol", 1e-3)),
    lambda **options: LinearSVC(loss="hinge", **options),
    lambda **options: LinearSVC(penalty="l1", **options),
    LinearSVC,
    LinearSVR,
]


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def stated(model, K, y, weights):
    """The dual problem of each machine, from the literature's definitions."""
    n, C, nu = len(y), getattr(model, "C", 1) * weights, getattr(model, "nu", 0)
    zeros, sign, first = np.zeros(n), 2.0 * y - 1, np.arange(2 * n) < n
    if isinstance(model, OneClassSVM):
        return K, zeros, zeros, C, [(np.ones(n), nu * C.sum())]
    if isinstance(model, NuSVC):
        sums = [(sign == s, s * nu * C.sum() / 2) for s in (1, -1)]
        return K, zeros, *np.sort([zeros, sign * C], axis=0), sums
    epsilon, sums = getattr(model, "epsilon", 0), [(np.ones(2 * n), 0)]
    if isinstance(model, NuSVR):
        sums = [(first, nu * C.sum() / 2), (~first, -nu * C.sum() / 2)]
    return (
        np.tile(K, (2, 2)),
        np.r_[y - epsilon, y + epsilon],
        np.r_[zeros, -C],
        np.r_[C, zeros],
        sums,
    )


@pytest.mark.filterwarnings("ignore:.*margin is zero")
@given(
    st.integers(0, 10**6),
    st.sampled_from([NuSVC, SVR, NuSVR, OneClassSVM]),
    st.sampled_from(["rbf", "linear", "poly", "laplacian"]),
    st.sampled_from([0.05, 0.3]),
    st.sampled_from([1e-2, 1, 300]),
    st.sampled_from([1e-3, 1, 30]),
    st.booleans(),
)
def test_objectives_agree_with_clarabel(seed, machine, kernel, nu, C, scale, on_a_grid):
    rng = np.random.default_rng(seed)
    X, y = blobs(24, 2, seed=seed)
    X, weights = scale * (np.round(X) if on_a_grid else X), rng.choice([0.7, 1, 2], 24)
    y = y if machine is NuSVC else y + np.round(rng.standard_normal(24), 1)
    model = machine(kernel=kernel)
    options = {name: value for name, value in {"nu": nu, "C": C}.items() if name in vars(model)}
    proof = model.set_params(**options).fit(X, y, weights).certificate_
    K = model_kernel(model, X, X)
    best = quadratic_programme(*stated(model, K, y, weights))
    assume(best is not None)  # Hypothesis then draws another, and fails if it must too often
    slack = 1e-6 * abs(best) + 1e-7 * max(abs(K).max(), 1)
    assert proof.dual - slack <= best <= proof.primal + slack
    assert proof.gap <= 1e-3 * abs(best) + slack


@pytest.mark.parametrize("machine", [NuSVC, SVR, NuSVR, OneClassSVM])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("n", "classes"), [(150, 4), (900, 2), (2600, 2)])
def test_results_follow_scikit_learn(machine, kernel, n, classes):
    X, y = blobs(n, 4, gap=1.2, classes=classes)
    X += 2
    y = y if machine is NuSVC else np.sin(X[:, 0]) + y
    ours = machine(kernel=kernel, tol=1e-7).fit(X, y)
    theirs = getattr(svm, machine.__name__)(kernel=kernel, tol=1e-6).fit(X, y)
    size = abs(values(theirs, X)).max()
    assert_allclose(values(ours, X), values(theirs, X), atol=1e-3 * size)
    assert ours.dual_coef_.shape[0] == theirs.dual_coef_.shape[0]
    assert_allclose(ours.n_support_, theirs.n_support_, atol=3)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=5e-3 * size)


@pytest.mark.parametrize("features", [4, 120])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_regression_meets_a_tolerance_relative_to_its_target(rng, features, scale):
    X = rng.standard_normal((1500, features))
    y = scale * (np.sin(X[:, 0]) + 0.2 * rng.standard_normal(1500) + 1e4)
    model = SVR(C=10 * scale, epsilon=0.1 * scale).fit(X, y)
    beta = coefficients(model, 1500)
    error = (y - model_kernel(model, X, X) @ beta - model.intercept_) / scale
    assert (abs(error)[abs(beta) < model.C] <= 0.1 + 1e-3).all()
    assert ((np.sign(beta) * error)[beta != 0] >= 0.1 - 1e-3).all()


@pytest.mark.parametrize("n", [200, 3000])
@pytest.mark.parametrize("nu", [1e-6, 0.02, 0.5, 1])
def test_at_most_nu_of_the_rows_fall_outside(rng, n, nu):
    X = rng.random((n, 3))
    model = OneClassSVM(nu=nu).fit(X)
    assert np.mean(model.predict(X) == -1) <= nu <= len(model.support_) / n


def test_an_infeasible_nu_states_the_largest_feasible():
    X, y = blobs(40)[0], np.arange(40) < 7
    with pytest.raises(ValueError, match=r"at most nu=0\.35\b"):
        NuSVC().fit(X, y)
    assert NuSVC(nu=0.35).fit(X, y).certificate_.converged


@pytest.mark.parametrize("n", [100, 3000])
def test_a_nu_too_small_for_any_margin_is_reported(n):
    with pytest.warns(ConvergenceWarning, match="margin is zero"):
        NuSVC(kernel="linear", nu=0.1).fit(*blobs(n, gap=0.2))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", [0, 6, 7])
def test_probabilities_follow_the_frequencies_even_with_no_margin(seed):
    rng = np.random.default_rng(seed)
    X, y = np.c_[rng.lognormal(10, 1, 300), rng.random((300, 2))], rng.random(300) < 0.25
    found = NuSVC(nu=0.2, probability=True).fit(X, y).predict_proba(X)[:, 1]
    assert found.mean() == pytest.approx(y.mean(), abs=0.15)


@pytest.mark.parametrize("machine", [SVC, NuSVC, LinearSVC])
def test_class_weight_acts_as_row_weights(machine):
    (X, y), options = blobs(), {"nu": 0.2} if machine is NuSVC else {}
    by_class = machine(class_weight={0: 1, 1: 5}, **options).fit(X, y)
    assert_allclose(values(by_class, X), values(machine(**options).fit(X, y, 1 + 4 * y), X))


@pytest.mark.parametrize("machine", KERNEL_MACHINES)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_timestamps_are_as_good_as_small_numbers(machine, layout, kernel):
    t = np.pad(np.arange(60.0)[:, None], ((0, 0), (0, 40 * (layout is not np.asarray))))
    y, late = t[:, 0] // 10 % 2, t + 1.7e9 * (np.arange(t.shape[1]) == 0)
    early = machine(gamma=0.1, kernel=kernel, tol=1e-9).fit(t, y)
    model = machine(gamma=0.1, kernel=kernel, tol=1e-9).fit(layout(late), y)
    assert_allclose(values(model, layout(late)), values(early, t), atol=1e-7)


@pytest.mark.parametrize("machine", LINEAR)
@pytest.mark.parametrize("n", [60, 2400])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_free_bias_ignores_offsets(machine, n, layout):
    X, y = blobs(n)
    X = np.pad(X, ((0, 0), (0, 40 * (layout is not np.asarray))))
    far = layout(X + 1e8 * (np.arange(X.shape[1]) < 2))
    expected = values(machine(tol=1e-7).fit(X, y), X)
    assert_allclose(values(machine(tol=1e-7).fit(far, y), far), expected, atol=1e-5)


@pytest.mark.parametrize("machine", [SVC(kernel="linear", C=10), LinearSVC(loss="hinge", C=10)])
def test_the_closest_pair_sets_the_plane(rng, machine):
    sign = np.tile([-1.0, 1.0], 20)
    Z = np.c_[sign * (1.25 + rng.random(40)), 2 * rng.standard_normal(40)]
    Z[:2] = [[-1, 0], [1, 0]]
    model = machine.fit(Z + 10000.3, sign)
    assert_allclose(model.coef_[0], [1, 0], atol=1e-10)
    assert_allclose(model.decision_function(Z + 10000.3), Z[:, 0], atol=1e-9)
    assert model.margin_ == pytest.approx(2)


@pytest.mark.parametrize("machine", [SVC(kernel="linear"), LinearSVC(loss="hinge")])
@pytest.mark.parametrize("unit", [1e5, 1e9])
def test_huge_units(machine, unit):
    model = machine.fit(np.array([[-2], [-1], [1], [2.0]]) * unit, [0, 1, 0, 1])
    assert model.coef_[0, 0] * unit == pytest.approx(0.5, rel=1e-9)
    assert model.intercept_[0] == pytest.approx(0, abs=1e-9)
    assert model.certificate_.primal == pytest.approx(3)


@pytest.mark.parametrize("machine", LINEAR)
@pytest.mark.parametrize("n", [60, 2400])
def test_units_beyond_the_penalty_change_nothing(machine, n):
    X, y = blobs(n, 3)
    fits = [
        values(machine(tol=1e-6).fit(X * [unit, 1, 1], y), X * [unit, 1, 1]) for unit in (1e5, 1e8)
    ]
    assert_allclose(*fits, atol=1e-3)


@pytest.mark.parametrize("machine", KERNEL_MACHINES)
@pytest.mark.parametrize("n", [60, 2200])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_uncentred_polynomial_ends_with_a_sound_model(machine, n):
    X, y = blobs(n)
    model = machine(kernel="poly").fit(X + 100, y)
    assert model.certificate_.converged or re.search("precision|margin", model.certificate_.note)
    if machine is SVC:
        assert (
            np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X + 100)).sum()
            <= model.certificate_.primal * 1.1
            < n
        )
    assert np.isfinite(values(model, X + 100)).all()


@pytest.mark.parametrize("machine", [*KERNEL_MACHINES, LinearSVC, LinearSVR])
@pytest.mark.parametrize("n", [300, 2400])
def test_warm_start_and_long_indices(machine, n):
    X, y = blobs(n, 3)
    A = sparse.csr_array(X)
    A.indices, A.indptr = A.indices.astype(np.int64), A.indptr.astype(np.int64)
    model = machine(warm_start=True, tol=1e-6).fit(A, y)
    cold, expected = model.certificate_.iterations, values(model, X)
    assert_allclose(values(model.fit(X, y), X), expected, atol=1e-4 * abs(expected).max())
    assert model.certificate_.iterations < cold


@pytest.mark.parametrize("machine", [SVC, NuSVC])
@pytest.mark.parametrize("C", [0.1, 1])
def test_probabilities_do_not_invert_a_tiny_problem(machine, C):
    X, y = np.array([0, 0.5, 1, 9, 9.5, 10])[:, None], np.repeat([0, 1], 3)
    model = machine(probability=True, **({"C": C} if machine is SVC else {})).fit(X, y)
    assert_array_equal(model.predict_proba(X).argmax(axis=1), y)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("n", "classes"), [(300, 5), (1200, 2), (2500, 2)])
@pytest.mark.parametrize("model", [SVC(), SVC(kernel="linear"), NuSVC(nu=0.35)])
def test_probabilities_are_calibrated_and_follow_the_decision(n, classes, model):
    shares = [0.3] if classes == 2 else None
    X, y = make_classification(
        n + 3000,
        8,
        n_informative=5,
        n_classes=classes,
        weights=shares,
        class_sep=1.5,
        random_state=3,
    )
    options = {"probability": True, "kernel": model.kernel} | (
        {"nu": 0.35} if isinstance(model, NuSVC) else {}
    )
    if model.kernel == "linear" and n == 2500:
        X = X + 5
    ours = pickle.loads(pickle.dumps(type(model)(**options).fit(X[:n], y[:n])))
    theirs = getattr(svm, type(model).__name__)(random_state=0, **options).fit(X[:n], y[:n])
    p = ours.predict_proba(X[n:])
    assert_allclose(p.sum(axis=1), 1)
    assert np.mean(p.argmax(axis=1) == ours.predict(X[n:])) > 0.85
    assert log_loss(y[n:], p) <= 1.05 * log_loss(y[n:], theirs.predict_proba(X[n:]))
    if classes == 2:
        assert (np.diff(p[np.argsort(ours.decision_function(X[n:])), 1]) >= 0).all()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_class_weights_move_the_decision_but_not_the_probabilities():
    X, y = make_classification(1200, weights=[0.9], random_state=0)
    options = {"probability": True, "class_weight": "balanced", "gamma": 0.05, "random_state": 0}
    ours, theirs = (machine(**options).fit(X[:600], y[:600]) for machine in (SVC, svm.SVC))
    assert log_loss(y[600:], ours.predict_proba(X[600:])) <= 1.05 * log_loss(
        y[600:], theirs.predict_proba(X[600:])
    )
    assert_allclose([ours.probA_, ours.probB_], [theirs.probA_, theirs.probB_], rtol=0.3)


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
    X = sparse.random_array((n, d), density=density, rng=rng, format="csr")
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


ROUTES = {
    "wide": (lambda rng: rng.standard_normal((300, 900)), 1, Pairs, "improve"),
    "few rows for each feature": (lambda rng: rng.standard_normal((700, 400)), 1, Pairs, "improve"),
    "text": (lambda rng: text(rng, 3000, 9000, 40) / 7, 1, Descent, "improve"),
    "categories": (lambda rng: text(rng, 9000, 4000, 6), 3, NewtonSystem, "_iterate"),
    "small": (lambda rng: rng.standard_normal((150, 20)), 1, small, "minimise"),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("model", [LinearSVC(), LinearSVC(loss="hinge"), LinearSVR(epsilon=0.3)])
def test_each_linear_method_closes_the_gap(rng, route, model):
    make, C, owner, method = ROUTES[route]
    X = make(rng)
    y, weights = X @ rng.standard_normal(X.shape[1]), rng.uniform(0.5, 2, X.shape[0])
    y = (y - np.median(y)) / y.std() + rng.standard_normal(len(y)) / 4
    y = y if isinstance(model, LinearSVR) else y > 0
    calls, real = [], getattr(owner, method)
    with mock.patch.object(owner, method, lambda *given: calls.append(1) or real(*given)):
        model = clone(model).set_params(C=C).fit(X, y, weights)
    primal, dual = linear_objectives(model, X, y, weights)
    assert calls
    assert model.certificate_.converged
    assert -1e-9 < (primal - dual) / primal < 1e-4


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
    X, held = rng.standard_normal((2500, 1300)) * np.geomspace(1, 1e4, 1300), mock.Mock()
    monkeypatch.setattr("dualfit.design.samples.Samples.hold_products", held)
    for time_limit, calls in [(0.05, 0), (None, 1)]:
        with pytest.warns(ConvergenceWarning):
            clone(model).set_params(time_limit=time_limit, max_iter=1).fit(X, X[:, 0] > 0)
        assert held.call_count == calls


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


@pytest.mark.parametrize("machine", LINEAR[:3] + LINEAR[4:])
@pytest.mark.parametrize("stop", [{"max_iter": 1}, {"time_limit": 1e-9}])
def test_an_early_stop_leaves_a_true_bound(machine, stop):
    X, y = blobs(2500, 5)
    with pytest.warns(ConvergenceWarning, match=next(iter(stop))):
        early = machine(**stop).fit(X, y).certificate_
    best = machine().fit(X, y).certificate_
    assert early.dual <= best.primal
    assert best.dual <= early.primal


@pytest.mark.parametrize("machine", KERNEL_MACHINES)
@pytest.mark.parametrize("unit", [1e-155, 1e-200])
def test_gamma_is_not_taken_from_a_variance_that_has_underflowed(rng, machine, unit):
    X = rng.standard_normal((40, 3))
    with pytest.raises(ValueError, match="squares underflow"):
        machine().fit(X * unit, X[:, 0] > 0)
