"""Probabilities, and classes and folds that have no weight."""

import numpy as np
import pandas as pd
import pytest
from differential_svm import verify
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold
from truth import blobs

import dualfit
from dualfit import SVC, SVCCV, SVR, SVRCV, LinearSVC, NuSVC, RidgeClassifier, RidgeClassifierCV
from dualfit.estimators import lazy
from dualfit.kernels.shared import SharedKernel

CLASSIFIERS = [
    SVC(probability=True),
    SVC(kernel="linear", C=1e12),
    NuSVC(probability=True),
    SVCCV([1, 10], [0.1], 3),
    SVCCV([1e12], cv=3, kernel="linear"),
    LinearSVC(),
    LinearSVC(penalty="l1"),
    LinearSVC(loss="hinge", fit_intercept=False),
    RidgeClassifier(),
    RidgeClassifierCV(),
]


@pytest.mark.parametrize("machine", [SVC, NuSVC])
@pytest.mark.parametrize(("classes", "weight"), [(2, 1), (2, 30), (4, 1)])
@pytest.mark.parametrize("seed", range(4))
def test_coin_flips_get_the_classes_frequencies(machine, classes, weight, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((2200, 50)), rng.integers(classes, size=2200)
    model = machine(probability=True).fit(X[:200], y[:200], np.full(200, weight))
    assert log_loss(y[200:], model.predict_proba(X[200:])) < np.log(classes) + 0.06
    if classes == 2:
        assert np.ptp(model.predict_proba(X[200:])[:, 0]) < 0.8


@pytest.mark.parametrize("gamma", [0.15, 0.3, 1])
@pytest.mark.parametrize("seed", range(6))
def test_a_narrow_kernel_on_unfair_coin_flips(gamma, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((1200, 50)), rng.random(1200) < 0.2
    found = SVC(gamma=gamma, probability=True).fit(X[:200], y[:200]).predict_proba(X[200:])
    assert found[:, 1].mean() == pytest.approx(y[:200].mean(), abs=0.05)


@pytest.mark.parametrize("model", [SVC(kernel="linear"), SVC(), NuSVC(nu=0.5)], ids=repr)
def test_repeated_rows_get_their_rates(rng, model):
    X = rng.integers(2, size=(2000, 2))
    y = rng.random(2000) < np.where(X[:, 0], 0.85, 0.15)
    found = model.set_params(probability=True).fit(X, y).predict_proba([[0, 0], [1, 1]])
    assert_allclose(found[:, 1], [0.15, 0.85], atol=0.04)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("sizes", [(1, 1), (2, 2), (1, 4), (2, 3), (3, 5), (2, 2, 2), (1, 2, 3)])
@pytest.mark.parametrize("model", [SVC(), SVC(C=100), NuSVC(nu=0.3)], ids=repr)
def test_tiny_separable_samples_come_out_the_right_way_round(rng, kernel, sizes, model):
    y = np.arange(len(sizes)).repeat(sizes)
    X = 10 * np.eye(3)[y] + rng.standard_normal((len(y), 3))
    model = clone(model).set_params(kernel=kernel, probability=True).fit(X, y)
    right = model.predict(X) == y
    assert right.mean() >= 0.8
    assert_array_equal(model.predict_proba(X).argmax(axis=1)[right], y[right])


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
@pytest.mark.parametrize(("classes", "absent"), [(2, [0]), (2, [1]), (3, [0, 2]), (4, [1])])
def test_a_class_without_weight_stays_and_is_never_predicted(rng, model, classes, absent):
    y = np.arange(60) % classes
    X, kept = 8 * np.eye(4)[y] + rng.standard_normal((60, 4)), ~np.isin(y, absent)
    model, far = clone(model).fit(X, y, kept), np.r_[X, 100 * rng.standard_normal((200, 4))]
    assert_array_equal(model.classes_, range(classes))
    assert model.decision_function(X).shape == ((60,) if classes == 2 else (60, classes))
    assert not np.isin(model.predict(far), absent).any()
    assert_array_equal(model.predict(X[kept]), y[kept])
    if hasattr(model, "predict_proba"):
        assert model.predict_proba(far)[:, absent].max() < 1e-15
    if classes == 4 and isinstance(model, SVC | NuSVC | LinearSVC):
        without = clone(model).fit(X[kept], y[kept])
        assert_array_equal(model.predict(X), without.predict(X))


@pytest.mark.parametrize("model", [LinearSVC(), RidgeClassifier()], ids=repr)
def test_a_class_without_weight_in_shards(monkeypatch, model):
    array = pytest.importorskip("dask.array")
    monkeypatch.setattr(lazy, "SMALL_VALUES", 0)
    X, y = blobs(90, classes=3)
    model.set_params(class_weight={1: 0})
    expected = clone(model).fit(X, y).decision_function(X)
    found = model.fit(array.from_array(X, (45, -1)), y).decision_function(X)
    assert_allclose(found, expected, atol=1e-6)


def test_some_class_must_have_weight():
    with pytest.raises(ValueError, match="zero for every class"):
        SVC(class_weight={0: 0, 1: 0}).fit(*blobs())


@pytest.mark.parametrize("model", [LinearSVC(), SVC(C=10, probability=True)], ids=repr)
@pytest.mark.parametrize("sizes", [(97, 3), (50, 47, 3)])
def test_ensembles_fit_although_some_draws_miss_a_class(rng, model, sizes):
    y = np.arange(len(sizes)).repeat(sizes)
    X = 12 * np.eye(3)[y] + rng.standard_normal((100, 3))
    bagged = BaggingClassifier(model, 40, random_state=0).fit(X, y)
    assert any((y[rows] < y.max()).all() for rows in bagged.estimators_samples_)
    assert bagged.score(X, y) == 1
    assert bagged.decision_function(X).shape == ((100,) if len(sizes) == 2 else (100, 3))
    boosted = AdaBoostClassifier(model, n_estimators=3).fit(X, y, y < y.max())
    assert_array_equal(boosted.classes_, range(len(sizes)))


class ByColumn:
    """Holds out the rows of each value of a frame's column, and yields tuples."""

    def get_n_splits(self, X=None, y=None, groups=None):
        return 2

    def split(self, X, y=None, groups=None):
        for value in (0, 1):
            held = (X["part"] == value).to_numpy()
            yield tuple(np.flatnonzero(~held)), tuple(np.flatnonzero(held))


@pytest.mark.parametrize("search", [SVCCV, SVRCV])
def test_a_splitter_sees_the_users_frame(search):
    X, y = blobs(60)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "part": np.arange(60) // 30})
    by_column, by_place = (search([1], [0.5], cv).fit(frame, y) for cv in (ByColumn(), KFold(2)))
    assert by_column.best_score_ == by_place.best_score_


@pytest.mark.filterwarnings("ignore:The scoring")
def test_a_scorer_that_takes_no_weights(rng):
    (X, y), weights = blobs(60), rng.uniform(0.5, 2, 60)
    options = {"cv": KFold(3), "scoring": "neg_max_error"}
    ours = SVRCV([1], [0.5], epsilons=[0.1], tol=1e-8, **options).fit(X, y, weights)
    theirs = GridSearchCV(SVR(gamma=0.5), {"C": [1]}, **options).fit(X, y, sample_weight=weights)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=1e-6)


@pytest.mark.parametrize("search", [SVCCV, SVRCV])
def test_a_fold_without_weight_is_left_out(search):
    X, y = blobs(60)
    weighted = search([1], [0.5], KFold(3), tol=1e-8).fit(X, y, np.arange(60) >= 20)
    without = search([1], [0.5], KFold(2), tol=1e-8).fit(X[20:], y[20:])
    assert weighted.best_score_ == pytest.approx(without.best_score_, abs=1e-6)


def test_folds_that_share_a_costly_kernels_columns_give_the_same_probabilities(monkeypatch):
    X, y = blobs(2300, 120, gap=0.3)
    asked = []
    recall = SharedKernel.recall
    monkeypatch.setattr(SharedKernel, "recall", lambda *given: asked.append(recall(*given)))
    shared = dualfit.SVC(gamma=0.01, probability=True, tol=1e-6).fit(X, y)
    assert asked
    verify(shared, X, y)
    asked.clear()
    alone = dualfit.SVC(gamma=0.01, probability=True, tol=1e-6, cache_size=30).fit(X, y)
    assert not asked
    assert_allclose(shared.predict_proba(X), alone.predict_proba(X), atol=1e-5)
