"""Least squares and ridge. Errors are recomputed here from the coefficients."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn import linear_model

import dualfit
from benchmarks import data
from benchmarks.harness import Contest

GRADIENT_ACCURACY = 1e-7  # of the gradient's norm at zero


def problem(shape):
    return data.load(shape) if isinstance(shape, str) else data.regression(*shape)


def gradient_error(X, y, model):
    alpha = getattr(model, "alpha_", getattr(model, "alpha", 0))
    residual = y - X @ model.coef_.T
    gradient = X.T @ (residual - residual.mean(axis=0)) - alpha * model.coef_.T
    return np.linalg.norm(gradient) / np.linalg.norm(X.T @ (y - y.mean(axis=0)))


def onedal():
    from sklearnex import linear_model

    return linear_model


def direct_contest(estimator, shape):
    X, y = problem(shape)

    def fit(module, **options):
        return getattr(module, estimator)(**options).fit(X, y)

    peers, floor = {"scikit-learn": [partial(fit, linear_model)]}, None
    if sparse.issparse(X):
        solvers = [{"solver": "sparse_cg"}, {"solver": "lsqr"}] if estimator == "Ridge" else [{}]
        peers = {
            " ".join(["scikit-learn", *solver.values()]): [
                partial(fit, linear_model, tol=tol, **solver)
                for tol in (1e-6, 1e-7, 1e-8, 1e-9, 1e-12)
            ]
            for solver in solvers
        }
    else:
        floor = (lambda: X.T @ X) if len(X) > X.shape[1] else (lambda: X @ X.T)
        peers = {"oneDAL": [fit]} | peers if len(X) > X.shape[1] else peers
    error = partial(gradient_error, X, y)
    return Contest(
        partial(fit, dualfit), peers, error, GRADIENT_ACCURACY, floor, {"oneDAL": onedal}
    )


def ridge_cv_contest(shape):
    (X, y), alphas = problem(shape), np.geomspace(1e-2, 1e5, 50)

    def fit(module, **options):
        return module.RidgeCV(alphas, **options).fit(X, y)

    peers = {
        f"scikit-learn {mode}": [partial(fit, linear_model, gcv_mode=mode)]
        for mode in ("auto", "svd")
    }
    return Contest(partial(fit, dualfit), peers, partial(gradient_error, X, y), GRADIENT_ACCURACY)


def small_contest(estimator):
    """The error is the distance from dualfit's R², since the defaults differ."""
    X, y = data.regression(200, 10)
    options = {"alpha": 0.05} if estimator in ("Lasso", "ElasticNet") else {}
    if estimator == "RidgeCV":
        options = {"alphas": (0.1, 1.0, 10.0)}

    def fit(module):
        return getattr(module, estimator)(**options).fit(X, y)

    peers = {"scikit-learn": [partial(fit, linear_model)]}
    return Contest(
        partial(fit, dualfit), peers, lambda m: abs(m.score(X, y) - fit(dualfit).score(X, y)), 1e-3
    )


def title(shape):
    return shape if isinstance(shape, str) else f"{shape[0]:,} × {shape[1]:,}"


DIRECT_SHAPES = [(10**6, 20), (200_000, 200), (20_000, 2000), (1000, 20_000)]
GROUPS = {
    "Ridge and LinearRegression": {
        f"{estimator}, {title(shape)}": partial(direct_contest, estimator, shape)
        for estimator, shape in [
            *((name, shape) for shape in DIRECT_SHAPES for name in ("Ridge", "LinearRegression")),
            ("Ridge", "Reuters"),
            ("Ridge", "SMS"),
        ]
    },
    "RidgeCV, 50 penalties": {
        "200,000 × 200": partial(ridge_cv_contest, (200_000, 200)),
        "1,000,000 × 20": partial(ridge_cv_contest, (10**6, 20)),
        "1,000 × 20,000": partial(ridge_cv_contest, (1000, 20_000)),
        "5,000 × 300, 1,000 targets": partial(ridge_cv_contest, (5000, 300, 0.5, None, 1000)),
    },
    "Linear fits on 200 × 10": {
        name: partial(small_contest, name)
        for name in ("LinearRegression", "Ridge", "RidgeCV", "Lasso", "ElasticNet", "LassoCV")
    },
}
