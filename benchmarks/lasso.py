"""The LASSO. Duality gaps are recomputed here from the coefficients."""

import os
import shutil
import tempfile
from functools import lru_cache, partial

import numpy as np
from scipy import sparse
from sklearn import linear_model

import dualfit
import dualfit.linear_model
from benchmarks import adelie_peer, data
from benchmarks.glmnet_peer import Glmnet
from benchmarks.harness import Contest, Timed

GAP_ACCURACY = 1e-6  # of the objective
TOLERANCES = (1e-6, 1e-7, 1e-8, 1e-10, 1e-12)
THRESHOLDS = (1e-12, 1e-14, 1e-16, 1e-18, 1e-20)  # glmnet's, which bound a squared step


@lru_cache(maxsize=1)
def fingerprints(n=5000, k=2048, fragments=600):
    """Each row sets the bits of a few fragments, common or rare, so that bits occur together."""
    rng = np.random.default_rng(2)
    bits = sparse.csr_array(rng.random((fragments, k)) < 6 / k, dtype=float)
    is_present = rng.random((n, fragments)) < 0.6 / (1 + np.arange(fragments)) ** 0.6
    X = ((is_present @ bits > 0) | (rng.random((n, k)) < 0.005)) * 1.0
    y = is_present @ (rng.standard_normal(fragments) * (rng.random(fragments) < 0.3))
    return np.ascontiguousarray(X), y + y.std() / 3 * rng.standard_normal(n)


def sparse_fingerprints():
    X, y = fingerprints()
    return sparse.csr_matrix(X), y


def relative_gap(X, Y, H, lam):
    """The worst over the columns of H, for centred data."""
    R = Y - X @ H
    scale = np.minimum(1, lam / np.maximum(abs(X.T @ R).max(axis=0), 1e-300))
    primal = (R * R).sum(axis=0) / 2 + lam * abs(H).sum(axis=0)
    dual = scale * (R * Y).sum(axis=0) - scale**2 * (R * R).sum(axis=0) / 2
    return ((primal - dual) / primal).max()


def lasso_contest(kind, load):
    """One fit at λmax / 50; a path, or five folds of paths, of 100 penalties to λmax / 100."""
    import celer
    import skglm

    X, y = load()
    n = X.shape[0]
    y = y - y.mean()
    mean = np.asarray(X.mean(axis=0)).ravel()
    largest = abs(X.T @ y).max() / n
    alphas = largest * (np.array([1 / 50]) if kind == "fit" else np.geomspace(1, 0.01, 100))
    operator = sparse.linalg.aslinearoperator
    centred = operator(X) - operator(np.ones((n, 1))) @ operator(mean[None])
    folder = tempfile.TemporaryDirectory()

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
        options = {"tol": tol, "max_iter": 10**5}
        if kind == "path" and not sparse.issparse(X):
            return linear_model.lasso_path(X - mean, y, alphas=alphas, **options)[1].T, alphas
        if kind == "cv":
            return cross_validated(linear_model, n_jobs=-1, **options)
        return along_path(linear_model.Lasso, **options)

    def adelie(tol):
        seconds, coef = adelie_peer.lasso_paths(X, y, alphas, tol, 5 * (kind == "cv"))
        return Timed(seconds, (coef, alphas))

    def glmnet(thresh, server):
        seconds, coef = server.path(thresh, cross_validates=kind == "cv")
        return Timed(seconds, (coef, alphas))

    def ours():
        if kind == "fit":
            return dualfit.Lasso(alphas[0]).fit(X, y).coef_, alphas
        if kind == "cv":
            return cross_validated(dualfit)
        return dualfit.linear_model.lasso_path(X, y, alphas=alphas, fit_intercept=True)[1].T, alphas

    peers = {}
    if kind != "cv":  # celer's LassoCV fails on scikit-learn 1.9, and skglm has none
        compiling = skglm.Lasso(largest / 2, max_iter=2)
        compiling.fit(X.tocsc() if sparse.issparse(X) else X, y)
        peers["skglm"] = [
            partial(along_path, skglm.Lasso, tol=tol * largest, max_iter=500) for tol in TOLERANCES
        ]
        peers["celer"] = [partial(along_path, celer.Lasso, tol=tol) for tol in TOLERANCES]
    peers["scikit-learn"] = [partial(scikit_learn, tol) for tol in TOLERANCES]
    if "DUALFIT_ADELIE" in os.environ:
        peers["adelie"] = [partial(adelie, tol) for tol in (1e-12, 1e-15, 1e-18, 1e-21)]
    if shutil.which("Rscript"):
        peers["glmnet"] = [partial(glmnet, thresh) for thresh in THRESHOLDS]
    if sparse.issparse(X) and kind != "fit":  # the likely winner goes first, to cut the rest short
        peers = dict(reversed(peers.items()))
    prepare = {"glmnet": lambda: Glmnet(X, y, alphas, folder.name)}
    return Contest(ours, peers, error, GAP_ACCURACY, prepare=prepare)


def signals_contest(lam):
    import spams

    rng = np.random.default_rng(1)
    D, x = (np.asfortranarray(rng.standard_normal((64, count))) for count in (256, 20_000))
    D, x = (M / np.linalg.norm(M, axis=0) for M in (D, x))
    peers = {"SPAMS": [lambda: spams.lasso(x, D=D, lambda1=lam, mode=2, numThreads=-1)]}

    def error(H):
        return relative_gap(D, x, H.toarray() if sparse.issparse(H) else H, lam)

    return Contest(lambda: dualfit.solve_lasso(D, x, lam).coef, peers, error, GAP_ACCURACY)


PROBLEMS = {
    "wide: 1,000 × 10,000": partial(data.regression, 1000, 10_000, 0.0, 50),
    "tall: 100,000 × 200": partial(data.regression, 100_000, 200, 0.0, 50),
    "correlated: 500 × 3,000": partial(data.regression, 500, 3000, 0.9, 30),
    "sparse: Reuters": partial(data.load, "Reuters"),
    "genes: riboflavin": partial(data.load, "riboflavin"),
}
SINGLE_PROBLEMS = PROBLEMS | {
    "fingerprints: 5,000 × 2,048": fingerprints,
    "sparse fingerprints: 5,000 × 2,048": sparse_fingerprints,
    "sparse: SMS": partial(data.load, "SMS"),
}
GROUPS = {
    group: {name: partial(lasso_contest, kind, load) for name, load in problems.items()}
    for group, kind, problems in [
        ("One Lasso fit", "fit", SINGLE_PROBLEMS),
        ("LASSO path, 100 penalties", "path", PROBLEMS),
        ("LassoCV, 100 penalties", "cv", PROBLEMS),
    ]
} | {
    "Sparse coding, 64 × 256, 20,000 signals": {
        f"λ = {lam}": partial(signals_contest, lam) for lam in (0.25, 0.15, 0.05)
    },
}
