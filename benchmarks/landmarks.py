"""Kernel machines on landmarks: beside `Nystroem` and the exact fit, and on ten million rows."""

import csv
import time
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from sklearn import kernel_approximation, linear_model, pipeline, svm

import dualfit
from benchmarks import data
from benchmarks.harness import measure

LANDMARKS = 2000
TRAINING_ROWS = 464_810  # of covtype; the rest are held out
PATIENCE = 900
CURVES = Path(__file__).parents[1] / "docs" / "landmarks.csv"


@lru_cache(maxsize=1)
def covtype():
    """Its 54 features, standardised, with the rows shuffled."""
    X, y = data.covtype(is_continuous=False)
    order = np.random.default_rng(0).permutation(len(y))
    return ((X - X.mean(axis=0)) / X.std(axis=0))[order], y[order]


def elevation():
    """covtype's elevation, from its nine other measurements."""
    X, _ = covtype()
    return np.ascontiguousarray(X[:, 1:10]), X[:, 0].copy()


def run(model, X, y, n):
    """The seconds of a fit on the first n rows, its held-out score, and its memory."""
    held_out = X[TRAINING_ROWS:], y[TRAINING_ROWS:]
    fit = partial(model.fit, X[:n], y[:n])
    return measure(fit, lambda fitted: fitted.score(*held_out), PATIENCE, fewest=1)


def told(name, found):
    if found is None:
        return f"\n  {name}: over {PATIENCE} s, or out of memory"
    return f"\n  {name}: {found.seconds:.1f} s, score {found.error:.4f}, {found.megabytes:.0f} MB"


def nystroem(linear):
    features = kernel_approximation.Nystroem(n_components=LANDMARKS, random_state=0)
    return pipeline.make_pipeline(features, linear)


def ridge_beside_nystroem():
    ours = dualfit.KernelRidge(kernel="rbf", landmarks=LANDMARKS)
    theirs = nystroem(linear_model.Ridge(fit_intercept=False, copy_X=False))
    return "".join(
        told(name, run(model, *elevation(), 320_000))
        for name, model in [("dualfit", ours), ("Nystroem", theirs)]
    )


def svc_beside_nystroem():
    """LIBLINEAR needs 48 kB for each row, so the peer gets only an eighth of them."""
    ours = dualfit.SVC(landmarks=LANDMARKS)
    eighth = TRAINING_ROWS // 8
    cases = [
        ("dualfit", ours, TRAINING_ROWS),
        ("dualfit, an eighth", ours, eighth),
        ("Nystroem, an eighth", nystroem(svm.LinearSVC()), eighth),
    ]
    return "".join(told(name, run(model, *covtype(), n)) for name, model, n in cases)


def generated(n):
    """Twenty normal features, with a smooth target in the first few."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 20))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + X[:, 3] + rng.standard_normal(n) / 2


def many_rows(model, sizes=(10**6, 10**7)):
    lines = []
    for n in sizes:
        X, y = generated(n)
        fit = partial(model.fit, X, y > 0 if hasattr(model, "C") else y)
        found = measure(fit, lambda m: m.certificate_.relative_gap, PATIENCE, fewest=1)
        lines.append(
            f"\n  {n:,}: {found.seconds:.1f} s, {found.megabytes:.0f} MB, gap {found.error:.0e}"
        )
    return "".join(lines)


def curves():
    """Write the score and the time of exact fits on some rows, and of landmarks on all."""
    X, y = covtype()
    continuous = np.ascontiguousarray(X[:, :10])
    problems = {"smooth kernel": dualfit.SVC(gamma=0.1), "local kernel": dualfit.SVC(gamma=3)}
    lines = [["problem", "rows", "landmarks", "seconds", "accuracy"]]
    for name, model in problems.items():
        cases = [(n, None) for n in (10_000, 30_000, 100_000)]
        for n, m in cases + [(TRAINING_ROWS, m) for m in (100, 300, 1000)]:
            started = time.perf_counter()
            model.set_params(landmarks=m).fit(continuous[:n], y[:n])
            seconds = time.perf_counter() - started
            score = model.score(continuous[-30_000:], y[-30_000:])
            lines.append([name, n, m or "", f"{seconds:.3g}", f"{score:.4f}"])
    with CURVES.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(lines)
    return "".join(f"\n  {line}" for line in lines)


MEASURES = {
    "Landmarks, KernelRidge beside Nystroem": ridge_beside_nystroem,
    "Landmarks, SVC beside Nystroem": svc_beside_nystroem,
    "Landmarks, KernelRidge on many rows": lambda: many_rows(
        dualfit.KernelRidge(kernel="rbf", landmarks=LANDMARKS)
    ),
    "Landmarks, SVC on many rows": lambda: many_rows(dualfit.SVC(landmarks=LANDMARKS)),
    "Landmarks, score against time": curves,
}
