"""Many classes, many targets, hashed columns and single rows, beside scikit-learn's defaults."""

import statistics
import warnings
from functools import lru_cache, partial

from sklearn import kernel_ridge, linear_model, svm

import dualfit
from benchmarks import data
from benchmarks.harness import measure
from benchmarks.width import best_seconds

PATIENCE = 5.0  # seconds, after which a slow peer counts as having taken that long
NOTICEABLE = 0.01  # seconds: a peer's call that takes less is not listed as a loss
INPUTS = {
    "100 classes": partial(data.embeddings, 6000, 200, 100, 0.6, seed=1),
    "1,000 classes": partial(data.embeddings, 4000, 100, 1000, 1.0, seed=2),
    "2²⁰ hashed columns, 2 classes": partial(data.documents, 8000, 2**20, 2, seed=3),
    "2²⁰ hashed columns, 20 classes": partial(data.documents, 4000, 2**20, 20, seed=4),
    "100 classes of text": partial(data.documents, 6000, 30_000, 100, seed=5),
    "1,000 targets": partial(data.regression, 1200, 150, 0.5, 30, 1000),
}
CLASSIFIERS = [
    ("LinearSVC", {}),
    ("LinearSVC", {"loss": "hinge"}),
    ("LinearSVC", {"penalty": "l1"}),
    ("RidgeClassifier", {}),
    ("RidgeClassifierCV", {}),
    ("SVC", {}),
]
REGRESSORS = [
    ("LinearRegression", {}),
    ("Ridge", {}),
    ("RidgeCV", {}),
    ("Lasso", {"alpha": 0.1}),
    ("ElasticNet", {"alpha": 0.1}),
    ("KernelRidge", {"kernel": "rbf"}),
]


@lru_cache(maxsize=1)
def problem(name):
    return INPUTS[name]()


def _fit_and_predict(model, X, y):
    """The seconds of a fit, of predicting 1,000 rows and of predicting one."""
    fit = best_seconds(partial(model.fit, X, y), 1)
    return fit, *(best_seconds(partial(model.predict, X[:n]), 1) for n in (1000, 1))


def timings(inputs=INPUTS, classes=None):
    """The call, the case, and the seconds of dualfit and of scikit-learn."""
    warnings.simplefilter("ignore")
    for case in inputs:
        X, y = problem(case)
        for name, options in REGRESSORS if y.ndim == 2 else CLASSIFIERS:
            if classes is not None and name not in classes:
                continue
            module = next(m for m in (linear_model, svm, kernel_ridge) if hasattr(m, name))
            ours, theirs = (getattr(library, name)(**options) for library in (dualfit, module))
            ours.fit(X[:300], y[:300])  # this loads its code
            own = _fit_and_predict(ours, X, y)
            is_quick = measure(partial(theirs.fit, X, y), lambda _: 0, PATIENCE, fewest=1)
            peer = _fit_and_predict(theirs, X, y) if is_quick else (PATIENCE,)
            for call, *times in zip(("fit", "predict", "one row"), own, peer, strict=False):
                yield call, f"{name}{options or ''}, {case}", *times


def ranked():
    found = list(timings())
    lines = []
    for call in ("fit", "predict", "one row"):
        own = sorted((b / a, case, a, b) for kind, case, a, b in found if kind == call)
        mean = statistics.geometric_mean(row[0] for row in own)
        lines.append(f"\n  {call}: {len(own)} cases, mean {mean:.1f}")
        lines += [
            f"\n    {ratio:.2f}  {case}: {1e3 * a:.3g} ms against {1e3 * b:.3g}"
            for k, (ratio, case, a, b) in enumerate(own)
            if k < 3 or (ratio < 1 and b > NOTICEABLE)
        ]
    return "".join(lines)


def one_sparse_row():
    X, y = data.documents(5000, 100_000, 50)
    models = (library.LinearSVC().fit(X, y) for library in (dualfit, svm))
    ours, theirs = (best_seconds(partial(model.predict, X[:1]), 100) for model in models)
    return f"{1e6 * ours:.0f} µs against {1e6 * theirs:.0f}"


MEASURES = {
    "Many outputs": ranked,
    "One sparse row, 50 classes of 100,000 features": one_sparse_row,
}
