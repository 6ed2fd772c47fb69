"""Kernel machines on landmarks, against the same problems written out in plain NumPy."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from truth import dense, kernel_matrix

import dualfit
from dualfit import SVC, SVCCV, SVR, SVRCV, KernelRidge, KernelRidgeCV
from dualfit.data import blocks, mapped
from dualfit.estimators import lazy
from dualfit.runtime import cluster
from dualfit.solvers.ridge import plan, sketch
from dualfit.solvers.svm.linear import sampled_newton

GAMMA = 0.4
M = 25


@pytest.fixture
def sampled(monkeypatch):
    """Makes a thousand rows count as many."""
    monkeypatch.setattr(mapped, "MOST_SPARE_ROWS", 0)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 700)
    monkeypatch.setattr(lazy, "SMALL_VALUES", 0)


@pytest.fixture(params=["formed", "sampled"])
def route(request):
    if request.param == "sampled":
        request.getfixturevalue("sampled")
    return request.param


def wavy(n=1200, d=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, np.sin(2 * X[:, 0]) + X[:, 1 % d] * X[:, -1] / 2 + rng.standard_normal(n) / 4


def models(**parameters):
    shared = {"kernel": "rbf", "gamma": GAMMA, "landmarks": M} | parameters
    return [KernelRidge(0.1, fit_intercept=True, **shared), SVC(**shared), SVR(**shared)]


def target_for(model, y):
    return y > 0 if isinstance(model, SVC | SVCCV) else y


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def landmarks_of(model):
    return dense(model.X_fit_ if hasattr(model, "X_fit_") else model.support_vectors_)


def features(model, X):
    """An orthonormal basis of the functions on the model's landmarks, by eigenvectors."""
    Z = landmarks_of(model)
    eigenvalues, vectors = np.linalg.eigh(kernel_matrix(model.kernel, Z, Z, GAMMA))
    return kernel_matrix(model.kernel, dense(X), Z, GAMMA) @ vectors / np.sqrt(eigenvalues)


def squared_norms(model, coefficients):
    Z = landmarks_of(model)
    return np.einsum(
        "ij,ik,kj->j", coefficients, kernel_matrix(model.kernel, Z, Z, GAMMA), coefficients
    )


RIDGE_METHODS = {
    "sketched_conjugate_gradients": lambda phi: sketch.SketchedConjugateGradients(phi, 100),
    "blockwise_cholesky": sketch.BlockwiseCholesky,
}


@pytest.mark.usefixtures("sampled")
@pytest.mark.parametrize("name", RIDGE_METHODS)
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("alpha", [0.3, [1e-6, 1, 1, 1], [0.01, 0.1, 1, 100]])
def test_each_ridge_method_finds_the_optimum(rng, name, fit_intercept, alpha, monkeypatch):
    monkeypatch.setattr(plan, "_mapped", lambda _, phi: [RIDGE_METHODS[name](phi)])
    X, y = wavy()
    Y = np.column_stack([y + 50, y**2, -y, 0 * y])
    weights = rng.integers(3, size=len(y)) * 1.5
    model = KernelRidge(alpha, kernel="rbf", gamma=GAMMA, fit_intercept=fit_intercept, landmarks=M)
    proof = model.fit(X, Y, weights).certificate_
    assert (proof.method, proof.converged, proof.landmarks) == (name, True, M)

    root = np.sqrt(weights)[:, None]
    A = np.c_[features(model, X), np.full(len(y), 1.0 * fit_intercept)]
    optimum = 0
    for target, lam in zip(Y.T, np.broadcast_to(alpha, 4), strict=True):
        stacked = np.vstack([root * A, lam**0.5 * np.eye(M, M + 1)])
        right = np.append(root[:, 0] * target, np.zeros(M))
        optimum += ((stacked @ np.linalg.lstsq(stacked, right)[0] - right) ** 2).sum() / 2
    loss = (weights @ (Y - model.predict(X)) ** 2).sum()
    primal = (loss + (alpha * squared_norms(model, model.dual_coef_)).sum()) / 2
    assert proof.primal == pytest.approx(primal, rel=1e-10)
    assert proof.dual <= optimum * (1 + 1e-11)
    assert primal <= optimum * (1 + 1e-9)


def svm_objective(model, X, y, weights):
    f = values(model, X)
    shortfalls = abs(y - f) - model.epsilon if isinstance(model, SVR) else 1 - (2 * y - 1) * f
    penalty = squared_norms(model, dense(model.dual_coef_).T)[0] / 2
    return penalty + model.C * weights @ np.maximum(shortfalls, 0)


