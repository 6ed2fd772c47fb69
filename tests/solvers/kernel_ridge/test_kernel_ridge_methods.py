"""Every method of kernel ridge is forced in turn on the same problems."""

import numpy as np
import pytest
from dask import array
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from truth import kernel_matrix

from dualfit import KernelRidge
from dualfit.estimators import lazy
from dualfit.runtime import memory
from dualfit.solvers.kernel_ridge import plan

ON_KERNEL = {
    "cholesky": plan.KernelCholesky,
    "cholesky_float32": plan.KernelCholeskySingle,
    "eigenvectors": plan.KernelEigenvectors,
    "conjugate_gradients": plan.KernelConjugateGradients,
}
ON_FEATURES = {"explicit_features": plan.ExplicitFeatures, "stacked_qr": plan.FeaturesByQR}


def force(monkeypatch, name):
    if name in ON_FEATURES:
        method = ON_FEATURES[name]()
    else:
        method = plan.KernelExpansion(lambda _: [ON_KERNEL[name]()])
    monkeypatch.setattr(plan, "plan", lambda _: [method])


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        *((name, kernel) for name in ON_KERNEL for kernel in ("rbf", "poly")),
        *((name, kernel) for name in ON_FEATURES for kernel in ("linear", "poly")),
    ],
)
@pytest.mark.parametrize("intercept", [False, True])
def test_every_method_gives_the_same_model(rng, monkeypatch, name, kernel, intercept):
    force(monkeypatch, name)
    X = rng.standard_normal((150, 3))
    X[-20:] = X[:20]
    Y = np.sin(X[:, :2]) + 5 + rng.standard_normal((150, 2)) / 10
    weights = rng.uniform(0.2, 3, 150)
    alphas = [0.05, 0.05 if name == "cholesky_float32" else 2]  # it has one factor
    model = KernelRidge(alphas, kernel=kernel, fit_intercept=intercept).fit(X, Y, weights)
    proof = model.certificate_
    assert (proof.method, proof.converged) == (name, True)

    K = kernel_matrix(kernel, X, X, 1 / 3, 3, 1)
    border = np.full((150, 1), float(intercept))
    best = 0
    for j, alpha in enumerate(model.alpha):
        M = np.block([[K + np.diag(alpha / weights), border], [border.T, 1.0 - intercept]])
        *a, b = np.linalg.solve(M, np.append(Y[:, j], 0))
        assert_allclose(model.predict(X)[:, j], K @ a + b, atol=1e-7)
        assert_allclose(model.dual_coef_[:, j], a, atol=1e-5)
        best += (weights @ (Y[:, j] - K @ a - b) ** 2 + alpha * (K @ a) @ a) / 2
    assert_allclose([proof.primal, proof.dual], best, rtol=1e-9)


@pytest.mark.parametrize(
    ("rows", "options", "name"),
    [
        (50, {"kernel": "linear"}, "explicit_features"),
        (50, {"kernel": "poly"}, "cholesky"),
        (300, {"kernel": "poly"}, "explicit_features"),
        (50, {"kernel": "rbf"}, "cholesky"),
        (50, {"kernel": "rbf", "alpha": np.arange(1.0, 10)}, "eigenvectors"),
        (50, {"kernel": "sigmoid", "alpha": 1e-3}, "eigenvectors"),
        (1050, {"kernel": "rbf"}, "cholesky_float32"),
        (1050, {"kernel": "rbf", "alpha": 1e-4}, "cholesky"),
        (5000, {"kernel": "rbf"}, "conjugate_gradients"),
    ],
)
def test_the_plan(rng, rows, options, name):
    X = rng.standard_normal((rows, 3))
    Y = rng.standard_normal((rows, np.size(options.get("alpha", 1))))
    assert KernelRidge(**options).fit(X, Y).certificate_.method == name


def test_a_stalled_factor_is_not_followed_by_a_slower_one(rng, monkeypatch):
    monkeypatch.delattr(plan.KernelEigenvectors, "_factor")
    X = rng.standard_normal((200, 1))
    with pytest.warns(ConvergenceWarning, match="precision"):
        proof = KernelRidge(1e-10, kernel="rbf").fit(X, rng.standard_normal(200)).certificate_
    assert (proof.method, proof.status) == ("cholesky", "stalled")


def test_a_system_that_only_a_factor_can_solve_is_refused_without_the_room(rng, monkeypatch):
    monkeypatch.setattr(memory, "fits", lambda _: False)
    with pytest.raises(MemoryError, match="Raise alpha"):
        KernelRidge(0, kernel="rbf").fit(rng.random((30, 2)), rng.random(30))


def test_repeated_rows_are_merged_on_shards_too(rng, monkeypatch):
    monkeypatch.setattr(lazy, "SMALL_VALUES", 0)
    X = np.arange(8.0).repeat(25)[:, None]
    y = rng.standard_normal(200)
    model = KernelRidge(1e-13, kernel="rbf").fit(array.from_array(X, 60), y)
    assert_allclose(model.predict(X), y.reshape(8, 25).mean(axis=1).repeat(25), atol=1e-11)
