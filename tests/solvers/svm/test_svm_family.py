import pickle
import re

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from truth import blobs, coefficients, model_kernel, quadratic_programme

from dualfit import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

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
