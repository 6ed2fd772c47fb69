"""Every method of ridge is forced in turn on the same problems, and the plan picks among them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from truth import numpy_ridge

from dualfit import LinearRegression, Ridge, RidgeCV
from dualfit.data.forms import design_of
from dualfit.data.regression import Regression
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.ridge import plan
from dualfit.solvers.ridge.problem import Problem

#: Each method, with the `solver_` that it shows.
METHODS = {
    "cholesky": (plan.PrimalCholesky, "cholesky"),
    "cholesky_float32": (plan.PrimalCholeskyFloat32, "cholesky"),
    "generalised_svd": (plan.GeneralisedSVD, "svd"),
    "dual_cholesky": (plan.DualCholesky, "cholesky"),
    "dual_cholesky_float32": (plan.DualCholeskyFloat32, "cholesky"),
    "dual_eigenvectors": (plan.DualEigenvectors, "svd"),
    "row_basis_cholesky": (plan.RowBasisCholesky, "row_basis_cholesky"),
    "row_basis_qr": (plan.RowBasisQR, "row_basis_qr"),
    "conjugate_gradients": (plan.ConjugateGradients, "sparse_cg"),
}
RANK_REVEALING = ["generalised_svd", "row_basis_cholesky", "row_basis_qr", "conjugate_gradients"]


def force(monkeypatch, name):
    monkeypatch.setattr(plan, "plan", lambda _: [METHODS[name][0]()])


def table(rng, shape):
    X = rng.standard_normal(shape) * (rng.random(shape) < 0.3)
    X[:, 0] += 50
    return X, rng.standard_normal((shape[0], 2)), rng.uniform(0.5, 2, shape[0])


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("shape", [(300, 120), (120, 300)])
@pytest.mark.parametrize("has_factors", [False, True])
def test_every_method_gives_the_same_model(rng, monkeypatch, stored, name, shape, has_factors):
    force(monkeypatch, name)
    X, Y, weights = table(rng, shape)
    factors = rng.uniform(0.5, 2, shape[1]) if has_factors else None
    model = Ridge(2.0, penalty_factor=factors, tol=1e-10).fit(stored(X), Y, weights)
    coef, intercept = numpy_ridge(X, Y, 2.0, weights, factors)
    proof = model.certificate_
    assert (proof.method, model.solver_, proof.converged) == (name, METHODS[name][1], True)
    assert_allclose(model.coef_.T, coef, atol=1e-9)
    assert_allclose(model.intercept_, intercept, atol=1e-7)
    penalty = (coef.T**2 * (1 if factors is None else factors)).sum()
    best = (weights @ (Y - X @ coef - intercept) ** 2).sum() / 2 + penalty
    assert_allclose([proof.primal, proof.dual], best, rtol=1e-11)


@pytest.mark.parametrize("name", RANK_REVEALING)
@pytest.mark.parametrize("shape", [(300, 120), (120, 300)])
def test_these_find_the_least_norm_among_dependent_rows_and_columns(rng, monkeypatch, name, shape):
    force(monkeypatch, name)
    X, Y, weights = table(rng, shape)
    X[-10:] = X[:10]
    X[:, -10:] = 3 * X[:, 1:11]
    model = LinearRegression().fit(X, Y, weights)
    assert (model.certificate_.method, model.certificate_.converged) == (name, True)
    assert_allclose(model.coef_.T, numpy_ridge(X, Y, 0, weights)[0], atol=1e-7)


@pytest.mark.parametrize("name", [*RANK_REVEALING, "dual_eigenvectors"])
def test_these_take_a_penalty_for_each_target(rng, monkeypatch, name):
    force(monkeypatch, name)
    X, Y, weights = table(rng, (120, 300))
    model = Ridge([0.1, 30], tol=1e-10).fit(X, Y, weights)
    assert model.certificate_.method == name
    for coef, y, alpha in zip(model.coef_, Y.T, model.alpha, strict=True):
        assert_allclose(coef, numpy_ridge(X, y, alpha, weights)[0], atol=1e-9)


@pytest.mark.parametrize(
    ("shape", "density", "lam", "has_gram", "expected"),
    [
        ((200, 10), 1, [1], False, "cholesky generalised_svd"),
        ((200, 10), 1, [1, 2], False, "generalised_svd"),
        ((30_000, 500), 1, [1], False, "cholesky_float32 cholesky generalised_svd"),
        ((30_000, 500), 1, [1], True, "cholesky generalised_svd"),
        ((20, 200), 1, [1], False, "dual_cholesky row_basis_qr"),
        ((200, 2000), 1, [1, 2], False, "dual_eigenvectors row_basis_cholesky row_basis_qr"),
        ((9000, 3000), 1e-3, [1], False, "conjugate_gradients cholesky generalised_svd"),
        ((9000, 3000), 1e-3, [1], True, "cholesky generalised_svd"),
        ((200, 230), 0.3, [0], False, "dual_cholesky cholesky generalised_svd"),
    ],
)
def test_the_plan(rng, shape, density, lam, has_gram, expected):
    X = np.broadcast_to(0.0, shape)
    if density < 1:
        X = sparse.random_array(shape, density=density, random_state=rng, format="csr")
    data = Regression(design_of(X, None, False, 1), np.ones((shape[0], len(lam))))
    data.comes_with_gram = has_gram
    problem = Problem(data, np.array(lam, float), Limits(), False)
    names = [method.name for method in plan.plan(problem)]
    assert names == [*expected.split(), "conjugate_gradients"]


def test_a_factor_that_declines_hands_over(rng):
    X, Y, _ = table(rng, (50, 4))
    assert LinearRegression().fit(X, Y).solver_ == "cholesky"
    assert LinearRegression().fit(np.c_[X, X], Y).solver_ == "svd"


def test_a_factor_that_stalls_is_kept_with_its_statistics(rng):
    x = 1e9 + 3e-5 * rng.standard_normal((40, 1))
    with pytest.warns(ConvergenceWarning, match="precision"):
        model = LinearRegression().fit(x, (x[:, 0] - 1e9) / 3e-5 + 1e-3 * rng.standard_normal(40))
    assert (model.certificate_.status, model.solver_, model.rank_) == ("stalled", "cholesky", 1)


@pytest.mark.parametrize(
    ("shape", "name"), [((50, 4), "generalised_svd"), ((30, 150), "dual_eigenvectors")]
)
def test_a_path_names_its_decomposition(rng, shape, name):
    X, Y, _ = table(rng, shape)
    assert RidgeCV().fit(X, Y).certificate_.method == name
