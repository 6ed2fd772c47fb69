"""Every class beside scikit-learn's, both at their defaults, on each size and kind of input."""

import itertools
import statistics
import time
import warnings
from functools import lru_cache, partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import kernel_ridge, linear_model, svm
from sklearn.base import is_classifier

import dualfit
from benchmarks.harness import measure

SIZES, FEATURES = (100, 10_000, 1_000_000), 30
PATIENCE = 8.0  # seconds, after which a slow peer counts as having taken that long
OPTIONS = {
    "LinearRegression": {},
    "Ridge": {},
    "RidgeCV": {"alphas": [0.1, 1, 10]},
    "RidgeClassifier": {},
    "RidgeClassifierCV": {"alphas": [0.1, 1, 10]},
    "Lasso": {"alpha": 0.01},
    "ElasticNet": {"alpha": 0.01},
    "LassoCV": {},
    "ElasticNetCV": {},
    "LinearSVC": {},
    "LinearSVR": {},
    "SVC": {},
    "NuSVC": {},
    "SVR": {},
    "NuSVR": {},
    "OneClassSVM": {},
    "KernelRidge": {"kernel": "rbf"},
}
LAYOUTS = {
    "C": lambda X: X,
    "Fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
    "sparse": None,
    "weighted": lambda X: X,
    "ten classes": lambda X: X,
}
BUDGET = 0.05  # seconds of repeats


@lru_cache(maxsize=2)
def problem(n, layout, labels):
    rng = np.random.default_rng(n)
    if layout == "sparse":
        X = sparse.random_array(
            (n, 10 * FEATURES),
            density=0.03,
            format="csr",
            random_state=rng,
            data_sampler=rng.standard_normal,
        )
    else:
        X = rng.standard_normal((n, FEATURES)) + rng.standard_normal((n, 1)) / 2
    y = X @ (rng.standard_normal(X.shape[1]) * (np.arange(X.shape[1]) % 3 == 0))
    y = y / y.std() + rng.standard_normal(n) / 3
    if labels:
        y = np.argsort(np.argsort(y)) * (10 if layout == "ten classes" else 2) // n
    weights = rng.uniform(0.5, 2, n) if layout == "weighted" else None
    return X if layout == "sparse" else LAYOUTS[layout](X), y, weights


def best_seconds(call, fewest):
    times = []
    while len(times) < fewest or sum(times) < BUDGET:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def cases(sizes, names):
    for n, layout, name in itertools.product(sizes, LAYOUTS, names):
        module = next(m for m in (linear_model, svm, kernel_ridge) if hasattr(m, name))
        pair = [getattr(library, name)(**OPTIONS[name]) for library in (dualfit, module)]
        is_kernel = hasattr(pair[0], "kernel")
        if (n < SIZES[-1] or not is_kernel) and (layout != "ten classes" or is_classifier(pair[0])):
            yield n, layout, name, pair


def timings(sizes=SIZES, names=OPTIONS):
    """The method, the case, and the seconds of dualfit and of scikit-learn."""
    warnings.simplefilter("ignore")
    for n, layout, name, pair in cases(sizes, names):
        X, y, weights = problem(n, layout, is_classifier(pair[0]))
        for model in pair:  # this warms ours, and lets theirs predict if its long fit is cut off
            model.fit(X[:3000], y[:3000])
        for method, arguments in [("fit", (X, y, weights)), ("predict", (X,))]:
            ours, theirs = (partial(getattr(model, method), *arguments) for model in pair)
            case, seconds = f"{name}, {n:,} rows, {layout}", best_seconds(ours, 2)
            if n == SIZES[-1] and method == "fit" and name.startswith(("LinearSV", "ElasticNetCV")):
                run = measure(theirs, lambda _: 0, PATIENCE, fewest=1)
                yield method, case, seconds, PATIENCE if run is None else run.seconds
            else:
                yield method, case, seconds, best_seconds(theirs, 1)


def ranked(sizes=SIZES):
    found, lines = list(timings(sizes)), []
    for method, n in itertools.product(("fit", "predict"), sizes):
        own = sorted(
            (b / a, case, a, b) for m, case, a, b in found if m == method and f" {n:,} " in case
        )
        mean = statistics.geometric_mean(row[0] for row in own)
        lines.append(f"\n  {method}, {n:,} rows: {len(own)} cases, mean {mean:.1f}")
        lines += [
            f"\n    {ratio:.2f}  {case}: {1e3 * a:.3g} ms against {1e3 * b:.3g}"
            for k, (ratio, case, a, b) in enumerate(own)
            if k < 3 or ratio < 1 or (b > 1 and ratio < 2)
        ]
    return "".join(lines)


MEASURES = {f"The whole width, {n:,} rows": lambda n=n: ranked([n]) for n in SIZES}
