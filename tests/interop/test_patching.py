"""A patched scikit-learn gives a program our classes, and keeps its own for itself."""

import pickle
import subprocess
import sys
from types import ModuleType
from unittest import mock

import joblib
import numpy as np
import pytest
import sklearn.kernel_ridge
import sklearn.linear_model
import sklearn.svm
from numpy.testing import assert_allclose

import dualfit
from dualfit import patch

THEIRS = [sklearn.svm.SVR, sklearn.linear_model.Ridge, sklearn.kernel_ridge.KernelRidge]
X = np.random.default_rng(0).standard_normal((30, 3))
y = X.sum(axis=1)

PROGRAM = """
import sys
import beside
import joblib
from sklearn.datasets import load_iris
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_validate

X, y = load_iris(return_X_y=True)
with joblib.parallel_config("multiprocessing"):  # forked workers start much sooner
    fitted = cross_validate(Ridge(), X, y, cv=2, n_jobs=2, return_estimator=True)["estimator"]
inner = CalibratedClassifierCV(cv=2).fit(X, y).calibrated_classifiers_[0].estimator
print(__name__, *sys.argv[1:], type(fitted[0]).__module__, type(inner).__module__)
sys.exit(3)
"""


@pytest.fixture
def patched():
    dualfit.patch_sklearn()
    yield
    dualfit.unpatch_sklearn()


def imported():
    names = {"__name__": "program"}
    exec("from sklearn.svm import SVR; from sklearn.linear_model import *", names)
    exec("from sklearn.kernel_ridge import *; starred = KernelRidge", names)
    exec("from sklearn.kernel_ridge import KernelRidge", names)
    assert names["starred"] is names["KernelRidge"] is sklearn.kernel_ridge.KernelRidge
    return [names[kind.__name__] for kind in THEIRS]


def test_patching_and_its_undoing_may_be_repeated(patched):
    dualfit.patch_sklearn()
    assert dualfit.sklearn_is_patched()
    assert imported() == [dualfit.SVR, dualfit.Ridge, dualfit.KernelRidge]
    assert sklearn.svm.l1_min_c is dualfit.svm.l1_min_c
    assert not hasattr(sklearn.svm, "SVCCV")
    for _ in range(2):
        dualfit.unpatch_sklearn()
        assert not dualfit.sklearn_is_patched()
        assert imported() == THEIRS
        assert type(sklearn.svm) is ModuleType


def test_names_are_patched_one_by_one(patched, capsys):
    dualfit.unpatch_sklearn(["svr", "KernelRidge"])
    assert imported() == [THEIRS[0], dualfit.Ridge, THEIRS[2]]
    with pytest.raises(ValueError, match=r"cannot patch 'KMeans'.*SVC"):
        dualfit.patch_sklearn(["SVR", "KMeans"])
    assert not dualfit.sklearn_is_patched("SVR")
    dualfit.patch_sklearn("SVR", verbose=True)
    assert "SVR" in capsys.readouterr().err


def test_a_programs_own_mock_wins(patched):
    with mock.patch("sklearn.svm.SVC", "mocked"):
        assert sklearn.svm.SVC == "mocked"
    assert sklearn.svm.SVC is dualfit.SVC


@pytest.mark.parametrize("kind", THEIRS, ids=lambda kind: kind.__name__)
def test_pickles_and_conversions_keep_their_kind(kind, patched, tmp_path):
    ours = getattr(dualfit, kind.__name__)().fit(X, y)
    assert type(dualfit.to_sklearn(ours)) is kind
    for model in (ours, kind().fit(X, y)):
        joblib.dump(model, tmp_path / "model")
        for loaded in (pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model")):
            assert type(loaded) is type(model)
            assert_allclose(loaded.predict(X), model.predict(X))


def test_what_is_passed_on_to_scikit_learn_does_not_come_back(patched):
    assert sklearn.linear_model.lasso_path(X, X, alphas=[0.1])[1].shape == (3, 3, 1)
    assert sklearn.svm.l1_min_c(X, y > 0, loss="log") > 0


def test_a_program_runs_patched_with_its_arguments_and_its_workers(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "beside.py").touch()
    command = [sys.executable, "-m", "dualfit.patch", tmp_path / "program.py", "-m", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 3, ran.stderr
    assert ran.stdout == "__main__ -m --help dualfit.estimators.ridge sklearn.svm._classes\n"


def test_a_module_runs_patched(tmp_path, monkeypatch, capsys, patched):
    dualfit.unpatch_sklearn()
    source = "import sys; from sklearn.svm import SVC; print(SVC.__module__, sys.argv[1:])"
    (tmp_path / "a_program.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    patch.main(["-m", "a_program", "x"])
    assert capsys.readouterr().out == "dualfit.estimators.svc ['x']\n"


@pytest.mark.parametrize(
    ("arguments", "word"), [([], "usage"), (["-m"], "usage"), (["absent.py"], "no file")]
)
def test_a_bad_command_line_is_explained(arguments, word):
    with pytest.raises(SystemExit, match=word):
        patch.main(arguments)
