"""Cross-validated searches, and kernel ridge."""

from functools import partial

import numpy as np
from joblib import parallel_config
from sklearn import kernel_ridge, svm
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold

import dualfit
from benchmarks import data
from benchmarks.harness import Contest
from benchmarks.svm import onedal

CS = 4.0 ** np.arange(-1, 5)
GAMMAS = 2.0 ** np.arange(-3, 2)  # times "scale"
SEARCH_SECONDS = 400


def search_contest(estimator, name, n, peer):
    """`peer` is the faster on single fits. The error is the worst difference from our scores."""
    X, y = data.sample(name, n)
    gammas = GAMMAS / (X.shape[1] * X.var())
    cv = (StratifiedKFold if estimator == "SVC" else KFold)(5, shuffle=True, random_state=0)

    def ours():
        extra = {"epsilons": [0.1]} if estimator == "SVR" else {}
        return getattr(dualfit, f"{estimator}CV")(CS, gammas, cv, **extra).fit(X, y)

    def theirs(module):
        model = getattr(module, estimator)(cache_size=2000)
        with parallel_config("threading"):  # LIBSVM releases the GIL; oneDAL has its own threads
            n_jobs = -1 if module is svm else 1
            return GridSearchCV(model, {"C": CS, "gamma": gammas}, cv=cv, n_jobs=n_jobs).fit(X, y)

    def error(search):
        means = [found.cv_results_["mean_test_score"] for found in (search, ours())]
        return abs(means[0] - means[1]).max()

    prepare = {"LIBSVM": lambda: svm, "oneDAL": onedal}
    return Contest(ours, {peer: [theirs]}, error, 2e-3, prepare=prepare, patience=SEARCH_SECONDS)


def kernel_ridge_contest(alpha):
    """The error is the largest difference from scikit-learn's predictions, on other rows."""
    X, y = data.sample("housing", 12_000)

    def fit(module):
        return module.KernelRidge(alpha, kernel="rbf").fit(X[:10_000], y[:10_000])

    def error(model):
        reference = fit(kernel_ridge) if hasattr(model, "certificate_") else model
        return abs(model.predict(X[10_000:]) - reference.predict(X[10_000:])).max()

    return Contest(
        partial(fit, dualfit), {"scikit-learn": [partial(fit, kernel_ridge)]}, error, 1e-6
    )


def kernel_ridge_search_contest(name):
    """Leave-one-out against five folds, so the error is only that of the final fit."""
    X, y = data.sample(name, 3000)
    alphas, gammas = np.geomspace(1e-3, 10, 20), GAMMAS / X.shape[1]

    def theirs():
        grid = {"alpha": alphas, "gamma": gammas}
        with parallel_config("threading"):
            return (
                GridSearchCV(kernel_ridge.KernelRidge(kernel="rbf"), grid).fit(X, y).best_estimator_
            )

    def error(model):
        alpha = getattr(model, "alpha_", None) or model.alpha
        return abs(y - model.predict(X) - alpha * model.dual_coef_).max()

    def ours():
        return dualfit.KernelRidgeCV(alphas, gammas).fit(X, y)

    return Contest(ours, {"scikit-learn": [theirs]}, error, 1e-6, patience=SEARCH_SECONDS)


GROUPS = {
    "SVM search, 6 × 5 grid, 5 folds": {
        f"{estimator}CV, {n:,} rows of {name}": partial(search_contest, estimator, name, n, peer)
        for estimator, name, n, peer in [
            ("SVC", "a9a", 3000, "oneDAL"),
            ("SVC", "ijcnn1", 20_000, "oneDAL"),
            ("SVC", "pendigits", 7494, "LIBSVM"),
            ("SVC", "usps", 3000, "LIBSVM"),
            ("SVR", "housing", 3000, "oneDAL"),
        ]
    },
    "KernelRidge, 10,000 rows of housing": {
        f"α = {alpha}": partial(kernel_ridge_contest, alpha) for alpha in (0.01, 0.1, 1)
    },
    "KernelRidgeCV, 20 × 5 grid, 3,000 rows": {
        "housing": partial(kernel_ridge_search_contest, "housing")
    },
}
