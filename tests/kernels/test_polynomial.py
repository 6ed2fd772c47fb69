"""A polynomial kernel on its monomials, against scikit-learn's features and exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from dask import array as da
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.preprocessing import PolynomialFeatures
from truth import kernel_matrix

import dualfit
from dualfit.estimators import lazy
from dualfit.kernels.functions import Kernel
from dualfit.kernels.polynomial import (
    PolynomialExpansion,
    Terms,
    is_kernel_better,
    monomials,
    rounding_times,
)
from dualfit.runtime.status import Status
from dualfit.solvers.svm import monomials as fallback
from dualfit.solvers.svm import training

FORMS = {"dense": np.asarray, "sparse": sparse.csr_array, "dask": lambda X: da.from_array(X, 99)}


@pytest.fixture(params=FORMS)
def held(request, monkeypatch):
    monkeypatch.setattr(lazy, "SMALL_VALUES", 0)
    return FORMS[request.param]


def raw_table(rng, n=200):
    others = rng.uniform([0, 0.03, 30, 0], [22, 0.3, 70, 0.05], (n, 4))
    X = np.c_[200 * 100 ** rng.random(n), others]
    return X, 125 - X[:, 0] / 800 - 30 * X[:, 2] + X[:, 3] / 10 + rng.standard_normal(n)


def features(X, degree=3, coef0=1.0):
    """Their products are (xᵀz / k + coef0) ** degree."""
    terms = PolynomialFeatures(degree).fit(X)
    sizes = [
        math.factorial(degree)
        / math.prod(map(math.factorial, [*powers, degree - powers.sum()]))
        * coef0 ** (degree - powers.sum())
        / float(X.shape[1]) ** powers.sum()
        for powers in terms.powers_
    ]
    return (terms.transform(X) * np.sqrt(sizes))[:, np.flatnonzero(sizes)]


@pytest.mark.parametrize(("degree", "coef0"), [(1, 0), (1, 2), (2, 0), (3, 0.5), (5, 1)])
def test_the_terms_add_up_to_the_kernel(rng, degree, coef0):
    X = rng.standard_normal((9, 3))
    F = Terms.of(Kernel("poly", 0.7, degree, coef0), np.arange(3)).scaled(X)
    assert_allclose(F @ F.T, kernel_matrix("poly", X, X, 0.7, degree, coef0), atol=1e-12)


def test_the_rounding_of_a_monomial_is_known(rng):
    X, factors = rng.random((1, 3)), np.array([[0, 1, 2]])
    error = math.prod(map(Fraction, X[0])) - Fraction(monomials(X, factors)[0, 0])
    assert rounding_times(X, factors, np.ones((1, 1)))[0, 0] / error == pytest.approx(1)


@pytest.mark.parametrize(("degree", "coef0", "intercept"), [(3, 1, False), (2, 0, True)])
def test_kernel_ridge_on_a_raw_table(rng, held, degree, coef0, intercept):
    (X, y), weights, alphas = raw_table(rng), rng.choice([0, 1, 2.5], 200), [1.0, 30.0]
    Y, F = np.c_[y, y**2], features(X, degree, coef0)
    right = dualfit.Ridge(alphas, fit_intercept=intercept).fit(F, Y, weights)
    model = dualfit.KernelRidge(
        alphas, kernel="poly", degree=degree, coef0=coef0, fit_intercept=intercept
    ).fit(held(X), Y, weights)
    assert_allclose(model.predict(X), right.predict(F), rtol=1e-7)
    assert_allclose(model.dual_coef_, right.dual_coef_, atol=1e-4)
    assert model.certificate_.primal == pytest.approx(right.certificate_.primal)


@pytest.mark.parametrize("cv", [LeaveOneOut(), None])
def test_the_search_on_a_raw_table(rng, cv):
    X, y = raw_table(rng, 70)
    F = features(X, 2)
    model = dualfit.KernelRidgeCV([0.1], [0.2], kernel="poly", degree=2, cv=cv).fit(X, y)
    predicted = cross_val_predict(dualfit.Ridge(0.1, fit_intercept=False), F, y, cv=LeaveOneOut())
    assert -model.best_score_ == pytest.approx(np.mean((y - predicted) ** 2))


def test_no_penalty_still_has_dual_coefficients(rng):
    X, y = rng.standard_normal((40, 2)), rng.standard_normal(40)
    model = dualfit.KernelRidge(0, kernel="poly").fit(X, y)
    K = kernel_matrix("poly", X, X, 1 / 2, 3, 1)
    assert_allclose(model.dual_coef_, np.linalg.pinv(K, 1e-12) @ y, atol=1e-9)


def test_monomials_that_differ_only_by_rounding_give_a_good_model_and_no_bound(rng):
    Z = rng.standard_normal((70, 2))
    X, y = (1.7e9 + 1e3 * Z) * 1e9, Z[:, 0] - Z[:, 1] + 0.1 * rng.standard_normal(70)
    with pytest.warns(ConvergenceWarning, match="precision"):
        model = dualfit.KernelRidge(kernel="poly").fit(X, y)
    assert model.score(X, y) > 0.98
    assert model.certificate_.dual == 0


def test_the_weights_on_the_monomials_are_saved(rng, tmp_path):
    X, y = raw_table(rng)
    model = dualfit.KernelRidge(kernel="poly").fit(X, y)
    assert isinstance(model._function, PolynomialExpansion)
    dualfit.save(model, tmp_path / "model")
    assert_allclose(dualfit.load(tmp_path / "model").predict(X), model.predict(X), rtol=1e-14)


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVR"])
def test_machines_on_a_raw_table(rng, held, name):
    X, y = raw_table(rng)
    y = np.digitize(y, np.quantile(y, [0.3, 0.7])) if name == "SVC" else y
    F, machine = features(X), getattr(dualfit, name)
    right = machine(kernel="linear", tol=1e-5).fit(F, y)
    model = machine(kernel="poly", gamma="auto", coef0=1, tol=1e-5).fit(held(X), y)
    assert model.certificate_.primal == pytest.approx(right.certificate_.primal, rel=1e-4)
    assert_allclose(model.predict(X), right.predict(F), atol=0.02)
    assert_allclose(model.support_vectors_.sum(axis=1), X[model.support_].sum(axis=1))
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_the_dual_coefficients_give_the_same_function(rng, name, tmp_path):
    X = rng.standard_normal((2100, 2)) + 0.5
    y = X[:, 0] * X[:, 1] + 0.3 * rng.standard_normal(2100) > 0
    model = getattr(dualfit, name)(kernel="poly", gamma=0.5, coef0=1).fit(X, y)
    assert isinstance(model._function, PolynomialExpansion)
    values = getattr(model, "decision_function", model.predict)(X)
    K = kernel_matrix("poly", X, model.support_vectors_, 0.5, 3, 1)
    assert_allclose(K @ model.dual_coef_[0] + model.intercept_, values, atol=1e-6 * np.ptp(values))
    dualfit.save_libsvm(model, tmp_path / "model")


def test_a_libsvm_file_that_would_lose_the_digits_says_so(rng, tmp_path):
    model = dualfit.SVR(kernel="poly", gamma="auto", coef0=1).fit(*raw_table(rng))
    with pytest.warns(UserWarning, match="cannot hold this polynomial"):
        dualfit.save_libsvm(model, tmp_path / "model")


def test_a_search_of_several_classes_on_a_raw_table(rng):
    X, y = raw_table(rng)
    y, folds = np.digitize(y, np.quantile(y, [0.3, 0.7])), KFold(3)
    options = {"kernel": "poly", "degree": 2, "coef0": 1}
    scores = cross_val_score(dualfit.SVC(kernel="linear"), features(X, 2), y, cv=folds)
    search = dualfit.SVCCV([1.0], [0.2], cv=folds, **options).fit(X, y)
    assert search.best_score_ == pytest.approx(scores.mean(), abs=0.006)


def wide_raw_table(rng, n):
    """Its 120 cubic terms are too many to be chosen before the kernel has been tried."""
    X, y = raw_table(rng, n)
    return np.c_[X, rng.standard_normal((n, 3))], y


def test_a_raw_table_that_the_kernel_solves_keeps_true_dual_coefficients():
    X, y = load_breast_cancer(return_X_y=True)
    model = dualfit.SVC(kernel="poly", gamma="auto").fit(X, y)
    K = (X.astype(np.longdouble) @ model.support_vectors_.T / 30) ** 3
    rebuilt = K @ model.dual_coef_[0] + model.intercept_
    assert_allclose(rebuilt, model.decision_function(X), rtol=1e-3, atol=0.05)


def test_kernel_ridge_stays_on_a_kernel_that_converges():
    X, y = load_digits(return_X_y=True)
    model = dualfit.KernelRidge(1e-4, kernel="poly", degree=2).fit(X[:400], y[:400])
    assert model.certificate_.converged
    assert not isinstance(model._function, PolynomialExpansion)


def test_kernel_ridge_falls_back_on_the_monomials(rng):
    X, y = wide_raw_table(rng, 150)
    right = dualfit.Ridge(fit_intercept=False).fit(features(X), y)
    model = dualfit.KernelRidge(kernel="poly").fit(X, y)
    assert model.certificate_.primal == pytest.approx(right.certificate_.primal)


@pytest.mark.parametrize(("n", "stop"), [(200, "precision"), (600, "max_iter")])
def test_a_doomed_machine_falls_back_on_the_monomials(rng, monkeypatch, n, stop):
    X, y = wide_raw_table(rng, n)
    right = dualfit.SVR(kernel="linear").fit(features(X, coef0=0), y)
    machines, fit = [], training.fit_regression

    def recorded(*arguments):
        machines.append(fit(*arguments))
        return machines[-1]

    monkeypatch.setattr(training, "fit_regression", recorded)
    model = dualfit.SVR(kernel="poly", gamma="auto").fit(X, y)
    assert len(machines) == 2
    assert stop in machines[0].certificate.note
    assert model.certificate_.primal == pytest.approx(right.certificate_.primal, rel=2e-3)


def test_a_kernel_that_was_cut_short_goes_on_if_the_monomials_do_worse(monkeypatch):
    X, y = load_breast_cancer(return_X_y=True)
    monkeypatch.setattr(fallback, "STEPS_PER_ROW", 1)
    monkeypatch.setattr(fallback, "TERM_WORK_PER_STEP", 10**9)
    fit = training.fit_pairs

    def failing_on_monomials(data, *arguments):
        machine = fit(data, *arguments)
        failure = dualfit.Certificate(math.nan, math.nan, math.nan, 1.0, Status.STALLED, 0)
        return machine._replace(certificate=failure) if data.matrix.is_linear else machine

    monkeypatch.setattr(training, "fit_pairs", failing_on_monomials)
    model = dualfit.SVC(kernel="poly", gamma="auto", degree=2).fit(X, y)
    assert model.certificate_.converged
    assert not isinstance(model._function, PolynomialExpansion)


def test_the_users_own_step_limit_ends_the_fit():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = dualfit.SVC(kernel="poly", gamma="auto", max_iter=50).fit(
            *load_breast_cancer(return_X_y=True)
        )
    assert not isinstance(model._function, PolynomialExpansion)


@pytest.mark.parametrize(
    ("primal", "gap", "is_better"), [(9, 1, True), (9, 9, False), (11, 1, False)]
)
def test_the_better_of_two_fits_that_fell_short(primal, gap, is_better):
    on_kernel = dualfit.Certificate(primal, primal - gap, gap, 1.0, Status.STALLED, 1)
    assert (
        is_kernel_better(on_kernel, dualfit.Certificate(10, 5, 5, 1.0, Status.STALLED, 1))
        == is_better
    )


@pytest.mark.parametrize("name", ["SVRCV", "KernelRidgeCV"])
def test_a_search_falls_back_on_the_monomials(rng, name):
    X, y = wide_raw_table(rng, 150)
    search = getattr(dualfit, name)([1.0], [1 / 8], kernel="poly", coef0=1, cv=KFold(3))
    search.set_params(scoring="r2", **{"epsilons": [0.1]} if name == "SVRCV" else {}).fit(X, y)
    peer = dualfit.SVR(kernel="linear") if name == "SVRCV" else dualfit.Ridge(fit_intercept=False)
    scores = cross_val_score(peer, features(X), y, cv=KFold(3))
    assert search.best_score_ == pytest.approx(scores.mean(), rel=1e-4)