def libsvm_objective(model, X, y, weights):
    F = features(model, X)
    options = {"kernel": "linear", "C": model.C, "tol": 1e-5}
    peer = (
        svm.SVR(epsilon=model.epsilon, **options) if isinstance(model, SVR) else svm.SVC(**options)
    )
    f = values(peer.fit(F, y, weights), F)
    shortfalls = abs(y - f) - model.epsilon if isinstance(model, SVR) else 1 - (2 * y - 1) * f
    return (peer.coef_**2).sum() / 2 + model.C * weights @ np.maximum(shortfalls, 0)


TABLES = {
    "plain": lambda X, y: (X, y),
    "sparse": lambda X, y: (sparse.csr_array(X * (X > 0)), y),
    "rare class": lambda X, y: (X, y - 1.6),
    "few distinct rows": lambda X, y: (np.rint(X), y),
    "a far cluster": lambda X, y: (X + 9 * (np.arange(len(y)) < 12)[:, None], y),
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("model", [SVC(C=3), SVR(epsilon=0.2), SVC(kernel="laplacian")], ids=repr)
def test_an_svm_is_the_optimum_on_its_landmarks(rng, route, table, model):
    X, y = TABLES[table](*wavy())
    y = target_for(model, y)
    weights = rng.integers(1, 4, len(y)) / 2
    model = clone(model).set_params(gamma=GAMMA, landmarks=M).fit(X, y, weights)
    proof = model.certificate_
    assert proof.converged
    assert (proof.method in ("sampled_newton", "distributed_newton")) == (route == "sampled")
    assert f"among the functions on {M} landmarks" in str(proof)
    assert_array_equal(landmarks_of(model), dense(X[model.support_]))
    optimum = libsvm_objective(model, X, y, weights)
    assert proof.primal == pytest.approx(svm_objective(model, X, y, weights), rel=1e-9)
    assert proof.dual <= optimum * (1 + 1e-9)
    assert proof.primal <= optimum * (1 + 1e-3)


@pytest.mark.parametrize(("rounds", "name"), [(30, "sampled_newton"), (1, "distributed_newton")])
def test_the_whole_hessian_takes_over_where_samples_mislead(sampled, rounds, name, monkeypatch):
    monkeypatch.setattr(sampled_newton, "MOST_ROUNDS", rounds)
    X, y = wavy()
    proof = (model := SVC(gamma=GAMMA, landmarks=M).fit(X, y > 0)).certificate_
    assert proof.method == name
    assert proof.primal == pytest.approx(
        libsvm_objective(model, X, y > 0, np.ones(len(y))), rel=1e-3
    )


def test_each_pair_of_many_classes_is_its_own_machine(route, tmp_path):
    X, y = wavy(900)
    labels = np.digitize(y, [-1.4, -1.1, 0.3])
    model = SVC(gamma=GAMMA, landmarks=M, decision_function_shape="ovo", tol=1e-5).fit(X, labels)
    F = features(model, X)
    peer = svm.SVC(kernel="linear", decision_function_shape="ovo", tol=1e-6).fit(F, labels)
    assert_allclose(model.decision_function(X), peer.decision_function(F), atol=2e-2)
    assert_array_equal(model.n_support_, np.bincount(labels[model.support_], minlength=4))

    dualfit.save_libsvm(model, tmp_path / "model")
    assert_array_equal(dualfit.load_libsvm(tmp_path / "model").predict(X), model.predict(X))
    exported = dualfit.to_sklearn(model)
    assert_allclose(exported.decision_function(X), model.decision_function(X), atol=1e-8)


def test_probabilities_are_calibrated_to_the_classes_frequencies(route):
    X, y = wavy(1500)
    new, new_y = wavy(3000, seed=1)
    options = {"gamma": GAMMA, "probability": True, "class_weight": "balanced"}
    exact, model = (SVC(landmarks=m, **options).fit(X, y > 0.8) for m in (None, 60))
    probabilities = model.predict_proba(new)
    assert probabilities[:, 1].mean() == pytest.approx((new_y > 0.8).mean(), abs=0.02)
    assert (
        log_loss(new_y > 0.8, probabilities)
        < log_loss(new_y > 0.8, exact.predict_proba(new)) + 0.03
    )


@pytest.mark.parametrize("model", models(landmarks=40), ids=repr)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_enough_landmarks_give_the_exact_model(sampled, model, is_lazy):
    distinct, _ = wavy(40)
    X = distinct[np.arange(600) % 40]
    y = target_for(model, X[:, 0] + wavy(600)[1])
    model = clone(model).set_params(tol=1e-7)
    exact = clone(model).set_params(landmarks=None).fit(X, y)
    model.fit(da.from_array(X, (300, -1)) if is_lazy else X, y)
    assert model.certificate_.primal == pytest.approx(exact.certificate_.primal, rel=1e-6)
    assert model.certificate_.landmarks == (40 if is_lazy else 0)


@pytest.mark.parametrize("model", models(landmarks=150, gamma=0.05), ids=repr)
def test_nearly_dependent_landmarks_lose_no_accuracy(route, model):
    X, y = wavy(1000, d=1)
    X[500:] = X[:500] + 1e-9
    y = target_for(model, y)
    exact = clone(model).set_params(landmarks=None, tol=1e-6).fit(X, y)
    proof = clone(model).set_params(tol=1e-6).fit(X, y).certificate_
    assert proof.converged
    assert proof.landmarks < 30
    assert proof.primal == pytest.approx(exact.certificate_.primal, rel=3e-6)


@pytest.mark.parametrize("model", models(gamma="scale", tol=1e-8), ids=repr)
def test_weights_are_copies_whatever_the_order_the_threads_and_the_chunks(rng, sampled, model):
    X, y = wavy(500)
    y = target_for(model, y)
    weights = rng.integers(3, size=len(y))
    copies = rng.permutation(np.arange(len(y)).repeat(weights))
    expected = values(clone(model).fit(X, y, weights), X)
    assert_allclose(
        values(clone(model).set_params(n_jobs=1).fit(X, y, weights), X), expected, atol=1e-6
    )
    assert_allclose(values(clone(model).fit(X[copies], y[copies]), X), expected, atol=2e-3)
    chunked = clone(model).fit(da.from_array(X, (170, -1)), y, weights)
    assert_allclose(values(chunked, X), expected, atol=2e-3)


def test_the_seed_chooses_the_landmarks_and_they_beat_uniform_ones():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.standard_normal((900, 2)) / 20, rng.uniform(-4, 4, (300, 2))])
    fits = [
        KernelRidge(kernel="rbf", gamma=GAMMA, landmarks=M, random_state=s) for s in (0, None, 1)
    ]
    first, default, other = (model.fit(X, X[:, 0]) for model in fits)
    assert_array_equal(first.X_fit_, default.X_fit_)
    assert not np.array_equal(first.X_fit_, other.X_fit_)
    assert (
        abs(first.X_fit_).max(axis=1) > 0.3
    ).mean() > 0.6  # a quarter of the rows are so far out


