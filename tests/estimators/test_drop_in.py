"""dualfit inside scikit-learn's own tools and tests."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import CLASSES
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from truth import blobs

import dualfit

pytestmark = pytest.mark.filterwarnings("ignore:The chosen alpha")
X, y = blobs(90, 4, classes=3)


def test_scikit_learns_suites_pass_but_for_the_listed_differences():
    script = Path(__file__).parents[1] / "peer_suite.py"
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: GridSearchCV(
            make_pipeline(StandardScaler(), model), {"svc__C": [0.1, 3]}, n_jobs=2
        ),
        lambda model: CalibratedClassifierCV(model, ensemble=False),
        lambda model: RFE(model.set_params(kernel="linear"), n_features_to_select=2),
    ],
    ids=["search", "calibration", "elimination"],
)
def test_meta_estimators_get_what_they_get_from_scikit_learn(wrap):
    ours, theirs = (wrap(kind(tol=1e-8)).fit(X, y) for kind in (dualfit.SVC, svm.SVC))
    method = "predict_proba" if hasattr(theirs, "predict_proba") else "decision_function"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("kind", CLASSES)
def test_frames_pickles_and_clones(kind, library):
    frame = library.DataFrame(dict(zip("abcd", X.T, strict=True)) | {"y": y})
    model = clone(kind()).fit(frame[list("abcd")], frame["y"])
    assert list(model.feature_names_in_) == list("abcd")
    restored = pickle.loads(pickle.dumps(model))
    assert_allclose(restored.predict(frame[list("abcd")]), kind().fit(X, y).predict(X), atol=1e-9)


@pytest.mark.parametrize(
    "kind", [dualfit.RidgeCV, dualfit.LassoCV, dualfit.SVRCV, dualfit.KernelRidgeCV]
)
def test_weights_and_groups_are_routed(kind):
    weights = 1 + np.arange(90) % 3
    groups = np.arange(90) % 4
    every = [(np.arange(90),) * 2]
    expected = kind(cv=GroupKFold(2)).fit(X, y, weights, groups=groups).predict(X)
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            kind(cv=GroupKFold(2))
            .set_fit_request(sample_weight=True)
            .set_score_request(sample_weight=True)
        )
        metadata = {"sample_weight": weights, "groups": groups}
        found = cross_validate(
            make_pipeline(model).set_score_request(sample_weight=True),  # scikit-learn 1.6 asks
            X,
            y,
            cv=every,
            params=metadata,
            return_estimator=True,
            error_score="raise",
        )
    assert_array_equal(found["estimator"][0].predict(X), expected)


def test_sparsify_keeps_the_model(tmp_path):
    model = dualfit.LinearSVC(penalty="l1", C=0.05).fit(X, y > 0)
    expected = model.decision_function(X)
    margin = model.margin_
    dualfit.save(model.sparsify(), tmp_path / "model")
    assert sparse.issparse(model.coef_)
    assert_array_equal(dualfit.load(tmp_path / "model").decision_function(X), expected)
    assert (model.margin_, type(model.densify().coef_)) == (margin, np.ndarray)


def test_an_infinite_price_keeps_every_row_in_the_tube():
    assert abs(dualfit.SVR(C=np.inf, gamma=2).fit(X, y).predict(X) - y).max() == pytest.approx(0.1)
    with pytest.raises(ValueError, match="Set a finite C"):
        dualfit.SVR(C=np.inf, kernel="linear").fit(X, y)
