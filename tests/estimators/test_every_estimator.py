import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.utils.estimator_checks import check_estimator
from truth import blobs, dense

import dualfit

CLASSES = [value for name in dualfit.__all__ if hasattr(value := getattr(dualfit, name), "fit")]
pytestmark = [
    pytest.mark.parametrize("estimator", CLASSES),
    pytest.mark.filterwarnings("ignore:The chosen alpha"),
]
X, y = blobs(40, 3)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(estimator):
    # These checks' weights make NuSVC's default nu infeasible; one of them, any usable nu.
    model = estimator(nu=0.3) if estimator is dualfit.NuSVC else estimator()
    results = check_estimator(model, on_fail=None)
    failures = {r["check_name"]: str(r["exception"]) for r in results if r["status"] == "failed"}
    if estimator is dualfit.NuSVC:
        assert "nu is infeasible" in failures.pop("check_class_weight_classifiers")
    assert len(results) > 40
    assert failures == {}


def spoiled(array, value):
    array = np.array(array, float)
    array.flat[7] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((spoiled(X, np.nan), y), "X contains NaN"),
        ((sparse.csr_array(spoiled(X, np.inf)), y), "X contains infinity"),
        ((spoiled(X, 1e200), y), "overflow"),
        ((X[:0], y[:0]), "0 sample"),
        ((X[:, 0], y), "Expected 2D array"),
        ((X, spoiled(y, np.nan)), "y contains NaN"),
        ((X, y[1:]), "40 rows, but y has 39"),
        ((X, y, spoiled(y, -1)), "must not be negative"),
        ((X, y, spoiled(y, np.nan)), "sample_weight contains NaN"),
        ((X, y, np.zeros(40)), "non-zero"),
        ((X, y, np.ones(3)), "sample_weight has 3"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_whole(estimator, arguments, cause):
    model = estimator().fit(X[:, :2], y)
    if is_outlier_detector(model) and "y " in cause:
        return
    before = model.predict(X[:, :2])
    with pytest.raises(ValueError, match=cause):
        model.fit(*arguments)
    assert_array_equal(model.predict(X[:, :2]), before)


def test_bad_rows_and_parameters_are_named(estimator):
    with pytest.raises(ValueError, match="X contains NaN"):
        estimator().fit(X, y).predict(spoiled(X, np.nan))
    for name in {"C", "alpha", "alphas", "Cs", "gammas", "tol", "kernel", "time_limit"} & set(
        estimator().get_params()
    ):
        for value in (-1, np.nan, "wrong"):
            with pytest.raises(ValueError, match=f"'{name}' parameter of {estimator.__name__}"):
                estimator(**{name: value}).fit(X, y)
    if is_classifier(estimator()):
        with pytest.raises(ValueError, match="got 1 class"):
            estimator().fit(X, np.zeros(40))


@pytest.mark.parametrize("layout", ["dense", "unsorted with repeats"])
def test_the_users_arrays_are_not_touched(estimator, layout):
    A = X + 100
    targets = y.astype(float)
    weights = np.linspace(1, 2, 40)
    if layout != "dense":
        values = np.hstack([A, A])[:, ::-1].ravel() / 2
        columns = np.tile([2, 1, 0], 80)
        A = sparse.csr_array((values, columns, np.arange(41) * 6), (40, 3))
    arrays = [targets, weights, *([A] if layout == "dense" else [A.data, A.indices, A.indptr])]
    before = copy.deepcopy(arrays)
    predicted = estimator().fit(A, targets, weights).predict(A)
    for array, original in zip(arrays, before, strict=True):
        assert_array_equal(array, original)
    assert predicted == pytest.approx(estimator().fit(dense(A), targets, weights).predict(dense(A)))