@pytest.mark.parametrize("kernel", ["poly", "cosine", lambda a, b: np.exp(-abs(a - b).sum())])
def test_other_kernels_approach_their_exact_fit(kernel):
    X, y = wavy(40, d=2)
    exact, model = (KernelRidge(kernel=kernel, landmarks=m).fit(X, y) for m in (None, 39))
    assert model.certificate_.landmarks
    assert model.certificate_.primal == pytest.approx(exact.certificate_.primal, rel=0.03)
    assert model.certificate_.primal >= exact.certificate_.dual * (1 - 1e-9)


@pytest.mark.parametrize("limit", [{"time_limit": 1e-9}, {"max_iter": 1}])
@pytest.mark.parametrize("model", models()[1:], ids=repr)
def test_a_fit_that_is_cut_short_has_a_true_certificate(sampled, model, limit):
    X, y = wavy()
    y = target_for(model, y)
    with pytest.warns(ConvergenceWarning, match="landmarks"):
        model = clone(model).set_params(**limit).fit(X, y)
    ones = np.ones(len(y))
    assert model.certificate_.primal == pytest.approx(svm_objective(model, X, y, ones), rel=1e-9)
    assert model.certificate_.dual <= libsvm_objective(model, X, y, ones)


def test_kernel_ridge_out_of_time_has_a_true_certificate(sampled):
    X, y = wavy()
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = models(time_limit=1e-9)[0].fit(X, y)
    assert model.certificate_.primal == pytest.approx(((y - model.predict(X)) ** 2).sum() / 2)
    assert model.certificate_.dual <= models()[0].fit(X, y).certificate_.primal


