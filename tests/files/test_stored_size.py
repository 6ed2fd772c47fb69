"""A pickled or saved linear model is small, and holds nothing for each training row."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, svm

import dualfit

pytestmark = pytest.mark.filterwarnings("ignore:The chosen alpha", "ignore:.*converge")
KINDS = ["LinearRegression", "Ridge", "RidgeCV", "RidgeClassifier", "RidgeClassifierCV"]
KINDS += ["Lasso", "LassoCV", "ElasticNetCV", "LinearSVC", "LinearSVR"]


@pytest.fixture(params=["pickle", "file"])
def stored(request, tmp_path):
    """Return the size of a stored model, and what comes back."""

    def store(model):
        if request.param == "pickle":
            return len(data := pickle.dumps(model)), pickle.loads(data)
        dualfit.save(model, path := tmp_path / "model")
        return path.stat().st_size, dualfit.load(path)

    return store


def arrays(value):
    if isinstance(value, np.ndarray):
        return [value]
    if isinstance(value, str):
        return []
    parts = vars(value).values() if hasattr(value, "__dict__") else value
    is_plain = not (hasattr(value, "__dict__") or isinstance(value, tuple | list))
    return [] if is_plain else [array for part in parts for array in arrays(part)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(7001, 5), (301, 55), (401, 120), (37, 700)])
def test_it_is_small_and_holds_no_rows(rng, stored, kind, shape):
    X, y = rng.standard_normal(shape), rng.integers(4, size=shape[0])
    model = getattr(dualfit, kind)().fit(X, y)
    peer = getattr(svm if "SV" in kind else linear_model, kind)()
    if kind in ("LassoCV", "ElasticNetCV"):
        peer.set_params(max_iter=1)  # only its size matters
    size, back = stored(model)
    assert size <= 2 * len(pickle.dumps(peer.fit(X, y))) + 50_000
    assert all(shape[0] not in array.shape for array in arrays(back))
    assert getattr(back, "dual_coef_", None) is None
    assert_array_equal(back.predict(X), model.predict(X))


def test_many_targets_with_a_penalty_each(rng, stored):
    X = rng.standard_normal((60, 5))
    Y = rng.standard_normal((60, 400))
    peer = linear_model.RidgeCV(alpha_per_target=True).fit(X, Y)
    size, _ = stored(dualfit.RidgeCV(alpha_per_target=True).fit(X, Y))
    assert size <= 2 * len(pickle.dumps(peer)) + 50_000


@pytest.mark.parametrize("kind", ["Ridge", "RidgeCV", "RidgeClassifierCV", "LassoCV", "LinearSVC"])
def test_the_rest_stays_in_memory_and_is_stored_on_request(rng, stored, kind):
    X, y = rng.standard_normal((300, 90)), rng.integers(3, size=300)
    plain = getattr(dualfit, kind)().fit(X, y)
    _, trimmed = stored(plain)
    _, whole = stored(getattr(dualfit, kind)(store_training_state=True).fit(X, y))
    names = [name for name in ("dual_coef_", "support_", "coef_path_") if hasattr(plain, name)]
    for name in names:
        assert getattr(trimmed, name, None) is None
        assert np.size(getattr(plain, name)) > 1
        for model in (whole, copy.deepcopy(plain), stored(whole)[1]):
            assert_array_equal(getattr(model, name), getattr(plain, name))
    assert names


@pytest.mark.parametrize("how", ["few features", "on request", "by partial_fit", "not"])
def test_a_stored_ridge_goes_on_learning_if_its_factor_was_kept(rng, stored, how):
    X, y = rng.standard_normal((300, 20 if how == "few features" else 90)), rng.random(300)
    model = dualfit.Ridge(store_training_state=how == "on request")
    _, back = stored(
        (model.partial_fit if how == "by partial_fit" else model.fit)(X[:200], y[:200])
    )
    if how == "not":
        with pytest.raises(ValueError, match="store_training_state=True"):
            back.partial_fit(X[200:], y[200:])
        with pytest.raises(AttributeError, match="store_training_state=True"):
            back.summary()
        return
    assert_allclose(back.summary().shrinkage, model.summary().shrinkage)
    assert_allclose(back.partial_fit(X[200:], y[200:]).coef_, dualfit.Ridge().fit(X, y).coef_)


@pytest.mark.parametrize("shape", [(300, 90), (30, 200)])
def test_least_squares_keeps_its_singular_values_and_standard_errors(rng, stored, shape):
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    _, back = stored(model := dualfit.LinearRegression().fit(X, y))
    assert_allclose(back.singular_, np.linalg.svdvals(X - X.mean(axis=0)), atol=1e-12)
    assert_array_equal(back.summary().std_error, model.summary().std_error)
