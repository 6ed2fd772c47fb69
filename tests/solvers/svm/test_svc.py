import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_svmlight_file, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import MinMaxScaler
from truth import blobs, dense, kernel_matrix, model_kernel, quadratic_programme, svc_conditions

from dualfit import SVC

CONVEX = ["rbf", "linear", "poly", "laplacian"]


def best_primal(sign, f, q, C):
    """By brute force over the bias."""
    biases = (sign - f)[:, None]
    return q / 2 + (np.maximum(0, 1 - sign * (f + biases)) @ C).min()


@pytest.mark.parametrize("kernel", CONVEX)
@pytest.mark.parametrize("C", [1e-3, 1, 100, 1e5])
@pytest.mark.parametrize("n", [150, 900, 3000])
def test_violation_and_gap_are_within_tol(kernel, C, n):
    X, y = make_classification(n, 6, flip_y=0.05, random_state=n)
    model = SVC(kernel=kernel, C=C).fit(X, y)
    violation, dual, f = svc_conditions(model, X, y)
    proof = model.certificate_
    assert proof.converged
    assert violation <= 1e-3
    assert proof.violation == pytest.approx(max(violation, 0), abs=1e-5)
    assert proof.dual == pytest.approx(dual, rel=1e-7)
    assert 0 <= proof.gap <= 1e-3 * proof.primal
    assert_allclose(model.decision_function(X), f + model.intercept_, atol=1e-5)


@pytest.mark.parametrize("C", [0.1, 10, 1e4])
@pytest.mark.parametrize("max_iter", [20, 200])
def test_an_unfinished_model_has_the_best_bias(rng, C, max_iter):
    (X, y), weights = blobs(600, 3), rng.uniform(0.5, 2, 600)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(C=C, max_iter=max_iter, tol=1e-9).fit(X, y, weights)
    _, _, f = svc_conditions(model, X, y, weights)
    q = model.dual_coef_[0] @ f[model.support_]
    expected = best_primal(2.0 * y - 1, f, q, C * weights)
    assert model.certificate_.primal == pytest.approx(expected, rel=1e-5)
    assert (model.n_iter_[0], model.fit_status_) == (max_iter, 1)


@given(
    st.integers(0, 10**6),
    st.sampled_from(CONVEX),
    st.sampled_from([1e-2, 1, 1e3]),
    st.integers(4, 50),
    st.booleans(),
)
def test_the_certificate_brackets_an_independent_optimum(seed, kernel, C, n, on_a_grid):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((n, 2)), np.arange(n) % 2
    X, weights = np.round(X) if on_a_grid else X, rng.choice([0.3, 1, 4], n)
    model, sign = SVC(kernel=kernel, C=C).fit(X, y, weights), 2.0 * y - 1
    bounds = np.sort([0 * sign, C * weights * sign], axis=0)
    best = quadratic_programme(model_kernel(model, X, X), sign, *bounds, [(np.ones(n), 0)])
    assert model.certificate_.converged
    assume(best is not None)  # Hypothesis then draws another, and fails if it must too often
    assert model.certificate_.dual == pytest.approx(best, rel=1e-6)
    assert model.certificate_.primal == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("options", [{}, {"cache_size": 1}, {"shrinking": False}, {"n_jobs": 1}])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_many_features(rng, options, layout):
    X, y = make_classification(2600, 150, n_informative=30, flip_y=0.1, random_state=0)
    X = layout(X * (rng.random(X.shape) < (1 if layout is np.asarray else 0.2)))
    assert svc_conditions(SVC(C=10, **options).fit(X, y), X, y)[0] <= 1e-3


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize(("n", "classes"), [(120, 2), (120, 5), (2100, 3)])
def test_attributes_follow_scikit_learn(kernel, n, classes):
    X, y = make_classification(n, 8, n_informative=6, n_classes=classes, random_state=1)
    y = np.array(list("edcba"))[y]
    options = {"kernel": kernel, "tol": 1e-8, "gamma": 0.05, "class_weight": "balanced"}
    ours, theirs = SVC(**options).fit(X, y), svm.SVC(**options).fit(X, y)
    for name in ("classes_", "support_", "n_support_", "support_vectors_", "shape_fit_"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name))
    for name in ["dual_coef_", "intercept_", "class_weight_"] + ["coef_"] * (kernel == "linear"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=5e-3)
    for shape in ("ovo", "ovr"):
        ours.decision_function_shape = theirs.decision_function_shape = shape
        assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    for ours.break_ties in (False, True):
        theirs.break_ties = ours.break_ties
        assert_array_equal(ours.predict(X), theirs.predict(X))


