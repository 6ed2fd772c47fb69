"""Least squares, ridge and LASSO. Errors are recomputed here from the coefficients."""

import os
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import linear_model

import dualfit
from benchmarks import adelie_peer, data
from benchmarks.harness import Contest, Timed

GRADIENT_ACCURACY = 1e-7  # of the gradient's norm at zero
GAP_ACCURACY = 1e-6  # of the objective
TOLERANCES = (1e-4, 1e-6, 1e-8, 1e-10, 1e-12)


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


def relative_gap(X, Y, H, lam):
    """The worst over the columns of H, for centred data."""
    R = Y - X @ H
    scale = np.minimum(1, lam / np.maximum(abs(X.T @ R).max(axis=0), 1e-300))
    primal = (R * R).sum(axis=0) / 2 + lam * abs(H).sum(axis=0)
    dual = scale * (R * Y).sum(axis=0) - scale**2 * (R * R).sum(axis=0) / 2
    return ((primal - dual) / primal).max()


def lasso_contest(kind, shape):
    """One fit at λmax / 30; a path, or five folds of paths, of 100 penalties to λmax / 100."""
    import celer
    import skglm

    X, y = problem(shape)
    n, y, mean = X.shape[0], y - y.mean(), np.asarray(X.mean(axis=0)).ravel()
    largest = abs(X.T @ y).max() / n
    alphas = largest * (np.array([1 / 30]) if kind == "fit" else np.geomspace(1, 0.01, 100))
    centred = sparse.linalg.aslinearoperator(X) - sparse.linalg.aslinearoperator(
        np.ones((n, 1))
    ) @ sparse.linalg.aslinearoperator(mean[None])

    def error(result):
        coef, used = result
        return relative_gap(centred, y[:, None], np.atleast_2d(coef).T, n * used)

    def along_path(lasso, **options):
        A = X.tocsc() if sparse.issparse(X) else X if kind == "fit" else np.asfortranarray(X)
        model = lasso(warm_start=kind != "fit", **options)
        return np.array([model.set_params(alpha=a).fit(A, y).coef_.copy() for a in alphas]), alphas

    def cross_validated(module, **options):
        model = module.LassoCV(alphas=alphas, **options).fit(X, y)
        return model.coef_, model.alpha_

    def scikit_learn(tol):
        if kind == "path" and not sparse.issparse(X):
            return linear_model.lasso_path(X - mean, y, alphas=alphas, tol=tol, max_iter=10**5)[
                1
            ].T, alphas
        if kind == "cv":
            return cross_validated(linear_model, tol=tol, max_iter=10**5, n_jobs=-1)
        return along_path(linear_model.Lasso, tol=tol, max_iter=10**5)

    def adelie(tol):
        seconds, coef = adelie_peer.lasso_paths(X, y, alphas, tol, 5 * (kind == "cv"))
        return Timed(seconds, (coef, alphas))

    def ours():
        if kind == "path" and not sparse.issparse(X):
            return dualfit.solve_lasso(X - mean, y, n * alphas).coef, alphas
        return cross_validated(dualfit) if kind == "cv" else along_path(dualfit.Lasso)

    peers = {"scikit-learn": [partial(scikit_learn, tol) for tol in TOLERANCES[1:]]}
    if kind != "cv":  # celer's LassoCV fails on scikit-learn 1.9, and skglm has none
        skglm.Lasso(largest / 2, max_iter=2).fit(
            X.tocsc() if sparse.issparse(X) else X, y
        )  # compile
        peers = {
            "skglm": [
                partial(along_path, skglm.Lasso, tol=tol * largest, max_iter=500)
                for tol in TOLERANCES[1:]
            ],
            "celer": [partial(along_path, celer.Lasso, tol=tol) for tol in TOLERANCES[1:]],
        } | peers
    if "DUALFIT_ADELIE" in os.environ:
        peers["adelie"] = [partial(adelie, tol) for tol in (1e-12, 1e-15, 1e-18, 1e-21)]
    return Contest(ours, peers, error, GAP_ACCURACY)


def signals_contest(lam):
    import spams

    rng = np.random.default_rng(1)
    D, x = (np.asfortranarray(rng.standard_normal((64, count))) for count in (256, 20_000))
    D, x = (M / np.linalg.norm(M, axis=0) for M in (D, x))
    peers = {"SPAMS": [lambda: spams.lasso(x, D=D, lambda1=lam, mode=2, numThreads=-1)]}

    def error(H):
        return relative_gap(D, x, H.toarray() if sparse.issparse(H) else H, lam)

    return Contest(lambda: dualfit.solve_lasso(D, x, lam).coef, peers, error, GAP_ACCURACY)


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
LASSO_SHAPES = {
    "wide": (1000, 10_000, 0.0, 50),
    "tall": (100_000, 200, 0.0, 50),
    "correlated": (500, 3000, 0.9, 30),
    "sparse": "Reuters",
    "genes": "riboflavin",
}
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
    "LASSO": {
        f"{label}, {name}: {title(shape)}": partial(lasso_contest, kind, shape)
        for name, shape in LASSO_SHAPES.items()
        for kind, label in (("fit", "Lasso"), ("path", "path"), ("cv", "LassoCV"))
    },
    "Sparse coding, 64 × 256, 20,000 signals": {
        f"λ = {lam}": partial(signals_contest, lam) for lam in (0.25, 0.15, 0.05)
    },
    "Linear fits on 200 × 10": {
        name: partial(small_contest, name)
        for name in ("LinearRegression", "Ridge", "RidgeCV", "Lasso", "ElasticNet", "LassoCV")
    },
}
