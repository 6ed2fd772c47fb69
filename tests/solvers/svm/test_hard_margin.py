import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize
from truth import blobs, kernel_matrix

from dualfit import SVC, LinearSVC, NotSeparableError, solve_svm

XOR = np.array([[0, 0], [1, 1], [0, 1], [1, 0.0]]), np.array([1, 1, -1, -1])
FITS = [
    lambda X, y: solve_svm(X, y, method="primal"),
    solve_svm,
    lambda X, y: SVC(kernel="linear", C=math.inf).fit(X, y),
    lambda X, y: LinearSVC(C=math.inf).fit(X, y),
]


def margin_of(found):
    return found.margin_ if hasattr(found, "fit") else found.margin


def planted(rng, n, d, margin):
    """The first two rows face each other across the plane x₀ = 0."""
    y, X = np.tile([1, -1], n // 2), rng.standard_normal((n, d))
    X[:, 0] = y * (margin / 2 + abs(X[:, 0]))
    X[:2], X[:2, 0] = 0, (margin / 2, -margin / 2)
    return X, y


@pytest.mark.parametrize("n", [40, 3000])
@pytest.mark.parametrize("method", ["primal", "dual"])
def test_both_methods_find_the_planted_plane(rng, n, method):
    X, y = planted(rng, n, 4, 0.5)
    fit = solve_svm(X + 3, y, method=method, tol=1e-8)
    assert_allclose([*fit.w, fit.b, fit.margin], [4, 0, 0, 0, -12, 0.5], atol=1e-6)
    assert_allclose(fit.multipliers, 8 * (np.arange(n) < 2), atol=1e-5)
    assert_allclose(fit.distance(X + 3), abs(X[:, 0]), atol=1e-6)
    assert len(fit.check()) == 6
    assert max(identity.residual for identity in fit.check()) < 1e-6
    assert "w = Σ αyx" in str(fit.check())


@pytest.mark.parametrize("n", [60, 2600])
@pytest.mark.parametrize("method", ["primal", "dual"])
def test_history_closes_the_gap(n, method):
    fit = solve_svm(*blobs(n, 5), C=2, method=method)
    primal, dual = np.array(fit.history).T
    assert len(primal) > 3
    assert dual.max() <= primal.min() * (1 + 1e-12)
    assert primal[0] - dual[0] > 10 * (primal[-1] - dual[-1])
    assert primal[-1] == fit.certificate.primal


def test_check_shows_an_unfinished_fit():
    with pytest.warns(Warning, match="max_iter"):
        fit = solve_svm(*blobs(200), C=1, max_iter=5)
    assert dict(fit.check())["y(wᵀx + b) ≥ 1 wherever α < C"] > 0.1


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("n", [40, 3000])
def test_a_margin_of_a_millionth_is_found(rng, fit, n):
    X, y = planted(rng, n, 3, 1e-6)
    found = fit(X @ np.linalg.qr(rng.standard_normal((3, 3)))[0], y)
    assert margin_of(found) == pytest.approx(1e-6, rel=1e-3)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(
    "data", [XOR, ([[0.0], [1], [2]], [0, 1, 0]), ([[1.0], [1]], [0, 1]), blobs(5000, 6)]
)
def test_inseparable_data_are_refused_with_evidence(fit, data):
    X, y = map(np.asarray, data)
    with pytest.raises(NotSeparableError, match=r"not separable.*Set a finite C") as caught:
        fit(X, y)
    rows, weights = caught.value.rows, caught.value.weights
    assert ((weights > 0) == (y[rows] == y.max())).all()
    assert_allclose([weights.sum(), abs(weights).sum()], [0, 2], atol=1e-9)
    assert abs(weights @ X[rows]).max() <= 2e-7 * max(X.std(), 1e-9)


def test_xor_is_solved_by_the_rbf_kernel():
    fit = solve_svm(*XOR, kernel="rbf", gamma=1.0)
    assert fit.w is None
    assert_allclose(fit.decision(XOR[0]), XOR[1])
    assert_allclose(fit.multipliers, 1 / (1 - math.exp(-1)) ** 2)
    beta = fit.multipliers * XOR[1]
    assert fit.margin == pytest.approx(
        2 / math.sqrt(beta @ kernel_matrix("rbf", XOR[0], XOR[0]) @ beta)
    )


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian"])
def test_contradictory_rows_defeat_any_kernel(kernel):
    X, y = blobs(30, gap=6)
    X, y = np.r_[X, X[:1]], np.r_[y, 1]
    with pytest.raises(NotSeparableError) as caught:
        SVC(kernel=kernel, gamma=0.1, C=math.inf).fit(X, y)
    rows, weights = caught.value.rows, caught.value.weights
    assert 30 in rows
    assert weights @ kernel_matrix(kernel, X[rows], X[rows], 0.1) @ weights < 1e-9


def test_several_classes_and_probabilities():
    X, y = blobs(90, gap=8, classes=3)
    model = SVC(C=math.inf, probability=True).fit(X, y)
    assert_allclose(model.dual_coef_, SVC(C=1e9).fit(X, y).dual_coef_, atol=1e-6)
    assert (model.predict_proba(X).argmax(axis=1) == y).all()


@given(
    st.integers(0, 10**6),
    st.integers(4, 30),
    st.sampled_from([1, 1e-6, 1e8]),
    st.sampled_from(FITS[2:]),
)
def test_separability_agrees_with_a_linear_programme(seed, n, unit, fit):
    X, y = blobs(n, 3, gap=1.5, seed=seed)
    constraints = -(2 * y - 1)[:, None] * np.c_[X, np.ones(n)]
    X = X * [unit, 1, 1] + [0, 1e6, 0]
    if optimize.linprog(np.zeros(4), constraints, -np.ones(n), bounds=(None, None)).success:
        assert ((2 * y - 1) * fit(X, y).decision_function(X)).min() == pytest.approx(1, abs=1e-3)
    else:
        with pytest.raises(NotSeparableError):
            fit(X, y)


@pytest.mark.parametrize("fit", FITS)
def test_a_huge_useless_column_does_not_hide_the_plane(rng, fit):
    y = np.arange(20) % 2
    found = fit(np.c_[1e8 * rng.random(20), y], y)
    assert margin_of(found) == pytest.approx(1)