def with_long_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


FORMS = [
    np.asarray,
    np.asfortranarray,
    lambda X: X.astype(np.float32),
    lambda X: X.tolist(),
    pd.DataFrame,
    sparse.csr_matrix,
    sparse.coo_array,
    lambda X: sparse.csc_array(X, dtype=np.float32),
    with_long_indices,
]


@pytest.mark.parametrize("kernel", ["rbf", "linear", "laplacian"])
@pytest.mark.parametrize("density", [0.1, 1])
def test_any_form_of_input_for_fit_with_any_for_predict(rng, kernel, density):
    X, y = blobs(90, 40, gap=0.3, classes=3)
    X *= rng.random(X.shape) < density
    expected = SVC(kernel=kernel).fit(X, y).decision_function(X)
    for fitted in FORMS:
        model = pickle.loads(pickle.dumps(SVC(kernel=kernel).fit(fitted(X), y)))
        for predicted in FORMS:
            assert_allclose(model.decision_function(predicted(X)), expected, atol=1e-9)
            assert_allclose(model.decision_function(predicted(X[:2])), expected[:2], atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_billions_of_empty_columns(rng, kernel):
    X, y = blobs(60, 40)
    X = sparse.csr_array(X * (rng.random(X.shape) < 0.1))
    wide = sparse.csr_array((X.data, X.indices * np.int64(10**8), X.indptr), (60, 4 * 10**9))
    values = [
        SVC(kernel=kernel, gamma=0.2).fit(A[:40], y[:40]).decision_function(A) for A in (X, wide)
    ]
    assert_allclose(*values, atol=1e-8)


@pytest.mark.parametrize(("n", "cache_size"), [(90, 200), (2400, 1)])
def test_precomputed_and_callable_kernels(n, cache_size):
    X, y = blobs(n, 3, classes=2 if n > 100 else 3)

    def rbf(A, B):
        return kernel_matrix("rbf", A, B, 0.4)

    expected = SVC(gamma=0.4, tol=1e-8).fit(X, y).decision_function(X[:50])
    model = SVC(kernel="precomputed", tol=1e-8).fit(rbf(X, X), y)
    assert_allclose(model.decision_function(rbf(X[:50], X)), expected, atol=1e-6)
    model = SVC(kernel=rbf, tol=1e-8, cache_size=cache_size).fit(X, y)
    assert_allclose(model.decision_function(X[:50]), expected, atol=1e-6)


def test_a_callable_kernel_takes_strings():
    def shared_letters(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    model = SVC(kernel=shared_letters).fit(["aab", "abb", "xyz", "xxy"], [0, 0, 1, 1])
    assert model.predict(["ba", "zy"]).tolist() == [0, 1]


def test_an_indefinite_kernel_has_no_gap():
    X, y = blobs(200)
    sigmoid = SVC(kernel="sigmoid", gamma=2).fit(X, y)
    assert svc_conditions(sigmoid, X, y)[0] <= 1e-3
    for model in (sigmoid, SVC(kernel="precomputed").fit(kernel_matrix("sigmoid", X, X, 2), y)):
        assert np.isnan(model.certificate_.gap)
        assert "not positive semi-definite" in model.certificate_.note


@pytest.mark.parametrize("n", [80, 3000])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 2, 1: 1, 2: 3}])
def test_a_weight_of_k_is_k_copies(rng, n, class_weight):
    (X, y), counts = blobs(n, 3, classes=3), rng.integers(0, 4, n)
    copies = rng.permutation(np.repeat(np.arange(n), counts))
    weighted = SVC(class_weight=class_weight).fit(X, y, counts)
    repeated = SVC(class_weight=class_weight).fit(X[copies], y[copies])
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-7)
    assert counts[weighted.support_].all()
    assert_array_equal(X[weighted.support_], weighted.support_vectors_)


