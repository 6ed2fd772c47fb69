"""Small fitted models of every kind. Running this file saves those that tests/models lacks.

Files that are there are never rewritten: they stand for what earlier releases saved.
"""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import KFold

import dualfit
from dualfit.cli import main
from dualfit.files.model_file import VERSION

FOLDER = Path(__file__).parent / "models"
X = np.sin(np.arange(1, 19)[:, None] * [1.0, 2.3, 4.1]) + 1.5
LABELS, VALUES = np.arange(18) % 3, X @ [1, -2, 0.5] + np.cos(np.arange(18))
FRAME = pd.DataFrame(X, columns=["a", "b", "高"])
TABLE = FRAME.assign(
    day=[f"{k + 5}/03/2024" for k in range(18)],
    town=["Köln", "Lyon", "NA"] * 6,
    kind=np.array(["yes", "no", "=maybe"])[np.arange(18) // 6],
)
INPUTS = {
    "dense": X,
    "sparse": sparse.csr_matrix(X),
    "frame": FRAME,
    "gram": X @ X.T,
    "wide": np.sin(X[:, :1] * np.arange(120) ** 2),
    "hashed": sparse.hstack([sparse.csr_matrix((18, 200)), X], "csr"),
    "table": TABLE,
}
CLASSES = [value for name in dualfit.__all__ if hasattr(value := getattr(dualfit, name), "fit")]


def _from_command(flags):
    with tempfile.TemporaryDirectory() as folder:
        TABLE.to_csv(data := Path(folder, "table.csv"), index=False)
        dualfit.save_libsvm(dualfit.SVC(probability=True).fit(X, LABELS), f"{folder}/libsvm")
        if flags is None:
            return dualfit.load_libsvm(f"{folder}/libsvm")
        if not flags.startswith("--target"):
            data.write_text("".join(f"{k % 2} 1:{a} 3:{b}\n" for k, (a, _, b) in enumerate(X)))
        assert main.run(["fit", str(data), "-o", f"{folder}/model", *flags.split()]) == 0
        return dualfit.load(f"{folder}/model")


def _fit(model, data, y=None):
    y = (LABELS if hasattr(model, "class_weight") else VALUES) if y is None else y
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return model.fit(INPUTS[data], y)


def _small(kind):
    grids = {"Cs": [1, 10], "gammas": [0.5], "alphas": [0.01, 0.1], "cv": KFold(2)}
    return kind(**{name: grids[name] for name in grids.keys() & kind().get_params().keys()})


#: name: (how to make it, its input)
MODELS = {
    kind.__name__: (lambda kind=kind: _fit(_small(kind), "dense"), "dense") for kind in CLASSES
}
MODELS |= {
    name: (lambda model=model, data=data, y=y: _fit(model, data, y), data)
    for name, model, data, y in [
        (
            "probability",
            dualfit.SVC(probability=True, class_weight={"a": 2}),
            "frame",
            np.array(list("abc"), object)[LABELS],
        ),
        ("sparse", dualfit.SVC(kernel="poly"), "sparse", None),
        ("linear", dualfit.SVC(kernel="linear"), "sparse", LABELS > 0),
        ("precomputed", dualfit.SVR(kernel="precomputed"), "gram", None),
        ("chi2", dualfit.KernelRidge(kernel="chi2", fit_intercept=True), "dense", X[:, :2]),
        ("rbf", dualfit.KernelRidge(kernel="rbf"), "sparse", None),
        ("leave-one-out", dualfit.RidgeCV(5), "frame", None),
        ("monomials", dualfit.KernelRidge(1e-9, kernel="poly", degree=2), "dense", None),
        (
            "whole-state",
            dualfit.Ridge(fit_intercept=False, store_training_state=True),
            "dense",
            None,
        ),
        ("weightless", dualfit.LinearSVC(class_weight={0: 0}), "hashed", None),
        ("weightless-pairs", dualfit.SVC(class_weight={1: 0}, probability=True), "dense", None),
        ("wide", dualfit.LinearRegression(), "wide", None),
        ("hashed", dualfit.LassoCV(alphas=[0.01, 0.1], cv=2), "hashed", None),
        ("multilabel", dualfit.RidgeClassifier(), "dense", (X > 1.5).astype(int)),
    ]
}
MODELS |= {
    "from-libsvm": (lambda: _from_command(None), "dense"),
    "table-labels": (
        lambda: _from_command(
            "--target kind --probability --set C=1,10 --set cv=2 --set gamma=0.5"
        ),
        "table",
    ),
    "table-numbers": (lambda: _from_command("--target a --missing -9"), "table"),
    "table-libsvm": (lambda: _from_command("--model linear-svc"), "dense"),
}


def answers(model, data):
    estimator = getattr(model, "estimator", model)
    methods = [
        m for m in ("predict", "decision_function", "predict_proba") if hasattr(estimator, m)
    ]
    return {method: getattr(model, method)(INPUTS[data]).tolist() for method in methods}


if __name__ == "__main__":
    for name, (make, data) in MODELS.items():
        if not (path := FOLDER / str(VERSION) / f"{name}.dualfit").exists():
            path.parent.mkdir(exist_ok=True)
            dualfit.save(model := make(), path)
            path.with_suffix(".json").write_text(json.dumps({"input": data} | answers(model, data)))
