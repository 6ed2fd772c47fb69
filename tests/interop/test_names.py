"""scikit-learn's modules and functions, under dualfit's name."""

import importlib
import importlib.metadata
import pickle
import pydoc
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, svm

import dualfit
from dualfit.linear_model import enet_path, lasso_path, ridge_regression
from dualfit.svm import l1_min_c


@pytest.fixture
def table(rng):
    X = rng.standard_normal((40, 5))
    return X, X[:, :2] @ rng.standard_normal((2, 3)) + rng.standard_normal((40, 3)) + 2


@pytest.mark.parametrize("name", ["svm", "linear_model", "kernel_ridge"])
def test_a_module_behaves_as_any_other(name):
    module = importlib.import_module(f"dualfit.{name}")
    assert getattr(dualfit, name) is module
    starred = {}
    exec(f"from dualfit.{name} import *", starred)
    public = {known for known in dir(module) if not known.startswith("_")}
    assert starred.keys() - {"__builtins__"} == public == set(module.__all__)
    theirs = importlib.import_module(f"sklearn.{name}")
    assert set(dir(theirs)) & set(dualfit.__all__) <= public
    for known in public:
        assert pickle.loads(pickle.dumps(starred[known])) is starred[known]
        assert getattr(dualfit, known, starred[known]) is starred[known]


def test_help_lists_the_names():
    assert "class KernelRidgeCV" in pydoc.plain(pydoc.render_doc(dualfit.kernel_ridge))


def test_importing_the_modules_loads_no_estimator():
    code = (
        "import sys, dualfit.svm, dualfit.linear_model; from dualfit import kernel_ridge, runtime;"
    )
    code += "assert not {'numpy', 'sklearn'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("module", "name", "home"),
    [
        ("dualfit.linear_model", "LogisticRegression", "sklearn.linear_model"),
        ("dualfit.linear_model", "lars_path", "sklearn.linear_model"),
        ("dualfit.svm", "Ridge", "dualfit.linear_model"),
        ("dualfit", "SGDClassifier", "sklearn.linear_model"),
        ("dualfit", "lasso_path", "dualfit.linear_model"),
    ],
)
def test_a_missing_name_says_where_it_is(module, name, home):
    with pytest.raises(ImportError, match=f"from {home} import {name}"):
        exec(f"from {module} import {name}")
    with pytest.raises(AttributeError, match=f"from {home} import {name}"):
        exec(f"import {module}; {module}.{name}")
    assert not hasattr(sys.modules[module], name)


def test_an_unknown_name_has_pythons_own_error():
    with pytest.raises(ImportError, match="cannot import name 'Nothing'"):
        exec("from dualfit.svm import Nothing")
    assert not hasattr(dualfit.svm, "__path__")


def test_the_version_is_the_installed_one(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", {"dualfit": "1.2.3"}.get)
    assert dualfit.__version__ == "1.2.3"


@pytest.mark.parametrize("targets", [0, slice(1), slice(3)], ids=["vector", "column", "several"])
@pytest.mark.parametrize("function", [lasso_path, enet_path])
def test_the_paths_are_scikit_learns(function, targets, table):
    X, Y = table
    y = Y[:, targets]
    options = {"tol": 1e-12, "max_iter": 10_000}
    expected = getattr(linear_model, function.__name__)(X, y, **options)
    alphas, coefs, gaps, steps = function(X, y, return_n_iter=True, **options)
    assert_allclose(alphas, expected[0])
    assert_allclose(coefs, expected[1], atol=1e-8)
    assert gaps.shape == (len(steps),) == (100,)
    assert_array_equal(function(X, y, n_alphas=4)[0], function(X, y, alphas=4)[0])


@pytest.mark.parametrize("targets", [0, slice(1), slice(3)], ids=["vector", "column", "several"])
def test_ridge_regression_is_scikit_learns(targets, table, rng):
    X, Y = table
    y = Y[:, targets]
    weights = rng.random(len(X))
    expected = linear_model.ridge_regression(X, y, 2.0, sample_weight=weights)
    coef = ridge_regression(X, y, 2.0, sample_weight=weights)
    assert coef.shape == np.squeeze(expected).shape
    assert_allclose(coef, np.squeeze(expected))
    coef, _, intercept = ridge_regression(X, y, 2.0, return_n_iter=True, return_intercept=True)
    assert np.shape(intercept) == coef.shape[:-1]
    assert_allclose(intercept, np.squeeze(linear_model.Ridge(2.0).fit(X, y).intercept_))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("cuts", [[3], [1, 3]], ids=["two", "three"])
def test_l1_min_c_is_where_the_first_feature_enters(cuts, fit_intercept, table, stored):
    X = stored(table[0] + 5)
    labels = np.digitize(table[1][:, 0], cuts)
    least = l1_min_c(X, labels, fit_intercept=fit_intercept)
    model = dualfit.LinearSVC("l1", fit_intercept=fit_intercept, tol=1e-8)
    assert not model.set_params(C=0.999 * least).fit(X, labels).coef_.any()
    assert model.set_params(C=1.001 * least).fit(X, labels).coef_.any()


def test_l1_min_c_leaves_the_log_loss_to_scikit_learn_and_refuses_bad_data(table):
    X = table[0]
    labels = table[1][:, 0] > 3
    assert l1_min_c(X, labels, loss="log") == svm.l1_min_c(X, labels, loss="log")
    with pytest.raises(ValueError, match="Ill-posed"):
        l1_min_c(np.full_like(X, 0.1), labels)
    with pytest.raises(ValueError, match="NaN"):
        l1_min_c(X * np.nan, labels)
    with pytest.raises(ValueError, match="'loss'"):
        l1_min_c(X, labels, loss="hinge")


def test_ransac_takes_our_linear_regression_with_its_default_min_samples(table):
    X = table[0]
    y = X.sum(axis=1) + 0.01 * table[1][:, 0]
    y[:5] += 50
    ours = linear_model.RANSACRegressor(dualfit.LinearRegression(), random_state=0).fit(X, y)
    theirs = linear_model.RANSACRegressor(random_state=0).fit(X, y)
    assert type(ours.estimator_) is dualfit.LinearRegression
    assert_array_equal(ours.inlier_mask_, theirs.inlier_mask_)
    assert_allclose(ours.predict(X), theirs.predict(X))
