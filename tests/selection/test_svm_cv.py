"""The search of `SVCCV` and `SVRCV`."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from peer_version import SKLEARN
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, StratifiedKFold
from truth import blobs, kernel_matrix

from dualfit import SVC, SVCCV, SVR, SVRCV
from dualfit.kernels import stored
from dualfit.runtime.budget import Budget

CS = [10, 0.1, 1]
GAMMAS = [0.02, 0.3]
FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)


def assert_same_search(ours, theirs, atol=1e-9):
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ("split0_test_score", "mean_test_score", "std_test_score"):
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=atol)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=atol)


@pytest.mark.parametrize(
    ("n", "d", "classes"), [(150, 6, 2), (200, 6, 5), (1900, 6, 3), (2300, 6, 2), (2200, 70, 2)]
)
def test_scores_are_those_of_scikit_learns_search(n, d, classes):
    X, y = make_classification(n, d, n_informative=4, n_classes=classes, random_state=0)
    ours = SVCCV(CS, GAMMAS, FOLDS, tol=1e-6).fit(X, y)
    theirs = GridSearchCV(svm.SVC(tol=1e-6), {"C": CS, "gamma": GAMMAS}, cv=FOLDS).fit(X, y)
    assert_same_search(ours, theirs, 2e-3)
    assert {"C": ours.C_, "gamma": ours.gamma_} == theirs.best_params_
    assert_array_equal(ours.support_, theirs.best_estimator_.support_)
    assert_array_equal(ours.cv_results_["rank_test_score"], theirs.cv_results_["rank_test_score"])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly"])
@pytest.mark.parametrize("cache_size", [2000, 1.5])  # the smaller has no room for distances
def test_stored_distances_serve_every_gamma(classes, kernel, cache_size, monkeypatch):
    fills = Mock(wraps=stored.fill_symmetric)
    monkeypatch.setattr(stored, "fill_symmetric", fills)
    X, y = make_classification(300, 220, n_informative=9, n_classes=classes, random_state=0)
    gammas = [1e-3, 4e-3, 0.02, 30]  # at the last, the RBF kernel takes differences
    gammas = gammas[:3] if kernel == "poly" else gammas
    options = {"kernel": kernel, "tol": 1e-8}

    def scoring(model, X, y):
        return abs(model.decision_function(X)).mean()

    options["decision_function_shape"] = "ovo"
    ours = SVCCV(CS, gammas, FOLDS, scoring=scoring, cache_size=cache_size, **options).fit(X, y)
    is_shared = kernel != "poly" and cache_size == 2000
    # From the middle of the grid outwards, the RBF kernel changes its form twice.
    assert fills.call_count == ({"rbf": 3, "laplacian": 1}[kernel] if is_shared else len(gammas))
    theirs = GridSearchCV(SVC(**options), {"C": CS, "gamma": gammas}, cv=FOLDS, scoring=scoring)
    assert_same_search(ours, theirs.fit(X, y), 1e-6)


@pytest.mark.parametrize("n", [120, 1200])
def test_regression_scores_are_those_of_scikit_learns_search(rng, n):
    X = rng.standard_normal((n, 3))
    y = 50 + np.sin(X[:, 0]) + 0.2 * rng.standard_normal(n)
    cv = KFold(3)
    ours = SVRCV(CS, GAMMAS, cv, epsilons=[0.05, 0.3], tol=1e-7).fit(X, y)
    grid = {"C": CS, "epsilon": [0.05, 0.3], "gamma": GAMMAS}
    theirs = GridSearchCV(svm.SVR(tol=1e-7), grid, cv=cv).fit(X, y)
    assert_same_search(ours, theirs, 1e-3)  # with no free variable, the bias is not unique
    assert ours.epsilon_ == theirs.best_params_["epsilon"]


@pytest.mark.parametrize(
    "scoring", ["roc_auc", "f1", "neg_log_loss", lambda model, X, y, **_: -len(model.support_)]
)
@pytest.mark.parametrize(
    "cv", [GroupKFold(3), ShuffleSplit(2, train_size=0.5, test_size=0.3, random_state=0)]
)
@pytest.mark.filterwarnings("ignore:The groups parameter", "ignore:The scoring")
@pytest.mark.skipif(SKLEARN < (1, 7), reason="its search does not weight the scores yet")
def test_any_scorer_splitter_and_weights(rng, scoring, cv):
    X, y = blobs(121)
    groups = np.arange(121) % 7
    weights = rng.choice([0, 1, 2.5], 121)
    options = {"class_weight": "balanced", "probability": scoring == "neg_log_loss"}
    ours = SVCCV(CS, GAMMAS, cv, scoring=scoring, **options).fit(
        sparse.csr_array(X), y, weights, groups=groups
    )
    theirs = GridSearchCV(SVC(**options), {"C": CS, "gamma": GAMMAS}, cv=cv, scoring=scoring)
    assert_same_search(ours, theirs.fit(X, y, sample_weight=weights, groups=groups))


@pytest.mark.parametrize(("kernel", "n"), [("linear", 90), ("linear", 3300), ("precomputed", 90)])
@pytest.mark.parametrize(("search", "machine"), [(SVCCV, SVC), (SVRCV, SVR)])
def test_kernels_without_gamma(kernel, n, search, machine):
    X, y = blobs(n, 3, classes=3)
    X = kernel_matrix("rbf", X, X, 0.3) if kernel == "precomputed" else X + 1e4
    extra = {"epsilons": [0.1]} if search is SVRCV else {}
    ours = search(CS, cv=KFold(3), kernel=kernel, tol=1e-7, **extra).fit(X, y)
    theirs = GridSearchCV(machine(kernel=kernel, tol=1e-7), {"C": CS}, cv=KFold(3)).fit(X, y)
    assert_allclose(
        ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-5
    )


def test_a_class_missing_from_a_training_fold():
    X, y = blobs(90, gap=3, classes=3)
    X = X[np.argsort(y)]
    y = np.sort(y)
    cv = [(np.arange(35, 90), np.arange(10, 50))]
    assert_same_search(
        SVCCV(CS, GAMMAS, cv).fit(X, y),
        GridSearchCV(SVC(), {"C": CS, "gamma": GAMMAS}, cv=cv).fit(X, y),
    )


@pytest.mark.filterwarnings("ignore:The chosen C")  # the classes do not overlap
def test_the_default_grid_follows_the_units_and_grows_past_its_edge(rng):
    X = rng.random((500, 2))
    y = np.floor(X * 4).sum(axis=1) % 2
    plain = SVCCV().fit(X, y)
    large = SVCCV().fit(1e4 * X, y)
    gammas = np.unique(plain.cv_results_["param_gamma"])
    assert len(gammas) > 5
    assert gammas[0] < plain.gamma_ < gammas[-1]
    assert plain.best_score_ > 0.85
    assert large.gamma_ == pytest.approx(plain.gamma_ / 1e8)
    assert SVRCV().fit(X, 1e6 * X[:, 0]).best_score_ > 0.95


def test_integer_folds_are_shuffled_and_seeded():
    X, y = blobs(90)
    X = X[np.argsort(X[:, 0])]
    scores = [
        SVRCV([1], [0.5], random_state=seed).fit(X, X[:, 0]).best_score_ for seed in (0, 0, 1)
    ]
    assert scores[0] == scores[1] != scores[2]
    assert min(scores) > 0.7
    assert (
        SVCCV([1], [0.5], cv=3).fit(X, y).best_score_
        == SVCCV([1], [0.5], FOLDS).fit(X, y).best_score_
    )


def test_points_that_fall_short_are_reported_and_not_scored():
    X, y = blobs(700, gap=0.5)
    with pytest.warns(ConvergenceWarning, match="1 of 2 grid points have no score.*max_iter"):
        search = SVCCV([1e-3, 1e4], [1.0], max_iter=500).fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True]
    assert search.C_ == 1e-3


def test_an_unusable_fold_is_an_error():
    X, y = blobs()
    with pytest.raises(ValueError, match=r"Every point.*fold 0.*1 class"):
        SVCCV([1], [1], cv=[(np.arange(0, 60, 2), np.arange(1, 60, 2))]).fit(X, y)


@pytest.mark.parametrize("looks", [0, 30])
def test_a_time_limit_returns_the_best_so_far(monkeypatch, looks):
    clock = iter(range(10**9))
    monkeypatch.setattr(
        Budget, "expired", lambda self, reserve=0: self._deadline < np.inf and next(clock) >= looks
    )
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        search = SVCCV(time_limit=100).fit(*blobs())
    scores = search.cv_results_["mean_test_score"]
    assert np.isnan(scores).any()
    assert search.best_score_ == np.nanmax(scores) if looks else np.isnan(search.best_score_)
    assert search.predict(blobs()[0]).shape == (60,)


def test_verbose_shows_the_best_score(capsys):
    SVCCV(CS, GAMMAS, verbose=True).fit(*blobs())
    assert "best score" in capsys.readouterr().err
