"""A kernel SVM as scikit-learn's, which predicts from the private attributes that LIBSVM reads."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier

from dualfit.data.layout import with_layout
from dualfit.estimators.kernel_machine import KernelMachine, Support
from dualfit.interop import expansions
from dualfit.interop.counterparts import (
    INPUT_ATTRIBUTES,
    copy_attributes,
    counterpart,
    inexpressible,
)
from dualfit.kernels.given import GivenExpansion
from dualfit.kernels.model import KernelModel
from dualfit.kernels.polynomial import PolynomialExpansion
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.warning import warn
from dualfit.solvers.svm.calibration import CERTAIN_SLOPE

COMMON_ATTRIBUTES = ("classes_", "class_weight_", "fit_status_", "n_iter_", "shape_fit_", "_gamma")


def _support_of_planes(model: KernelMachine, w: Matrix) -> Support:
    """Make each pair's w a vector of its first class, which counts only against its second."""
    n_classes = max(len(model.n_support_), 2)
    first, second = np.triu_indices(n_classes, 1)
    coefficients = np.eye(n_classes - 1)[:, second - 1]
    vectors = with_layout(w, sparse.issparse(model.support_vectors_))
    counts = np.bincount(first, minlength=len(model.n_support_))
    return Support(np.arange(len(first)), vectors, coefficients, counts)


def svm_counterpart(model: KernelMachine) -> BaseEstimator:
    """Return scikit-learn's fitted SVM with the same decision values."""
    _require_expressible(model)
    if callable(model.kernel):
        theirs = _with_callable_kernel(model)
    else:
        theirs = _assembled(model, model._support(), model.kernel)
        if model.kernel != "precomputed" and len(model.support_):
            rows = expansions.as_stored(expansions.sample_of(model.support_vectors_))
            if not _has_same_values(model, theirs, rows):
                theirs = _from_weights(model)
    _warn_about_probabilities(model)
    _warn_about_ties(model)
    first_step = theirs[0] if hasattr(theirs, "steps") else theirs
    copy_attributes(model, first_step, INPUT_ATTRIBUTES)
    return theirs


def _require_expressible(model: KernelMachine) -> None:
    if model.kernel == "laplacian":
        raise inexpressible(model, "its SVMs have no kernel 'laplacian'. Use dualfit.save.")
    if model.kernel == "precomputed" and not hasattr(model, "n_features_in_"):
        raise inexpressible(model, "LIBSVM's file does not say how wide a precomputed kernel is.")
    if is_classifier(model) and len(model.classes_) < 2:
        raise inexpressible(model, "it has only one class.")
    if hasattr(model, "predict_proba") and not hasattr(counterpart(model), "predict_proba"):
        raise inexpressible(model, "this version has no `probability`. Set it to False first.")


def _assembled(model: KernelMachine, support: Support, kernel: object) -> BaseEstimator:
    """Return scikit-learn's SVM, with the attributes that its own `fit` would leave."""
    theirs = counterpart(model, kernel=kernel)
    copy_attributes(model, theirs, COMMON_ATTRIBUTES)
    theirs.support_ = support.rows.astype(np.int32)
    theirs.support_vectors_ = expansions.as_stored(support.vectors)
    theirs._sparse = sparse.issparse(support.vectors)
    # LIBSVM counts two classes even where there are none.
    counts = support.counts if is_classifier(model) else np.full(2, len(support.rows))
    theirs._n_support = counts.astype(np.int32)
    coefficients = np.ascontiguousarray(support.coefficients, np.float64)
    theirs.dual_coef_ = _with_zeros_stored(coefficients) if theirs._sparse else coefficients
    theirs.intercept_ = np.array(model.intercept_, np.float64)
    # To LIBSVM, the first of two classes is the positive one.
    sign = -1 if is_classifier(model) and len(model.classes_) == 2 else 1
    theirs._dual_coef_ = sign * theirs.dual_coef_
    theirs._intercept_ = sign * theirs.intercept_
    theirs._probA = getattr(model, "probA_", np.empty(0))
    theirs._probB = getattr(model, "probB_", np.empty(0))
    theirs._effective_probability = hasattr(model, "predict_proba")
    theirs._num_iter = np.array(model.n_iter_, ndmin=1)
    if hasattr(model, "offset_"):
        theirs.offset_ = model.offset_
    return theirs


def _with_zeros_stored(table: Array) -> sparse.csr_matrix:
    """Return a sparse matrix of every entry, since LIBSVM reads its `data` as the dense table."""
    n_rows, n_columns = table.shape
    indices = np.tile(np.arange(n_columns), n_rows)
    starts = np.arange(n_rows + 1) * n_columns
    return sparse.csr_matrix((table.ravel(), indices, starts), table.shape)


def _with_callable_kernel(model: KernelMachine) -> BaseEstimator:
    """scikit-learn calls the kernel on all its training rows, so ours are the support vectors."""
    count = len(model.support_)
    if not count:
        raise inexpressible(model, "it has no support vectors to call its kernel on.")
    support = model._support()
    places = np.arange(len(support.rows)) % count  # landmarks come once for each class
    support = support._replace(rows=places, vectors=np.empty((0, 0)))
    theirs = _assembled(model, support, model.kernel)
    assert isinstance(model._function, GivenExpansion)
    theirs._BaseLibSVM__Xfit = model._function.support
    theirs.shape_fit_ = (count, *model.shape_fit_[1:])
    return theirs


def _from_weights(model: KernelMachine) -> BaseEstimator:
    """Return the model as a linear one, on the features or on their monomials."""

    def linear(w: Matrix) -> BaseEstimator:
        return _assembled(model, _support_of_planes(model, w), "linear")

    if model.kernel == "linear":
        return linear(model.coef_)
    if isinstance(model._function, PolynomialExpansion):
        return expansions.on_monomials(model, model._function, linear)
    raise inexpressible(model, expansions.LOSES_DIGITS)


def _values(model: KernelMachine, rows: Matrix) -> Array:
    """Return the decision values, with a column for each pair of classes."""
    return KernelModel(model._function, model.intercept_).evaluate(rows, np.transpose, 1)


def _has_same_values(model: KernelMachine, theirs: BaseEstimator, rows: Matrix) -> bool:
    # Support vectors may all have one value, so the margin or the offset sets a least range.
    least_range = 1.0 if is_classifier(model) else abs(getattr(model, "offset_", [0.0])[0])
    return expansions.agree(_values(model, rows), theirs._decision_function(rows), least_range)


def _warn_about_probabilities(model: KernelMachine) -> None:
    if not hasattr(model, "predict_proba") or len(model.classes_) == 2:
        return
    if (-model.probA_ == CERTAIN_SLOPE).any():
        warn(
            "A class had no weight. scikit-learn's coupling of the pairs does not leave it out, so "
            f"its probabilities differ from this {type(model).__name__}'s, often by 0.01 or more."
        )


def _warn_about_ties(model: KernelMachine) -> None:
    precedence = getattr(model, "_precedence", None)
    if precedence is None or len(precedence) == 2 or model.break_ties:
        return
    if (np.diff(precedence) < 0).any():
        warn(
            "A tied vote goes to the class that comes first in LIBSVM's file, but scikit-learn "
            "gives it to the smallest label. The decision values are the same."
        )
