"""Kernel machines. A fit's error is its KKT violation, recomputed here."""

import itertools
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import svm as libsvm
from sklearn.metrics.pairwise import pairwise_kernels

import dualfit
from benchmarks import data
from benchmarks.harness import Contest

# All run at tol = 1e-3. The peers cache in float32, so they are allowed to miss it by half.
ACCURACY = 1.5e-3


def onedal():
    from sklearnex import svm

    return svm


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def kernel_times(model, X, coefficients):
    options = {"metric": model.kernel, "gamma": model.gamma, "filter_params": True}
    vectors = X[model.support_]
    parts = (X[start : start + 1000] for start in range(0, X.shape[0], 1000))
    return np.concatenate([pairwise_kernels(A, vectors, **options) @ coefficients for A in parts])


def violation(beta, residual, lower, upper):
    slack = 1e-12 * abs(beta).max()
    rising, falling = residual[beta < upper - slack], residual[beta > lower + slack]
    return rising.max(initial=-np.inf) - falling.min(initial=np.inf)


def classifier_violation(X, y, model):
    labels, n_classes = np.searchsorted(model.classes_, y), len(model.classes_)
    table = np.zeros((len(y), n_classes - 1))
    table[model.support_] = dense(model.dual_coef_).T * (-1 if n_classes == 2 else 1)
    pairs = list(itertools.combinations(range(n_classes), 2))
    betas = np.array(
        [table[:, j - 1] * (labels == i) + table[:, i] * (labels == j) for i, j in pairs]
    )
    worst = 0.0
    for (i, j), beta, f in zip(
        pairs, betas, kernel_times(model, X, betas.T[model.support_]).T, strict=True
    ):
        rows = (labels == i) | (labels == j)
        beta, f, sign = beta[rows], f[rows], np.where(labels[rows] == i, 1.0, -1.0)
        if getattr(model, "nu", 0):  # in the scale where the bound is 1, as tol is
            bound = abs(beta).max()
            sides = [violation(abs(beta[sign == s]), -s * f[sign == s], 0, bound) for s in (1, -1)]
            worst = max(worst, max(sides) / bound)
        else:
            worst = max(worst, violation(beta, sign - f, *np.sort([0 * sign, model.C * sign], 0)))
    return worst


def regressor_violation(X, y, model):
    """Relative to the spread of y, which is 1."""
    beta = np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    residual, C = y - kernel_times(model, X, model.dual_coef_[0]), model.C
    up, down = np.maximum(beta, 0), np.minimum(beta, 0)
    if getattr(model, "nu", 0):
        return max(violation(up, residual, 0, C), violation(down, residual, -C, 0))
    both = np.concatenate([residual - model.epsilon, residual + model.epsilon])
    return violation(np.append(up, down), both, *np.repeat([[0, -C], [C, 0]], len(y), axis=1))


def one_class_violation(X, _, model):
    """In the units of the decision values, but never more strictly than relative to 1% of them."""
    beta = np.zeros(X.shape[0])
    beta[model.support_] = model.dual_coef_[0]
    scale = max(abs(model.intercept_[0]) / 100, 1)
    return violation(beta, -kernel_times(model, X, model.dual_coef_[0]), 0, 1) / scale


def fit_contest(estimator, name, error, rows=None, **options):
    X, y = data.load(name) if rows is None else data.sample(name, rows)
    if options.get("gamma") == "scale":
        options["gamma"] = 1 / (X.shape[1] * dense(X).var())

    def fit(module, layout=X, **extra):
        return getattr(module, estimator)(**options, **extra).fit(layout, y)

    peers = {
        "oneDAL": [partial(fit, cache_size=2000)],
        "oneDAL, small cache": [fit],
        "LIBSVM": [partial(fit, libsvm, cache_size=2000)],
    }
    if estimator == "OneClassSVM":  # oneDAL has none
        peers = {"LIBSVM": peers["LIBSVM"]}
    elif name in ("usps", "letter", "pendigits"):  # the likely winner first: it sets the time limit
        peers = {"LIBSVM": peers["LIBSVM"]} | peers
    if name in ("a9a", "w8a"):
        peers["LIBSVM, sparse"] = [partial(fit, libsvm, data.load(name, True)[0], cache_size=2000)]
    prepare = {peer: onedal for peer in peers if peer.startswith("oneDAL")}
    return Contest(partial(fit, dualfit), peers, partial(error, X, y), ACCURACY, prepare=prepare)


