"""`to_sklearn` gives scikit-learn's own estimators with the same answers, or says why not."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor, StackingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import dualfit
from dualfit import SVC, SVR, KernelRidge, Lasso, LinearSVC, Ridge, RidgeClassifier, to_sklearn

pytestmark = pytest.mark.filterwarnings("ignore:The chosen")

CLASSES = [value for name in dualfit.__all__ if hasattr(value := getattr(dualfit, name), "fit")]
SMALL_GRIDS = {"Cs": [1, 10], "gammas": [0.3], "alphas": [0.01, 0.1], "cv": 2}
X, NEW = np.maximum(np.random.default_rng(0).standard_normal((2, 60, 4)), -0.5) + 0.5
NUMBERS = X[:, 0] - X[:, 1] + np.sin(3 * X[:, 2]) + 5
LABELS = np.array(["c", "a", "d", "b"])[NUMBERS.argsort().argsort() // 15]
BINARY = NUMBERS > 5.3
FORMS = {
    "dense": np.asarray,
    "sparse": sparse.csr_array,
    "frame": lambda rows: pd.DataFrame(rows, columns=list("wxyz")),
}
METHODS = ("predict", "decision_function", "score_samples", "predict_proba")
COUPLING_ERROR = 0.006  # LIBSVM stops its iteration for the probabilities early


def target(model):
    return NUMBERS if is_regressor(model) else LABELS


def converted(model, rows=NEW, atol=1e-9):
    """Convert the model, and check every answer on the rows."""
    theirs = to_sklearn(model)
    for method in METHODS:
        assert hasattr(theirs, method) == hasattr(model, method)
        if hasattr(model, method):
            expected = getattr(model, method)(rows)
            found = getattr(theirs, method)(rows)
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.kind != "f":
                assert_array_equal(found, expected)
            else:
                allowed = COUPLING_ERROR if method == "predict_proba" else atol
                assert_allclose(found, expected, rtol=0, atol=allowed)
    return theirs


def fitted(kind, rows=X):
    model = kind()
    model.set_params(**{k: v for k, v in SMALL_GRIDS.items() if k in model.get_params()})
    return model.fit(rows, target(model))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_every_class_gives_the_plain_estimator(kind, form, tmp_path):
    model = fitted(kind, form(X))
    theirs = converted(model, form(NEW))
    assert type(theirs).__name__ == kind.__name__.removesuffix("CV")
    assert b"dualfit" not in pickle.dumps(theirs)
    assert theirs.n_features_in_ == 4
    assert hasattr(theirs, "feature_names_in_") == hasattr(model, "feature_names_in_")
    for name in ("alpha", "C", "l1_ratio"):
        if hasattr(model, f"{name}_"):
            assert getattr(theirs, name) == getattr(model, f"{name}_")
    theirs._validate_params()
    dualfit.save(model, tmp_path / "model")
    converted(dualfit.load(tmp_path / "model"), form(NEW))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.float32])
@pytest.mark.parametrize("y", [BINARY, LABELS], ids=["two", "four"])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", laplacian_kernel])
def test_a_classifier_keeps_its_support_and_its_probabilities(kernel, y, form):
    model = SVC(kernel=kernel, coef0=0.5, gamma=0.1, probability=True).fit(form(X), y)
    theirs = converted(model, form(NEW))
    assert_array_equal(theirs.n_support_, model.n_support_)
    converted(model.set_params(decision_function_shape="ovo"), form(NEW))
    converted(model.set_params(decision_function_shape="ovr", break_ties=True), form(NEW))


@pytest.mark.parametrize("kind", [SVC, SVR, dualfit.OneClassSVM, KernelRidge])
def test_a_precomputed_kernel(kind):
    model = kind(kernel="precomputed")
    model.fit(rbf_kernel(X), target(model), np.arange(len(X)) % 3)
    converted(model, rbf_kernel(NEW, X))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_machine_with_no_support_vectors(form):
    converted(SVR(epsilon=100).fit(form(X), NUMBERS), form(NEW))


@pytest.mark.parametrize(
    "y", [NUMBERS, NUMBERS[:, None], X[:, :2]], ids=["vector", "column", "two"]
)
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian", "chi2", np.dot])
def test_kernel_ridge_with_and_without_an_intercept(kernel, fit_intercept, y):
    frame = FORMS["dense" if kernel == "chi2" else "frame"]  # their chi2 takes no read-only rows
    model = KernelRidge(kernel=kernel, gamma="scale", fit_intercept=fit_intercept)
    theirs = converted(model.fit(frame(X[::3]), y[::3]), frame(NEW[:5]))
    assert isinstance(theirs, TransformedTargetRegressor) == fit_intercept


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_shapes_of_linear_models(fit_intercept):
    for kind in (dualfit.LinearRegression, Ridge, Lasso):
        for y in (NUMBERS[:, None], X[:, :2]):
            converted(kind(fit_intercept=fit_intercept).fit(X, y))
    for y in (BINARY, X[:, :2] > 0.5):
        converted(RidgeClassifier(fit_intercept=fit_intercept).fit(X, y))
    converted(LinearSVC(fit_intercept=fit_intercept).fit(X, BINARY).sparsify())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.float32])
@pytest.mark.parametrize("kind", [SVC, SVR, KernelRidge])
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_multipliers_that_lose_the_digits_give_way_to_w(kernel, kind, form):
    units = [1, 1, 1e7 if kernel == "linear" else 1e4, 1]
    model = kind(kernel=kernel, degree=2, gamma=1.0, coef0=1.0)
    theirs = converted(model.fit(form(X * units), target(model)), form(NEW * units), atol=1e-8)
    assert isinstance(theirs, Pipeline) == (kernel == "poly")


@pytest.mark.parametrize("y", [BINARY, LABELS], ids=["two", "four"])
@pytest.mark.parametrize("kind", [LinearSVC, RidgeClassifier])
def test_a_class_without_weight_is_still_never_predicted(kind, y):
    model = kind(fit_intercept=False).fit(X, y, y != y[0])
    with pytest.warns(UserWarning, match="had no weight"):
        theirs = to_sklearn(model)
    rows = np.vstack([NEW, -NEW])
    assert_array_equal(theirs.predict(rows), model.predict(rows))


def test_probabilities_that_differ_are_announced():
    weights = LABELS != "a"
    converted(SVC().fit(X, LABELS, weights))
    with pytest.warns(UserWarning, match="probabilities differ"):
        to_sklearn(SVC(probability=True).fit(X, LABELS, weights))


def test_a_model_from_libsvms_file_takes_any_width(tmp_path):
    path = tmp_path / "model"
    dualfit.save_libsvm(
        SVC(probability=True).fit(X, np.unique(LABELS, return_inverse=True)[1]), path
    )
    converted(dualfit.load_libsvm(path), np.hstack([NEW, NEW]))
    path.write_text(path.read_text().replace("label 0 1 2 3", "label 3 1 2 0"))
    with pytest.warns(UserWarning, match="tied vote"):
        to_sklearn(dualfit.load_libsvm(path))


def meta_estimators():
    select = ColumnTransformer([("some", SelectFromModel(Lasso(0.1)), [0, 1, 2])])
    return [
        make_pipeline(StandardScaler(), dualfit.SVCCV([1], [0.3], 2)),
        make_pipeline(select, TransformedTargetRegressor(SVR(), transformer=StandardScaler())),
        GridSearchCV(Pipeline([("last", Ridge())]), {"last": [Ridge(), SVR()]}, cv=2),
        OneVsRestClassifier(SVC()),
        CalibratedClassifierCV(LinearSVC(), cv=2),
        BaggingRegressor(KernelRidge(kernel="rbf", fit_intercept=True), 2, random_state=0),
        StackingClassifier([("svc", SVC())], RidgeClassifier(), cv=2),
    ]


def test_meta_estimators_are_served_where_dualfit_cannot_be_imported():
    models = [model.fit(X, target(model)) for model in meta_estimators()]
    served = [(converted(model), NEW) for model in models]
    assert type(models[0][-1]) is dualfit.SVCCV
    code = (
        "import pickle, sys; sys.modules['dualfit'] = None; pairs = pickle.load(sys.stdin.buffer)"
    )
    code += "; pickle.dump([model.predict(rows) for model, rows in pairs], sys.stdout.buffer)"
    answers = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(served))
    for (theirs, rows), answer in zip(served, pickle.loads(answers), strict=True):
        assert_array_equal(answer, theirs.predict(rows))


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_a_grid_searchs_masked_table_holds_the_estimator_itself(kind):
    column = np.ma.masked_all(1, object)
    column[0] = model = kind()
    assert column[0] is model


def test_the_copy_shares_no_array_and_may_hold_a_lambda():
    model = make_pipeline(FunctionTransformer(lambda rows: 2 * rows), Ridge()).fit(X, NUMBERS)
    theirs = converted(model)
    assert not np.shares_memory(theirs[-1].coef_, model[-1].coef_)
    assert_allclose(clone(theirs).fit(X, NUMBERS).predict(NEW), model.predict(NEW))


def test_what_cannot_be_expressed_is_refused_by_name():
    with pytest.raises(ValueError, match=r"this SVC.*'laplacian'"):
        to_sklearn(make_pipeline(SVC(kernel="laplacian")).fit(X, LABELS))
    with pytest.raises(ValueError, match=r"this KernelRidge.*Scale the features"):
        to_sklearn(KernelRidge(kernel="rbf").fit(X + 1e7, NUMBERS))
    with pytest.raises(TypeError, match="Mine: it is a subclass"):
        to_sklearn(type("Mine", (Ridge,), {"__module__": __name__})().fit(X, NUMBERS))
    model = make_pipeline(Ridge()).fit(X, NUMBERS)
    model.proof = model[-1].certificate_
    with pytest.raises(TypeError, match="dualfit's Certificate"):
        to_sklearn(model)
    with pytest.raises(TypeError, match="not a str"):
        to_sklearn("model")
    for unfitted in (SVC(), make_pipeline(Ridge())):
        with pytest.raises(NotFittedError):
            to_sklearn(unfitted)


@pytest.mark.filterwarnings("ignore:Attribute `prob[AB]_` was deprecated")  # skl2onnx reads them
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (SVC(probability=True), BINARY * 1),
        (SVC(kernel="poly"), LABELS),
        (dualfit.NuSVC(nu=0.8, kernel="linear"), LABELS),
        (SVR(), NUMBERS),
        (dualfit.OneClassSVM(), None),
        (LinearSVC(), LABELS),
        (dualfit.LinearSVR(), NUMBERS),
        (RidgeClassifier(), BINARY * 1),
        (dualfit.RidgeCV(), NUMBERS),
        (dualfit.LassoCV(), NUMBERS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_onnx_runtime_gives_the_same_predictions(model, y):
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)  # as with scikit-learn 1.10
    onnxruntime = pytest.importorskip("onnxruntime")
    # skl2onnx 1.20 fails on any pipeline that ends in a LinearSVC.
    pipeline = model if isinstance(model, LinearSVC) else make_pipeline(StandardScaler(), model)
    pipeline.fit(X, y)
    rows = NEW.astype(np.float32)
    graph = skl2onnx.to_onnx(to_sklearn(pipeline), rows[:1], target_opset=18)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    predicted, *scores = session.run(None, {"X": rows})
    if is_regressor(model):
        assert_allclose(predicted.ravel(), pipeline.predict(rows), atol=1e-4)
    else:
        assert_array_equal(predicted.ravel(), pipeline.predict(rows))
    if hasattr(model, "predict_proba"):
        found = pd.DataFrame(scores[0]).to_numpy()
        assert_allclose(found, pipeline.predict_proba(rows), atol=COUPLING_ERROR)
