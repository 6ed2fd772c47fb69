"""Linear models beside scikit-learn's, both at their defaults, on large inputs of other shapes."""

from functools import lru_cache, partial

import numpy as np
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.preprocessing import normalize

import dualfit
from benchmarks.harness import measure

PATIENCE, CLASSES = 12, 20
MODELS = {  # the class, its options, and the number of classes
    "LinearSVC": ("LinearSVC", {}, 2),
    "hinge": ("LinearSVC", {"loss": "hinge"}, 2),
    "l1": ("LinearSVC", {"penalty": "l1"}, 2),
    "LinearSVR": ("LinearSVR", {}, 0),
    "Ridge": ("Ridge", {}, 0),
    "RidgeClassifier": ("RidgeClassifier", {}, CLASSES),
    "Lasso": ("Lasso", None, 0),
}


def _ones(columns, d):
    n, k = columns.shape
    X = sparse.csr_matrix((np.ones(n * k), columns.ravel(), np.arange(n + 1) * k), (n, d))
    X.sum_duplicates()
    return X


def tf_idf(n, d, words, rng):
    X = _ones((d ** rng.random((n, words))).astype(np.int32), d)
    rarity = np.log(n / (1 + np.bincount(X.indices, minlength=d)) + 1)
    X.data = (1 + np.log(X.data)) * rarity[X.indices]
    return normalize(X), 6 / np.sqrt(np.arange(1, d + 1))[:, None]


def one_hot(n, rng):
    sizes = np.array([5, 10, 20, 50, 100, 300, 1000, 3000, 8000])
    columns = (sizes ** rng.random((n, len(sizes)))).astype(np.int32) - 1 + sizes.cumsum() - sizes
    return _ones(columns, sizes.sum()), 1


def correlated(n, d, unit, rng):
    shared = rng.standard_normal((n, 40)) @ rng.standard_normal((40, d)) / 6
    return (shared + rng.standard_normal((n, d))) * unit, 50 / d


SHAPES = {  # each gives X, and the chance that a column matters
    "text, 200,000 × 50,000": partial(tf_idf, 200_000, 50_000, 70),
    "text, 15,000 × 100,000": partial(tf_idf, 15_000, 100_000, 120),
    "one-hot, 300,000 × 12,485": partial(one_hot, 300_000),
    "dense, 20,000 × 768": partial(correlated, 20_000, 768, 768**-0.5),
    "dense, 3,000 × 3,000": partial(correlated, 3000, 3000, 1),
    "dense, 500 × 20,000": partial(correlated, 500, 20_000, 1),
}


@lru_cache(maxsize=1)
def problem(shape):
    X, chance = SHAPES[shape](rng := np.random.default_rng(2))
    size = X.shape[1], CLASSES
    F = X @ (rng.standard_normal(size) * (rng.random(size) < chance))
    return X, (F - F.mean(axis=0)) / F.std(axis=0) + rng.standard_normal(F.shape) / 3


def _gave_up(model):
    return model.max_iter is not None and np.max(model.n_iter_) >= model.max_iter


def _cell(shape, name, options, classes):
    X, F = problem(shape)
    y = F[:, 0] if not classes else F[:, 0] > 0 if classes == 2 else F.argmax(axis=1)
    if options is None:
        options = {"alpha": abs(X.T @ (y - y.mean())).max() / len(y) / 100}
    ours, theirs = (
        partial(getattr(module, name)(**options).fit, X, y)
        for module in (dualfit, svm if "SV" in name else linear_model)
    )
    ours = measure(ours, lambda model: model.certificate_.converged, 2 * PATIENCE, fewest=3)
    theirs = measure(theirs, _gave_up, PATIENCE, fewest=1)
    first = f"{ours.seconds:.2f}{'' if ours.error else '*'}" if ours else f"> {2 * PATIENCE}"
    second = f"{theirs.seconds:.2f}{'*' if theirs.error else ''}" if theirs else f"> {PATIENCE}"
    return f"{first} / {second}"


def table():
    lines = [["X", *MODELS], ["---"] + ["--:"] * len(MODELS)]
    lines += [[shape] + [_cell(shape, *model) for model in MODELS.values()] for shape in SHAPES]
    return "seconds, ours / theirs; * did not converge\n" + "\n".join(
        f"| {' | '.join(line)} |" for line in lines
    )


MEASURES = {"Other shapes": table}
