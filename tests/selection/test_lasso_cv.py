"""The search of `LassoCV` and `ElasticNetCV`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from peer_version import SKLEARN
from sklearn import linear_model

from dualfit import ElasticNetCV, Lasso, LassoCV, load, save

pytestmark = pytest.mark.filterwarnings("ignore:The chosen alpha")


def few_true(rng, n, k, correlation=0.0):
    X = rng.standard_normal((n, k)) + correlation * rng.standard_normal((n, 1))
    return X, X[:, :5] @ [3, -2, 1, 1, -1] + rng.standard_normal(n)


@pytest.mark.parametrize("shape", [(100, 10), (40, 150)])
@pytest.mark.parametrize("ratio", [1.0, [0.3, 0.9]])
def test_cross_validation_follows_scikit_learn(rng, stored, shape, ratio):
    X, y = few_true(rng, *shape)
    weights = rng.uniform(0.5, 2, shape[0])
    options = {"l1_ratio": ratio, "eps": 1e-2, "cv": 3}
    ours = ElasticNetCV(alphas=12, **options).fit(stored(X), y, weights)
    options["alphas" if SKLEARN >= (1, 7) else "n_alphas"] = 12
    theirs = linear_model.ElasticNetCV(tol=1e-12, max_iter=10**5, **options).fit(X, y, weights)
    for name in ("alphas_", "alpha_", "l1_ratio_", "mse_path_", "coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-5, atol=1e-6)


def test_the_path_the_curve_and_the_one_standard_error_rule(rng):
    X, y = few_true(rng, 100, 20)
    factors = np.sign(np.arange(20))
    best, model = (LassoCV(rule=rule, penalty_factor=factors).fit(X, y) for rule in ("min", "1se"))
    curve = best.mse_path_.mean(axis=1)
    step = best.mse_path_.mean(axis=1).argmin()
    limit = curve[step] + best.mse_path_[step].std(ddof=1) / np.sqrt(5)
    assert best.alpha_ < model.alpha_ == model.alphas_[curve <= limit].max()
    assert_allclose(
        model.coef_path_[40], Lasso(model.alphas_[40], penalty_factor=factors).fit(X, y).coef_
    )
    assert np.count_nonzero(model.coef_path_[:2], axis=1).tolist() == [1, 2]


def test_a_choice_on_the_edge_is_reported(rng):
    with pytest.warns(UserWarning, match="lower edge"):
        LassoCV(eps=0.5).fit(*few_true(rng, 50, 8))


@pytest.mark.parametrize("targets", [1, 2])
def test_the_intercepts_of_the_path_are_kept_with_its_coefficients(rng, tmp_path, targets):
    X, y = few_true(rng, 50, 8)
    Y = y if targets == 1 else np.c_[y, 5 - y]
    save(LassoCV().fit(X + 2, Y), tmp_path / "model")
    model = load(tmp_path / "model")
    expected = Y.mean(axis=0) - model.coef_path_ @ (X + 2).mean(axis=0)
    assert_allclose(model.intercept_path_, expected)
    assert model.intercept_path_.shape == expected.shape

    save(LassoCV(eps=0.1).fit(*few_true(rng, 50, 80)), tmp_path / "wide")
    with pytest.raises(AttributeError, match="store_training_state"):
        _ = load(tmp_path / "wide").intercept_path_


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"n_alphas": 7}, 7),
        ({"n_alphas": 7, "alphas": None}, 7),
        ({"n_alphas": 7, "alphas": [1, 0.1]}, 2),
        ({"alphas": None}, 100),
    ],
)
def test_the_grid_may_be_asked_for_as_in_older_scikit_learn(rng, options, count):
    assert len(LassoCV(eps=0.01, **options).fit(*few_true(rng, 30, 6)).alphas_) == count