def test_copies_share_their_coefficient_within_their_bounds(rng):
    X, y = np.round(blobs(400)[0]), np.arange(400) % 2
    weights = rng.uniform(0.1, 2, 400)
    assert svc_conditions(SVC(C=0.7).fit(X, y, weights), X, y, weights)[0] <= 1e-8


def test_gamma_scale_ignores_a_row_without_weight():
    X, y = blobs(gap=3.0)
    model = SVC().fit(np.r_[X, [[1e3, 1e3]]], np.r_[y, 0], np.r_[np.ones(60), 0])
    assert model._gamma == pytest.approx(1 / (2 * X.var()), rel=1e-12)


@pytest.mark.parametrize(("n", "classes"), [(150, 4), (1200, 2), (5000, 2)])
def test_warm_start_saves_steps_and_keeps_the_answer(n, classes):
    X, y = blobs(n, 5, gap=0.6, classes=classes)
    model = SVC(warm_start=True).fit(X[:-8], y[:-8])
    for C, share in [(1.0, 0.9), (1.0, 0.1), (1.1, 1.0), (0.01, 1.5)]:
        cold = SVC(C=C).fit(X, y).certificate_
        warm = model.set_params(C=C).fit(X, y).certificate_
        assert warm.dual == pytest.approx(cold.dual, rel=1e-4)
        assert warm.iterations < share * cold.iterations


def test_a_time_limit_leaves_a_true_certificate():
    X, y = blobs(6000, 5, gap=0.3)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        early = SVC(C=100, time_limit=1e-9).fit(X, y)
    assert not early.certificate_.converged
    assert early.certificate_.dual <= SVC(C=100).fit(X, y).certificate_.dual
    assert early.certificate_.primal >= SVC(C=100).fit(X, y).certificate_.dual
    assert early.predict(X).shape == (6000,)


def test_a_tolerance_below_rounding_is_reported():
    with pytest.warns(ConvergenceWarning, match="precision"):
        model = SVC(tol=1e-18).fit(*blobs(2500))
    assert model.certificate_.violation < 1e-10


def test_verbose_shows_the_violation(capsys):
    SVC(verbose=True).fit(*blobs(2500))
    shown = capsys.readouterr()
    assert "100%" in shown.err
    assert "violation" in shown.err
    assert not shown.out


def test_svmguide1_gives_the_published_accuracies(data_folder):
    (X, y), (T, truth) = (
        load_svmlight_file(data_folder / "classification" / name)
        for name in ("svmguide1", "svmguide1.t")
    )
    scaler = MinMaxScaler((-1, 1)).fit(dense(X))
    scaled = scaler.transform(dense(X)), scaler.transform(dense(T))
    runs = [((X, T), 1, "auto"), (scaled, 1, "auto"), (scaled, 2, 2)]
    for ((A, B), C, gamma), published in zip(runs, [2677, 3846, 3875], strict=True):
        margins = (2 * truth - 1) * SVC(C=C, gamma=gamma).fit(A, y).decision_function(B)
        # LIBSVM stopped at a violation of 1e-3, so a row nearer the boundary fell on either side.
        assert (margins > 1e-3).sum() <= published <= (margins > -1e-3).sum()
        assert (abs(margins) <= 1e-3).sum() <= 3
