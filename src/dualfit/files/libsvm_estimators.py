"""Estimators to and from LIBSVM's model file. Column j of X is LIBSVM's index j + 1."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from dualfit.data.layout import shifted
from dualfit.estimators import inputs
from dualfit.estimators.svc import SVC, NuSVC
from dualfit.estimators.svr import SVR, NuSVR, OneClassSVM
from dualfit.files import libsvm_model_file
from dualfit.files.libsvm_model import KERNELS, KINDS, LibsvmModel
from dualfit.files.sources import PathLike
from dualfit.kernels.functions import Kernel
from dualfit.kernels.polynomial import PolynomialExpansion
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.status import Status
from dualfit.solvers.svm.machines import Machine
from dualfit.solvers.svm.training import Trained

ESTIMATORS = dict(zip(KINDS, (SVC, NuSVC, OneClassSVM, SVR, NuSVR), strict=True))
NO_PROOF = "This model was read from a LIBSVM file, which holds no certificate."


def save_libsvm(model: BaseEstimator, path: PathLike, *, zero_based: bool = False) -> None:
    """Write a fitted kernel SVM as a file that LIBSVM's `svm-predict` reads.

    Parameters
    ----------
    model : estimator
        A fitted estimator of dualfit's.
    path : str or path-like
        The file.
    zero_based : bool, default=False
        Whether LIBSVM's data files number their features from 0. Otherwise column j is index j + 1.

    Examples
    --------
    >>> import dualfit
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> dualfit.save_libsvm(dualfit.SVC().fit(X, y), "iris.model")
    """
    model = getattr(model, "best_estimator_", model)
    kind = next((kind for kind, cls in ESTIMATORS.items() if isinstance(model, cls)), None)
    if kind is None:
        raise TypeError(
            f"LIBSVM's file holds a kernel SVM, not a {type(model).__name__}. Use dualfit.save."
        )
    inputs.require_fitted(model)
    if model.kernel not in KERNELS.values():
        raise ValueError(f"LIBSVM has no kernel {model.kernel!r}. Use dualfit.save.")
    labels = getattr(model, "classes_", None)
    if labels is not None and (labels.dtype.kind not in "fiub" or (labels != labels * 1.0).any()):
        raise ValueError("LIBSVM's labels must be numbers. Encode them, or use dualfit.save.")
    first_index = 0 if zero_based else 1
    support = model._support()
    if model.kernel == "precomputed":
        vectors = sparse.csr_array(model.support_[:, None] + 1.0)
    else:
        vectors = shifted(support.vectors, first_index)
    saved = LibsvmModel(
        kind,
        Kernel(model.kernel, model._gamma, model.degree, model.coef0),
        vectors,
        support.coefficients.T,
        model.intercept_,
        support.counts,
        None if labels is None else labels.astype(float),
        getattr(model, "_precedence", None),
        getattr(model, "_sigmoids", None),
    )
    if model.kernel == "linear":
        saved = saved.with_plane(shifted(model.coef_, first_index))
    elif isinstance(model._function, PolynomialExpansion):
        saved.warn_unless_like(model._function, model.support_vectors_)
    libsvm_model_file.write(saved, path)


def load_libsvm(path: PathLike, *, zero_based: bool = False) -> BaseEstimator:
    """Read a LIBSVM model.

    The file does not say how many features there are, so X may have any number of columns.

    Parameters
    ----------
    path : str or path-like
        The file.
    zero_based : bool, default=False
        Whether LIBSVM's data files number their features from 0. Otherwise column j is index j + 1.

    Returns
    -------
    SVC, NuSVC, OneClassSVM, SVR or NuSVR
        The model, with no certificate.

    Examples
    --------
    >>> import dualfit
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> dualfit.save_libsvm(dualfit.SVC().fit(X, y), "iris.model")
    >>> dualfit.load_libsvm("iris.model").predict(X[:2])
    array([0, 0])
    """
    read = libsvm_model_file.read(path)
    kernel = read.kernel
    if kernel.name == "precomputed":
        support = read.columns - 1
        vectors = np.empty((0, 0))
        read = replace(read, vectors=sparse.csr_array(support[:, None] * 1.0))
    else:
        if not zero_based and (read.vectors.indices == 0).any():
            raise ValueError(f"{path}: the model has a feature 0. Pass zero_based=True.")
        support = np.arange(len(read.coefficients))
        vectors = shifted(read.vectors, 0 if zero_based else -1)
        read = replace(read, vectors=vectors)
    model = ESTIMATORS[read.kind](
        kernel=kernel.name, gamma=kernel.gamma, degree=kernel.degree, coef0=kernel.coef0
    )
    if read.labels is not None:
        are_whole = not (read.labels % 1).any() and abs(read.labels).max() < 2**53
        model.classes_ = read.labels.astype(np.int64) if are_whole else read.labels
        model.class_weight_ = np.ones(len(read.labels))
        if len(read.labels) == 1:  # there is no pair of classes to weigh against each other
            read = replace(read, sigmoids=None)
        model.probability = read.sigmoids is not None
        model._sigmoids = read.sigmoids
        model._precedence = read.precedence
    proof = Certificate(math.nan, math.nan, math.nan, math.nan, Status.UNKNOWN, 0, NO_PROOF)
    machine = Machine(
        read.coefficients, read.intercepts, np.zeros(len(read.intercepts), int), proof
    )
    trained = Trained(read.function, support, vectors, read.counts, kernel.gamma, machine)
    model._store(trained, (int(support.max(initial=-1)) + 1, vectors.shape[1]))
    return model
