"""The calls whose compiled code is shipped. Running this file lists their signatures anew.

With --check it only prints the lines that the list lacks.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import warnings
from unittest import mock

import dask.array as da
import numpy as np
from numba.core.dispatcher import Dispatcher
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.datasets import dump_svmlight_file
from truth import islands

import dualfit
from dualfit.cli import main
from dualfit.data import mapped
from dualfit.estimators import lazy
from dualfit.runtime import signatures
from dualfit.solvers.svm.linear import newton_system

SVMS = [
    dualfit.SVC(),
    dualfit.SVC(probability=True),
    dualfit.SVC(kernel="linear"),
    dualfit.SVC(kernel="poly"),
    dualfit.NuSVC(),
    dualfit.SVR(),
    dualfit.NuSVR(),
    dualfit.OneClassSVM(),
    dualfit.KernelRidge(kernel="rbf"),
    dualfit.KernelRidge(),
]
SEARCHES = [
    dualfit.SVCCV(Cs=[0.1, 1], gammas=[0.01, 0.1], cv=2),
    dualfit.SVRCV(Cs=[0.1, 1], gammas=[0.01, 0.1], cv=2),
    dualfit.KernelRidgeCV([0.1, 1], [0.1], cv=2),
]
LINEAR = [
    dualfit.LinearRegression(),
    dualfit.LinearRegression(positive=True),
    dualfit.Ridge(),
    dualfit.RidgeCV(),
    dualfit.RidgeCV(cv=2),
    dualfit.RidgeClassifier(),
    dualfit.RidgeClassifierCV(),
    dualfit.Lasso(0.003),
    dualfit.ElasticNet(0.003),
    dualfit.LassoCV(alphas=4, cv=2, eps=0.05),
    dualfit.ElasticNetCV(alphas=4, cv=2, eps=0.05),
    dualfit.LinearSVC(),
    dualfit.LinearSVC(loss="hinge"),
    dualfit.LinearSVC(penalty="l1"),
    dualfit.LinearSVC(fit_intercept=False),
    dualfit.LinearSVR(C=0.1),
]


def fit_and_predict(models, X, classes=2, weighted=False):
    rng = np.random.default_rng(0)
    signal = np.asarray(X @ rng.standard_normal(X.shape[1]))
    signal = signal / signal.std() + 0.3 * rng.standard_normal(len(signal))
    labels = np.argsort(np.argsort(signal)) * classes // len(signal)
    weights = rng.uniform(1, 2, len(signal)) if weighted else None
    for model in map(clone, models):
        model.fit(X, labels if is_classifier(model) else signal, sample_weight=weights)
        for method in ("predict", "decision_function", "predict_proba"):
            if hasattr(model, method):
                getattr(model, method)(X)
                getattr(model, method)(X[:1])


def text(rng, n, d, words=12):
    X = sparse.csr_array(
        (rng.random(n * words), (np.arange(n).repeat(words), rng.integers(d, size=n * words))),
        (n, d),
    )
    return sparse.csr_matrix(
        (X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape
    )


def commands(rng):
    X = rng.standard_normal((90, 4))
    y = np.arange(90) % 3
    dump_svmlight_file(X, y, "data", zero_based=False)
    np.savetxt("table.csv", np.c_[X, y], delimiter=",", header="a,b,c,d,y", comments="")
    for line in [
        "svm-scale data",
        "svm-train -b 1 data",
        "svm-predict -b 1 data data.model out",
        "fit table.csv --target y --output model",
        "predict model table.csv --output out.csv",
        "fit table.csv --target a --output model --tune",
    ]:
        assert main.run(line.split()) == 0


def make_calls():
    rng = np.random.default_rng(0)
    small = rng.standard_normal((90, 6))
    read_only = small.copy()
    read_only.flags.writeable = False
    for X in small, text(rng, 90, 6, 2), text(rng, 90, 3000), rng.standard_normal((40, 300)):
        fit_and_predict(SVMS + SEARCHES + LINEAR, X)
        fit_and_predict(SVMS + LINEAR, X, classes=4, weighted=True)
        fit_and_predict(SVMS[:1] + LINEAR, X.astype(np.float32))
    for X in np.asfortranarray(small), read_only, small + 1e6, np.rint(small).astype(int):
        fit_and_predict(SVMS + LINEAR, X)
    tall = rng.standard_normal((4000, 40))
    for X in tall, np.asfortranarray(tall), tall.astype(np.float32), text(rng, 4000, 100):
        fit_and_predict(LINEAR, X)
        fit_and_predict(LINEAR[:3], X, weighted=True)
    for X in text(rng, 1100, 4000), text(rng, 1100, 4000).astype(np.float32):
        fit_and_predict([model for model in LINEAR[2:] if "CV" not in type(model).__name__], X)
    wide = rng.standard_normal((300, 900))
    fit_and_predict(LINEAR, wide)
    for X in wide.astype(np.float32), np.asfortranarray(wide), np.asfortranarray(wide, np.float32):
        fit_and_predict([dualfit.Lasso(0.03)], X)
    for X in tall[:2200, :6], rng.standard_normal((2200, 110)), text(rng, 2200, 400, 30):
        fit_and_predict(SVMS[:2] + SVMS[5:6] + SVMS[8:9] + SEARCHES[:1], X)
    words = text(rng, 3000, 9000)
    dualfit.RidgeClassifier().fit(words, np.arange(3000) % 9)
    fit_and_predict(SVMS[:1], text(rng, 90, 200).toarray())
    fit_and_predict(LINEAR[:3], small * [1, 1, 1, 1, 1, 1e3] + [0, 0, 0, 0, 0, 1.7e18])
    for dtype in np.float64, np.float32:
        by_column = np.asfortranarray(rng.standard_normal((20_000, 30)), dtype)
        fit_and_predict(LINEAR[2:3], by_column)
        with mock.patch.object(lazy, "SMALL_VALUES", 0):
            fit_and_predict(
                LINEAR[2:3] + LINEAR[11:12], da.from_array(tall.astype(dtype), (2000, -1))
            )
        with mock.patch.object(
            newton_system, "USUAL_GRADIENT_STEPS", 0
        ):  # as on thousands of columns
            fit_and_predict(LINEAR[11:12], tall.astype(dtype))
    for dtype in np.float64, np.float32:
        for X in rng.standard_normal((3000, 400)) / 20, words / 2:
            fit_and_predict(LINEAR[11:13], X.astype(dtype), classes=6)
    with mock.patch.object(mapped, "MOST_SPARE_ROWS", 0):
        on_landmarks = [clone(SVMS[k]).set_params(landmarks=20) for k in (0, 1, 5, 8)]
        for X in tall[:, :6], tall[:, :6].astype(np.float32), text(rng, 4000, 100):
            fit_and_predict(on_landmarks, X)
    local = islands(9000)
    labels = rng.integers(2, size=len(local))
    dualfit.SVC(gamma=100, C=10).fit(local, labels).predict(np.vstack([local, local]))
    dualfit.KernelRidge(kernel="rbf", gamma=100).fit(local, labels)
    K = small @ small.T
    dualfit.SVC(kernel="precomputed").fit(K, np.arange(90) % 3).predict(K)
    dualfit.Ridge().fit(small, K).predict(small)
    dualfit.Lasso(0.01).fit(small, K).predict(small)
    dualfit.solve_svm([[0.0], [1.0]], [0, 1])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        commands(rng)


def needed_lines():
    """Note each signature with which Python calls a compiled function for the first time."""
    lines = set()
    compile_for = Dispatcher._compile_for_args

    def noted(function, *values):
        name = f"{function.py_func.__module__}.{function.py_func.__name__}"
        kinds = tuple(map(function.typeof_pyval, values))
        lines.add(f"{name.removeprefix('dualfit.')}: {signatures.signature_text(kinds)}")
        return compile_for(function, *values)

    Dispatcher._compile_for_args = noted
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        make_calls()
    return lines


if __name__ == "__main__":
    if "--check" in sys.argv:
        listed = set(signatures.LIST.read_text().splitlines())
        print(*sorted(needed_lines() - listed), sep="\n", end="")
    else:
        # A function that was just compiled for another's sake would go unnoted, so compile first.
        subprocess.run([sys.executable, __file__, "--check"], check=True)
        signatures.LIST.write_text("".join(f"{line}\n" for line in sorted(needed_lines())))
