"""Exact kernel ridge at sizes where no peer can hold the kernel matrix, and on many features."""

from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.harness import measure
from dualfit import KernelRidge

ALPHA = 0.1
PATIENCE = 1800


def normal(n, d):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    return X, np.sin(2 * X @ rng.standard_normal(d) / d**0.5) + rng.standard_normal(n) / 10


def square(n):
    rng = np.random.default_rng(0)
    X = rng.random((n, 2))
    return X, np.sin(20 * X.sum(axis=1)) + rng.standard_normal(n) / 10


def images(n):
    """The first training images, with a target for each class."""
    X, labels = data.images(n)
    return X, np.eye(10)[labels]


continuous = partial(data.sample, "covtype's continuous features")
CASES = {  # each has its rows and targets, and γ
    "smooth, normal 70,000 × 10": (partial(normal, 70_000, 10), 0.1),
    "smooth, covtype 70,000 × 10": (partial(continuous, 70_000), 0.1),
    "local, covtype 70,000 × 10": (partial(continuous, 70_000), 1),
    "local, covtype 100,000 × 54": (partial(data.sample, "covtype", 100_000), 32),
    "local, uniform 100,000 × 2": (partial(square, 100_000), 1000),
    "Fashion-MNIST 15,000 × 784, ten targets": (partial(images, 15_000), 0.01),
}


def fit(load, gamma):
    X, y = load()
    model = KernelRidge(ALPHA, kernel="rbf", gamma=gamma)

    def steps(fitted):
        return fitted.n_iter_ if fitted.certificate_.converged else np.nan

    run = measure(partial(model.fit, X, y), steps, PATIENCE, fewest=1)
    if run is None:
        return f"over {PATIENCE} s"
    outcome = "not converged" if np.isnan(run.error) else f"{run.error:.0f} steps"
    return f"{run.seconds:.1f} s, {outcome}, {run.megabytes:.0f} MB"


MEASURES = {f"Large KernelRidge, {name}": partial(fit, *case) for name, case in CASES.items()}