@pytest.mark.parametrize(
    ("search", "penalty"),
    [
        (KernelRidgeCV([0.1, 3], [GAMMA], fit_intercept=True), "alpha"),
        (SVCCV([0.1, 3], [GAMMA], tol=1e-6), "C"),
        (SVRCV([0.1, 3], [GAMMA], epsilons=[0.1], tol=1e-6), "C"),
    ],
)
@pytest.mark.parametrize("is_partition", [True, False])
def test_a_search_scores_each_fold_on_the_final_landmarks(search, penalty, is_partition):
    X, y = wavy(300)
    y = target_for(search, y)
    splits = list(KFold(3).split(X))[: 3 if is_partition else 2]
    search = clone(search).set_params(landmarks=M, cv=splits).fit(X, y)
    assert search.certificate_.landmarks == M
    final = getattr(search, "best_estimator_", search)
    F = features(final, X)
    train, test = splits[1]
    for value, score in zip([0.1, 3], search.cv_results_["split1_test_score"], strict=True):
        if penalty == "alpha":
            errors = dualfit.Ridge(value).fit(F[train], y[train]).predict(F[test]) - y[test]
            assert score == pytest.approx(-(errors**2).mean(), rel=1e-7)
        else:
            peer = getattr(svm, type(final).__name__)(kernel="linear", C=value, tol=1e-6)
            assert score == pytest.approx(
                peer.fit(F[train], y[train]).score(F[test], y[test]), abs=1e-3
            )


@pytest.mark.parametrize("model", [*models(), SVC(landmarks=M, probability=True)], ids=repr)
def test_it_is_saved_whole_with_only_its_landmarks(model, tmp_path):
    X, y = wavy(600)
    model = clone(model).fit(X, np.digitize(y, [-0.5, 0.5]))
    dualfit.save(model, tmp_path / "model")
    loaded = dualfit.load(tmp_path / "model")
    assert loaded.certificate_ == model.certificate_
    assert_array_equal(values(loaded, X), values(model, X))
    assert len(landmarks_of(loaded)) == M


@pytest.mark.parametrize("model", [*models(), SVCCV(), SVRCV(), KernelRidgeCV()], ids=repr)
@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        *(({"landmarks": m}, ValueError, "positive whole number") for m in (0, -3, 2.5, True, "9")),
        ({"landmarks": 9, "kernel": "precomputed"}, ValueError, "precomputed"),
        ({"landmarks": 9, "kernel": "sigmoid"}, ValueError, "semi-definite"),
        ({"landmarks": 900_000}, MemoryError, "900,000 landmarks"),
    ],
)
def test_impossible_landmarks_are_refused(model, parameters, error, message):
    n = 10**6 if error is MemoryError else 60
    X = np.arange(n, dtype=float)[:, None] % 7777 - 30
    with pytest.raises(error, match=message):
        clone(model).set_params(**parameters).fit(X, X[:, 0] > 0)


@pytest.mark.parametrize("model", models(landmarks=200)[:2], ids=repr)
def test_the_features_are_never_all_held(model, monkeypatch):
    monkeypatch.setattr(mapped, "MOST_SPARE_ROWS", 0)
    monkeypatch.setattr(mapped, "FORMED_VALUES", 2**18)
    X, y = wavy(40_000)
    tracemalloc.start()
    clone(model).set_params(n_jobs=1).fit(X, target_for(model, y))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(y) * 200 / 2


@pytest.mark.parametrize("model", models()[:2], ids=repr)
def test_the_traffic_of_a_trip_does_not_grow_with_the_rows(sampled, model, monkeypatch):
    import cloudpickle

    def counted(tasks):
        results = compute(tasks)
        sizes.append(len(cloudpickle.dumps(results)))
        return results

    compute = cluster.compute
    monkeypatch.setattr(cluster, "compute", counted)
    monkeypatch.setattr("dualfit.data.mapped_examples.SAMPLED_TARGETS", 100)
    largest = []
    for n in (2000, 16_000):
        sizes = []
        X, y = wavy(n)
        clone(model).fit(*(da.from_array(A, n // 2) for A in (X, target_for(model, y))))
        largest.append(max(sizes))
    assert largest[1] < 1.3 * largest[0]


def test_the_command_line_streams_it_over_many_files(command, sampled, monkeypatch):
    monkeypatch.setattr("dualfit.tabular.training.STREAMED_BYTES", 0)
    X, y = wavy(1500)
    table = pd.DataFrame(X).add_prefix("x").assign(y=np.where(y > 0, "up", "down"))
    for part in range(3):
        table[part::3].to_csv(f"part{part}.csv", index=False)
    report = command("fit part*.csv --target y --set landmarks=60 --output m --json").json
    assert report["pieces"] == 3
    assert dualfit.load("m").estimator.certificate_.landmarks == 60
    assert (dualfit.load("m").predict(table) == table["y"]).mean() > 0.85
