"""Ridge with thousands of targets, and leave-one-out on text beside unscaled numbers.

A search is judged twice, in float64: by how far its choice scores below the best of the grid, and
by the gradient of its model.
"""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import KFold

import dualfit
from benchmarks import data
from benchmarks.harness import Contest
from benchmarks.least_squares import GRADIENT_ACCURACY, gradient_error, title

ALPHAS = np.geomspace(1e-1, 1e7, 20)
FOLDS = 5
SINGLE_ACCURACY = 1e-3  # loose enough for the peers to work in float32
SHAPES = [(1500, 4000, 1000), (3500, 500, 3000)]


def encoding(n, k, targets):
    """Correlated float32 features, and targets that range from mostly signal to mostly noise."""
    rng = np.random.default_rng(1)
    X = data.regression(n, k, 0.5)[0]
    signal = X @ rng.standard_normal((k, targets))
    noise = signal.std() * np.geomspace(0.3, 10, targets) * rng.standard_normal((n, targets))
    return X.astype(np.float32), (signal + noise).astype(np.float32)


def fold_errors(X, Y):
    """Each penalty's and target's mean of 1 − R² over the folds."""
    errors = np.zeros((len(ALPHAS), Y.shape[1]))
    for train, test in KFold(FOLDS).split(X):
        A, B = X - X[train].mean(axis=0), Y - Y[train].mean(axis=0)
        U, s, Vt = np.linalg.svd(A[train], full_matrices=False)
        held_out, Z = A[test] @ Vt.T, U.T @ B[train]
        for row, alpha in zip(errors, ALPHAS, strict=True):
            residual = B[test] - (held_out * s / (s * s + alpha)) @ Z
            row += (residual**2).mean(axis=0) / Y[test].var(axis=0) / FOLDS
    return errors


def left_out_errors(X, Y):
    """Each penalty's and target's mean squared leave-one-out error."""
    U, s, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    B = Y - Y.mean(axis=0)
    Z = U.T @ B
    errors = []
    for alpha in ALPHAS:
        shrunk = U * (s * s / (s * s + alpha))
        complement = 1 - 1 / len(X) - (shrunk * U).sum(axis=1, keepdims=True)
        errors.append((((B - shrunk @ Z) / complement) ** 2).mean(axis=0))
    return np.array(errors)


def search_error(X, Y, errors_of):
    X, Y = X.astype(np.float64), Y.astype(np.float64)
    errors = errors_of(X, Y)

    def error(result):
        alphas, H = result
        steps = abs(np.log(ALPHAS[:, None] / alphas)).argmin(axis=0)
        regret = errors[steps, np.arange(len(steps))] / errors.min(axis=0) - 1
        residual = Y - X @ H
        gradient = X.T @ (residual - residual.mean(axis=0)) - alphas * H
        at_zero = X.T @ (Y - Y.mean(axis=0))
        return max(regret.max(), np.linalg.norm(gradient) / np.linalg.norm(at_zero))

    return error


def searched(module, X, Y, **options):
    model = module.RidgeCV(ALPHAS, alpha_per_target=True, **options).fit(X, Y)
    return model.alpha_, model.coef_.T


def k_fold_contest(shape):
    from himalaya import kernel_ridge, ridge, scoring

    X, Y = encoding(*shape)

    def himalaya(is_dual, batch):
        settings = {"n_targets_batch": batch, "score_func": scoring.r2_score}
        options = {"cv": FOLDS, "fit_intercept": True, "solver_params": settings}
        if not is_dual:
            model = ridge.RidgeCV(ALPHAS, **options).fit(X, Y)
            return model.best_alphas_, model.coef_
        model = kernel_ridge.KernelRidgeCV(ALPHAS, **options).fit(X, Y)
        return model.best_alphas_, model.get_primal_coef()

    forms = {"KernelRidgeCV": True, "RidgeCV": False}
    peers = {
        f"himalaya {name}, batches of {batch}": [partial(himalaya, forms[name], batch)]
        for name in sorted(forms, reverse=shape[0] > shape[1])  # the likely winner goes first
        for batch in (200, 1000)
    }
    ours = partial(searched, dualfit, X, Y, cv=FOLDS)
    return Contest(ours, peers, search_error(X, Y, fold_errors), SINGLE_ACCURACY)


def leave_one_out_contest(shape):
    X, Y = encoding(*shape)
    peers = {
        f"scikit-learn {mode}": [partial(searched, linear_model, X, Y, gcv_mode=mode)]
        for mode in ("auto", "svd")
    }
    ours = partial(searched, dualfit, X, Y)
    return Contest(ours, peers, search_error(X, Y, left_out_errors), SINGLE_ACCURACY)


def one_penalty_contest(shape):
    X, Y = (values.astype(np.float64) for values in encoding(*shape))

    def fit(module):
        return module.Ridge().fit(X, Y)

    peers = {"scikit-learn": [partial(fit, linear_model)]}
    return Contest(partial(fit, dualfit), peers, partial(gradient_error, X, Y), GRADIENT_ACCURACY)


def text_beside_numbers(n=2500):
    """Reuters' words, and then an income, a year and an age."""
    words, labels = data.sample("Reuters", n)
    rng = np.random.default_rng(1)
    numbers = np.c_[rng.lognormal(10, 1, n), rng.integers(1990, 2025, n), rng.integers(18, 90, n)]
    return sparse.hstack([words, numbers], "csr"), labels + 1e-5 * numbers[:, 0]


def text_contest():
    """The peer counts whatever its error, since the income drowns the words in its kernel."""
    X, y = text_beside_numbers()

    def fit(module):
        return module.RidgeCV(np.geomspace(1e-2, 1e3, 20)).fit(X, y)

    def error(model):
        return gradient_error(X, y, model) if isinstance(model, dualfit.RidgeCV) else 0

    peers = {"scikit-learn": [partial(fit, linear_model)]}
    return Contest(partial(fit, dualfit), peers, error, GRADIENT_ACCURACY)


def cases(contest, shapes):
    return {f"{title(shape)}, {shape[2]:,} targets": partial(contest, shape) for shape in shapes}


GROUPS = {
    "Five-fold RidgeCV, a penalty for each target": cases(k_fold_contest, SHAPES),
    "Leave-one-out RidgeCV, a penalty for each target": cases(leave_one_out_contest, SHAPES),
    "Ridge, many targets": cases(one_penalty_contest, [(1500, 500, 3000)]),
    "Leave-one-out RidgeCV, text beside unscaled numbers": {"2,500 rows of Reuters": text_contest},
}
