"""The public data sets in DUALFIT_DATA, and generated ones."""

import gzip
import lzma
import os
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file, make_classification
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer

LIBSVM_FILES = {
    "a9a": "classification/a9a",
    "w8a": "classification/w8a",
    "ijcnn1": "classification/ijcnn1",
    "usps": "classification/usps",
    "letter": "classification/letter.scale",
    "pendigits": "classification/pendigits",
    "Reuters": "text/reuters_moneyfx",
}
PIXELS = 28 * 28
TABLES = {
    "housing": ("regression/california_housing", "median_house_value"),
    "cpu_act": ("regression/cpu_act", "usr"),
    "riboflavin": ("wide/riboflavin", "y"),
}


def path(name):
    if "DUALFIT_DATA" not in os.environ:
        raise SystemExit("Set DUALFIT_DATA to the folder that docs/benchmarks.md describes.")
    return Path(os.environ["DUALFIT_DATA"]) / name


@lru_cache(maxsize=1)
def generated(n, d):
    X, y = make_classification(
        n, d, n_informative=min(d // 2, 40), n_clusters_per_class=4, flip_y=0.03, random_state=0
    )
    X /= X.std(axis=0)
    return X, y


def covtype(is_continuous):
    """Its usual 54 features within [0, 1], or else the ten continuous ones, standardised."""
    table = pd.read_csv(path("large/covtype.csv.xz"))
    y = table.pop("label").to_numpy(copy=True)
    X = table.select_dtypes("number").to_numpy(float)
    if is_continuous:
        return np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0)), y
    indicators = pd.get_dummies(table[["wilderness", "soil"]]).to_numpy(float)
    return np.ascontiguousarray(np.hstack([(X - X.min(axis=0)) / np.ptp(X, axis=0), indicators])), y


@lru_cache(maxsize=2)
def load(name, as_sparse=False):
    """Tables are standardised. Text is always sparse."""
    if name == "500 features":
        return generated(10_000, 500)
    if name.startswith("covtype"):
        return covtype(is_continuous=name != "covtype")
    if name == "SMS":
        with lzma.open(path("text/sms_spam.tsv.xz"), "rt", encoding="utf-8") as lines:
            labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
        return TfidfVectorizer().fit_transform(texts), (np.array(labels) == "spam") * 1.0
    if name in TABLES:
        table = pd.read_csv(path(f"{TABLES[name][0]}.csv.xz")).select_dtypes("number")
        table = (table - table.mean()) / table.std()
        y = table.pop(TABLES[name][1]).to_numpy(copy=True)
        return np.array(table, order="C"), y
    with lzma.open(path(f"{LIBSVM_FILES[name]}.xz")) as file:
        X, y = load_svmlight_file(file)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # for the peers
    return (X if as_sparse or name == "Reuters" else X.toarray()), y


@lru_cache(maxsize=1)
def regression(n, k, correlation=0.0, true=None, targets=None):
    """Normal columns, each correlated with the last; `true` of them matter; noise is a third."""
    rng = np.random.default_rng(1)
    X = rng.standard_normal((n, k))
    for j in range(1, k if correlation else 0):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    coef = rng.standard_normal((k, targets or 1))
    coef[rng.permutation(k)[true or k :]] = 0
    Y = X @ coef
    Y += Y.std() / 3 * rng.standard_normal(Y.shape)
    return X, Y if targets else Y[:, 0].copy()


def images(n):
    """The first training images of Fashion-MNIST, by Xiao, Rasul and Vollgraf, and their classes.

    They are read from where Debian's dataset-fashion-mnist puts them, or from FASHION_MNIST.
    """
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    with gzip.open(folder / "train-images-idx3-ubyte.gz") as file:
        pixels = np.frombuffer(file.read(), np.uint8, n * PIXELS, offset=16)
    with gzip.open(folder / "train-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, n, offset=8)
    return pixels.reshape(n, PIXELS) / 255, labels


def embeddings(n, d, classes, separation=0.35, seed=0):
    """Unit rows around their classes' centres, with a common offset and a falling spectrum."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=n)
    X = separation * rng.standard_normal((classes, d))[y] + rng.standard_normal((n, d))
    X = (X + rng.standard_normal(d) / 2) / np.sqrt(10 + np.arange(d))
    X = X @ np.linalg.qr(rng.standard_normal((d, d)))[0]
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


def documents(n, d, classes, length=60, seed=0):
    """Unit rows of word counts under Zipf's law. A fifth of a row's words follow its class."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=n)
    ranks = np.exp(rng.random((n, length)) * np.log(d)).astype(np.int64)
    is_topical = rng.random((n, length)) < 0.2
    words = (ranks + is_topical * rng.integers(d, size=classes)[y, None]) % d
    columns = rng.permutation(d).astype(np.int32)[words.ravel()]
    X = sparse.csr_matrix((np.ones(n * length), columns, np.arange(n + 1) * length), (n, d))
    X.sum_duplicates()
    return TfidfTransformer().fit_transform(X), y


def sample(name, n):
    X, y = load(name)
    rows = np.random.default_rng(0).permutation(len(y))[:n]
    return X[rows], y[rows]
