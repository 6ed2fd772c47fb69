"""Grids, splitters and folds on which a least-squares search could go wrong."""

import numpy as np
import pandas as pd
import pytest
from dask import array
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from truth import numpy_ridge

from dualfit import ElasticNetCV, Lasso, LassoCV, RidgeClassifierCV, RidgeCV
from dualfit.data.folds import Folds
from dualfit.estimators import lazy
from dualfit.runtime import budget


def regression(rng, n=50):
    X = rng.standard_normal((n, 3))
    return X, X @ [1.0, -2, 3] + 5 + rng.standard_normal(n)


@pytest.fixture(params=[np.asarray, lambda X: array.from_array(X, (17, -1))], ids=["local", "dask"])
def held(request, monkeypatch):
    monkeypatch.setattr(lazy, "SMALL_VALUES", 0)
    return request.param


@pytest.mark.parametrize("kind", [LassoCV, ElasticNetCV])
@pytest.mark.parametrize("units", [(3e4, 12, 1, 0.5), (1e16, 1e16, 1e3, 1)])
def test_the_default_grid_reaches_columns_of_small_units(rng, held, kind, units):
    Z = rng.standard_normal((170, 4))
    y = Z.sum(axis=1) + 0.3 * rng.standard_normal(170)
    model = kind().fit(held(Z * units), y)
    assert_allclose(model.coef_ * units, 1, atol=0.08)
    assert len(model.alphas_) == len(model.mse_path_) == len(model.coef_path_) > 100
    with pytest.warns(UserWarning, match="lower edge"):
        assert len(kind(eps=0.1).fit(Z * units, y).alphas_) == 100


class Years:
    """Trains on the years before 2022, as a frame's index tells them."""

    def get_n_splits(self, X=None, y=None, groups=None):
        return 1

    def split(self, X, y=None, groups=None):
        yield tuple(np.flatnonzero(X.index.year < 2022)), np.flatnonzero(X.index.year >= 2022)


def test_splitters_and_scorers_see_the_users_frame_and_need_take_no_weights(rng):
    X, y = regression(rng)
    weights = rng.uniform(0.5, 2, 50)
    frame = pd.DataFrame(X, pd.date_range("2020", periods=50, freq="MS"), list("abc"))
    coef, intercept = numpy_ridge(X[:24], y[:24], 1.0, weights[:24])
    errors = abs(y - X @ coef - intercept)[24:]

    def by_hand(model, rows, truth):
        return -abs(truth - model.predict(rows[["a", "b", "c"]])).max()

    for scoring in ("neg_max_error", by_hand):
        model = RidgeCV([1.0], cv=Years(), scoring=scoring).fit(frame, y, weights)
        assert model.best_score_ == pytest.approx(-errors.max())


@pytest.mark.parametrize("kind", [RidgeCV, LassoCV])
def test_a_fold_of_no_weight_is_left_out(rng, held, kind):
    X, y = regression(rng)
    found = kind(cv=5).fit(held(X), y, np.arange(50) >= 10)
    assert_allclose(found.coef_, kind(cv=4).fit(X[10:], y[10:]).coef_)
    with pytest.raises(ValueError, match="No split of cv"):
        kind(cv=5).fit(held(X), y, np.arange(50) < 10)


def test_lasso_cv_takes_a_column_of_targets_for_a_vector(rng):
    X, y = regression(rng)
    assert np.shape(LassoCV().fit(X, y[:, None]).intercept_) == ()


@pytest.mark.parametrize("kind", [LassoCV, ElasticNetCV])
@pytest.mark.parametrize("noise", [0, 1e-3, 0.1])
def test_the_grid_stops_growing_on_wide_data(rng, kind, noise):
    X = rng.standard_normal((40, 200))
    assert len(kind().fit(X, X[:, :3].sum(axis=1) + noise * rng.standard_normal(40)).alphas_) < 200


def test_lasso_cv_keeps_time_for_its_final_fit(rng, monkeypatch):
    X, y = regression(rng)
    solved = []
    monkeypatch.setattr(Folds, "squared_errors", counted(Folds.squared_errors, solved))
    searches = []

    def expired(self, reserve=0):
        """The search's clock runs out after its first fold."""
        searches[:] = searches or [self._deadline]
        return self._deadline == searches[0] and bool(solved)

    monkeypatch.setattr(budget.Budget, "expired", expired)
    with pytest.warns(ConvergenceWarning, match="cross-validation fits fell short"):
        model = LassoCV(alphas=[0, 0.01, 1, 9], time_limit=100, n_jobs=1).fit(X, y)
    assert_allclose(model.coef_, Lasso(model.alpha_).fit(X, y).coef_)
    assert model.coef_.all()


def counted(function, calls):
    return lambda *arguments: calls.append(1) or function(*arguments)


def test_equal_rows_get_equal_decision_values(rng, held):
    """Rounding that depended on the labels would break the ties of a ranking in their favour."""
    X = rng.integers(0, 2, (200, 2)).astype(float)
    y = rng.random(200) < 0.3 + 0.2 * X[:, 0]
    found = RidgeClassifierCV([3.0], cv=3, scoring="roc_auc").fit(held(X), y)
    right = cross_val_score(linear_model.RidgeClassifier(3.0), X, y, cv=3, scoring="roc_auc")
    assert found.best_score_ == pytest.approx(right.mean(), abs=1e-12)
