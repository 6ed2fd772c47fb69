"""A kernel that is not positive semi-definite has no gap, and one that is keeps its gap."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import dualfit
from dualfit.kernels import definiteness
from dualfit.kernels.given import GivenKernel


def is_semidefinite(K):
    return GivenKernel.precomputed(K, np.arange(len(K))).is_semidefinite


def thresholded(rng, n, cut):
    distances = cdist(*[rng.standard_normal((n, 10))] * 2, "sqeuclidean")
    return np.exp(-0.3 * distances) * (distances < cut)


@pytest.fixture(params=["factored", "searched"])
def method(request, monkeypatch):
    if request.param == "searched":
        monkeypatch.setattr(definiteness, "FACTORED_ROWS", 300)


@pytest.mark.usefixtures("method")
@pytest.mark.parametrize("cut", [9, 10, 11, 16])
def test_the_verdict_is_that_of_the_least_eigenvalue(rng, cut):
    K = thresholded(rng, 900, cut)
    assert is_semidefinite(K) == (np.linalg.eigvalsh(K)[0] > 0)


def test_an_eigenvalue_that_is_only_just_negative(rng):
    K = thresholded(rng, 700, np.inf)
    least = np.linalg.eigvalsh(K)[0]
    assert not is_semidefinite(K - (least + 1e-4) * np.eye(700))
    assert is_semidefinite(K - least * np.eye(700))


@pytest.mark.usefixtures("method")
def test_a_fault_between_two_rows_that_no_sample_holds(rng):
    K = thresholded(rng, 900, np.inf)
    i, j = np.argsort(K.sum(axis=1))[:2]
    K[i, j] = K[j, i] = 1.5
    assert not is_semidefinite(K)


@pytest.mark.usefixtures("method")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_fails_no_true_kernel(rng, dtype):
    X = rng.standard_normal((900, 4)).astype(dtype)
    tails, copies = X * np.exp(3 * X[:, :1]), X[rng.integers(5, size=900)]
    for rows in (X, X + 100, tails, copies, X * (X[:, :1] > 0), X * 1e-4, 0 * X):
        products = rows @ rows.T
        assert is_semidefinite(products)
        assert is_semidefinite(np.asfortranarray((products / 4 + 1) ** 2))
    norms = (X * X).sum(axis=1)
    for gamma in (1e-3, 0.1, 3):
        K = np.exp(-gamma * (norms + norms[:, None] - 2 * X @ X.T))
        assert is_semidefinite(K)
        assert is_semidefinite(K.astype(float).round(6))


@pytest.mark.parametrize("most_bytes", [0, np.inf])
def test_one_unequal_pair_is_refused(rng, most_bytes):
    K = thresholded(rng, 900, np.inf)
    K[1, 2] += 0.01
    every = np.arange(900)
    matrix = GivenKernel.of_function(lambda i, j: K[np.ix_(i, j)], every, every, most_bytes)
    with pytest.raises(ValueError, match="not symmetric"):
        _ = matrix.is_semidefinite


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "KernelRidge"])
def test_every_machine_tests_the_whole_matrix_once(rng, monkeypatch, name):
    K, calls, test = thresholded(rng, 900, 9), [], definiteness.is_semidefinite
    monkeypatch.setattr(definiteness, "is_semidefinite", lambda *a: calls.append(1) or test(*a))
    proof = getattr(dualfit, name)(kernel="precomputed").fit(K, np.arange(900) % 3).certificate_
    assert np.isnan(proof.gap)
    assert "semi-definite" in proof.note
    assert len(calls) == 1


@pytest.mark.parametrize("model", [dualfit.SVR, dualfit.KernelRidge])
def test_a_formula_keeps_its_gap_where_its_matrix_is_semidefinite(rng, model):
    y, machine = rng.standard_normal(20), model(kernel="sigmoid", gamma=1.0, coef0=0.0)
    assert machine.fit(np.eye(20), y).certificate_.relative_gap < 1e-3
    assert np.isnan(machine.fit(rng.standard_normal((20, 2)), y).certificate_.gap)
