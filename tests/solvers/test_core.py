"""A few fits of each family against plain NumPy, for a platform where the whole suite is too slow.

`.ci/platforms aarch64` runs this file under an emulator. So no test here starts a process, and
each has to earn the code that it compiles.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from truth import (
    blobs,
    coefficients,
    elastic_net_violation,
    islands,
    kernel_matrix,
    model_kernel,
    numpy_ridge,
    svc_conditions,
)

from dualfit import SVC, Lasso, LinearSVC, Ridge
from dualfit.kernels import cells, locality
from dualfit.kernels.features import FeatureKernel, LocalKernel
from dualfit.kernels.functions import Kernel
from dualfit.solvers.svm.smo import block


def regression(rng, n, k):
    X = rng.standard_normal((n, k)) * (rng.random((n, k)) < 0.3)
    return X, X[:, :5] @ rng.uniform(-3, 3, 5) + rng.standard_normal(n)


@pytest.mark.parametrize("shape", [(300, 40), (60, 150)])
def test_ridge_matches_an_svd(rng, stored, shape):
    X, y = regression(rng, *shape)
    model = Ridge(2.0, tol=1e-10).fit(stored(X), y)
    coef, intercept = numpy_ridge(X, y, 2.0)
    assert model.certificate_.converged
    assert_allclose(model.coef_, coef, atol=1e-8)
    assert_allclose(model.predict(stored(X)), X @ coef + intercept, atol=1e-7)


@pytest.mark.parametrize("shape", [(300, 40), (60, 150)])
def test_lasso_meets_its_optimality_conditions(rng, shape):
    X, y = regression(rng, *shape)
    model = Lasso(0.05, tol=1e-10).fit(X, y)
    assert model.certificate_.converged
    assert elastic_net_violation(X, y, model.coef_, model.intercept_, 0.05 * len(y), 0) < 1e-8


@pytest.mark.parametrize(
    ("n", "method"), [(300, "smo"), (block.LARGEST_BLOCK + 99, "decomposition")]
)
def test_svc_meets_its_optimality_conditions(n, method):
    X, y = blobs(n, 4)
    model = SVC(C=3, gamma=0.5).fit(X, y)
    violation, dual, _ = svc_conditions(model, X, y)
    assert (model.certificate_.method, model.certificate_.status) == (method, "converged")
    assert violation <= model.tol
    assert model.certificate_.dual == pytest.approx(dual, rel=1e-6)
    expected = model_kernel(model, X, model.support_vectors_) @ model.dual_coef_[0]
    assert_allclose(model.decision_function(X), expected + model.intercept_, atol=1e-9)


@pytest.mark.parametrize("is_local", [False, True])
def test_tiles_match_the_formula_in_both_precisions(rng, monkeypatch, is_local):
    monkeypatch.setattr(locality, "FEWEST_ROWS", 256)
    monkeypatch.setattr(cells, "CELL_ROWS", 24)
    X = islands(701)
    K = kernel_matrix("rbf", X, X, 25.0)
    matrix = FeatureKernel(Kernel("rbf", 25.0), X)
    if is_local:
        matrix = matrix.localised
        assert isinstance(matrix, LocalKernel)
    assert matrix.rough.dtype == np.float32
    rows = np.arange(len(X))
    v = rng.standard_normal(len(X))
    for form, atol in (matrix, 1e-12), (matrix.rough, 1e-4):
        assert_allclose(form.block(rows, rows), K, atol=atol)
        assert_allclose(form.matvec(rows, rows, v, 2), K @ v, atol=atol)
        assert_allclose(form.symmetric_matvec(rows, v, 2), K @ v, atol=atol)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize(
    ("n", "k", "layout"), [(400, 20, np.asarray), (900, 4000, sparse.csr_array)]
)
def test_the_linear_svm_closes_its_gap(rng, loss, n, k, layout):
    X = rng.standard_normal((n, k)) * (rng.random((n, k)) < 16 / k) / 4
    signs = np.sign(X @ rng.standard_normal(k) + rng.standard_normal(n))
    model = LinearSVC(loss=loss).fit(layout(X), signs)
    w = model.coef_[0]
    slack = np.maximum(1 - signs * (X @ w + model.intercept_), 0)
    beta = coefficients(model, n)
    assert (signs * beta >= 0).all()
    assert abs(beta.sum()) <= 1e-8 * abs(beta).sum()
    dual = abs(beta).sum() - ((X.T @ beta) ** 2).sum() / 2
    if loss == "hinge":
        assert abs(beta).max() <= 1 + 1e-12
        primal = w @ w / 2 + slack.sum()
    else:
        primal = w @ w / 2 + slack @ slack
        dual -= beta @ beta / 4
    assert -1e-9 * primal <= primal - dual <= 2e-4 * primal