def predict_contest(name, C, gamma, n_rows, n_training=None):
    """The error is the share of labels that differ from those of dualfit's decision values."""
    X, y = (array[:n_training] for array in data.load(name))
    new = X[np.arange(n_rows) * 7 % X.shape[0]]
    modules = {"dualfit": lambda: dualfit, "oneDAL": onedal, "LIBSVM": lambda: libsvm}
    if n_rows == 1:
        del modules["oneDAL"]
    fits = {peer: lambda m=m: m().SVC(C=C, gamma=gamma).fit(X, y) for peer, m in modules.items()}
    if n_rows > 1 and name not in ("usps", "letter", "pendigits"):
        del fits["LIBSVM"]  # it predicts two classes many times more slowly than oneDAL

    def error(labels):
        model = fits["dualfit"]()
        values = model.decision_function(new)
        return np.mean(
            labels != model.classes_[values.argmax(1) if values.ndim > 1 else 1 * (values > 0)]
        )

    runs = {peer: [lambda model: model.predict(new)] for peer in fits}
    return Contest(runs.pop("dualfit")[0], runs, error, 0.01, prepare=fits)


svc_contest = partial(fit_contest, "SVC", error=classifier_violation)
SVC_CASES = {  # γ, a small C and a large C
    "a9a": (2**-7, 1, 32),
    "w8a": (0.05, 1, 100),
    "ijcnn1": (0.5, 1, 2048),
    "usps": (2**-7, 1, 100),
    "letter": ("scale", 1, 100),
    "pendigits": ("scale", 1, 100),
    "Reuters": ("scale", 1, 100),
    "500 features": (1 / 500, 1, 100),
}
MANY_FREE_CASES = [  # rows, C and γ. Each has over 10,000 free variables.
    ("covtype", 40_000, 32, 32),
    ("covtype", 60_000, 32, 32),
    ("covtype's continuous features", 40_000, 10, 1),
    ("covtype's continuous features", 30_000, 32, 2),
]

GROUPS = {
    "SVC.fit": {
        f"{name}, C = {C}": partial(svc_contest, name, C=C, gamma=gamma)
        for name, (gamma, *Cs) in SVC_CASES.items()
        for C in Cs
    }
    | {
        f"{rows:,} rows of {name}, C = {C}": partial(svc_contest, name, rows=rows, C=C, gamma=gamma)
        for name, rows, C, gamma in MANY_FREE_CASES
    },
    "SVR, ν and one-class": {
        f"{estimator}, {name}": partial(
            fit_contest, estimator, name, error, gamma="scale", **options
        )
        for estimator, name, error, options in [
            ("SVR", "housing", regressor_violation, {}),
            ("SVR", "cpu_act", regressor_violation, {"C": 30}),
            ("NuSVR", "housing", regressor_violation, {}),
            ("NuSVR", "cpu_act", regressor_violation, {"C": 10, "nu": 0.3}),
            ("NuSVC", "a9a", classifier_violation, {"nu": 0.38}),
            ("NuSVC", "ijcnn1", classifier_violation, {"nu": 0.1}),
            ("NuSVC", "letter", classifier_violation, {"nu": 0.1}),
            ("OneClassSVM", "ijcnn1", one_class_violation, {"nu": 0.1}),
            ("OneClassSVM", "housing", one_class_violation, {"nu": 0.5}),
        ]
    },
    "SVC with probabilities": {
        name: partial(svc_contest, name, gamma=SVC_CASES[name][0], probability=True)
        for name in ("a9a", "usps", "letter", "pendigits", "Reuters")
    },
    "SVC, linear kernel": {
        name: partial(svc_contest, name, gamma=1.0, kernel="linear")
        for name in ("a9a", "ijcnn1", "w8a")
    },
    "SVC.predict, 20,000 rows": {
        name: partial(predict_contest, name, C, gamma, 20_000)
        for name, (gamma, C, _) in SVC_CASES.items()
    },
    "Small SVC calls": {
        **{
            f"fit 200 rows of {name}": partial(svc_contest, name, rows=200, gamma="scale")
            for name in ("ijcnn1", "usps", "letter", "Reuters")
        },
        **{
            f"predict one row of {name}": partial(predict_contest, name, 1, "scale", 1, 5000)
            for name in ("a9a", "usps", "letter", "Reuters")
        },
    },
}
