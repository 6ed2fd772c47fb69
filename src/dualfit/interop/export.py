"""Copy a fitted model, with scikit-learn's estimators in place of dualfit's."""

import io
import pickle
from types import FunctionType, GeneratorType, ModuleType

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dualfit.estimators.base import Estimator
from dualfit.estimators.kernel_machine import KernelMachine
from dualfit.estimators.kernel_ridge import KernelRidgeBase
from dualfit.estimators.linear_model import LinearModel
from dualfit.interop.counterparts import counterpart, linear_counterpart
from dualfit.interop.kernel_ridge import kernel_ridge_counterpart
from dualfit.interop.svm import svm_counterpart

#: The copy shares these with the original, since a pickle may be unable to hold them.
SHARED = (type, FunctionType, GeneratorType, ModuleType)


def to_sklearn(model: BaseEstimator) -> BaseEstimator:
    """Return scikit-learn's own fitted estimator with the same predictions.

    The result holds nothing of dualfit's, so it can be exported or served without it. A CV class
    gives the plain estimator with the chosen parameters. A model that scikit-learn cannot express
    raises a `ValueError` that says why. An SVM's probabilities agree to about 0.005, since scikit-
    learn stops its iteration for them there.

    Parameters
    ----------
    model : estimator
        A fitted estimator of dualfit's, or a `Pipeline` or other meta-estimator that holds some. It
        is not changed.

    Returns
    -------
    estimator
        A copy, with scikit-learn's estimators in place of dualfit's.

    Examples
    --------
    >>> import dualfit
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> theirs = dualfit.to_sklearn(dualfit.SVC(C=10).fit(X, y))
    >>> type(theirs).__module__, round(theirs.score(X, y), 2)
    ('sklearn.svm._classes', 0.99)
    """
    if not (hasattr(model, "fit") and hasattr(model, "get_params")):
        advice = ""
        if type(model).__name__ == "TableModel":
            advice = " Convert its `estimator`, which takes the rows that its `transform` gives."
        raise TypeError(f"to_sklearn takes an estimator, not a {type(model).__name__}.{advice}")
    check_is_fitted(model)
    return _copied(model)


def _copied(model: BaseEstimator) -> BaseEstimator:
    """Copy by way of a pickle, which reaches every part of any meta-estimator."""
    stream = io.BytesIO()
    writer = _Writer(stream)
    writer.dump(model)
    stream.seek(0)
    return _Reader(stream, writer.set_aside).load()


def _is_ours(thing: object) -> bool:
    owner = thing if isinstance(thing, type | FunctionType) else type(thing)
    return str(owner.__module__).partition(".")[0] == "dualfit"


def _converted(model: Estimator) -> BaseEstimator:
    """Return what stands for one estimator. A meta-estimator also holds some that are unfitted."""
    if not _is_ours(model):
        raise TypeError(
            f"scikit-learn cannot express {type(model).__name__}: it is a subclass of dualfit's "
            "estimator, and may predict in its own way."
        )
    if not model.__sklearn_is_fitted__():
        return counterpart(model)
    match model:
        case LinearModel():
            return linear_counterpart(model)
        case KernelRidgeBase():
            return kernel_ridge_counterpart(model)
        case KernelMachine():
            return svm_counterpart(model)
    return _converted(model.best_estimator_)


class _Writer(pickle.Pickler):
    """It leaves a key in the stream for each object that is replaced or shared."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.set_aside: dict[int, object] = {}
        self._replaced: list[Estimator] = []  # kept alive, so that no other object takes their ids

    def persistent_id(self, thing: object) -> int | None:
        key = id(thing)
        if key in self.set_aside:
            return key
        if isinstance(thing, Estimator):
            self._replaced.append(thing)
            self.set_aside[key] = _copied(_converted(thing))
        elif _is_ours(thing):
            name = getattr(thing, "__name__", type(thing).__name__)
            raise TypeError(
                f"scikit-learn cannot express dualfit's {name}, which this model holds."
            )
        elif isinstance(thing, SHARED):
            self.set_aside[key] = thing
        else:
            return None
        return key


class _Reader(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, set_aside: dict[int, object]) -> None:
        super().__init__(stream)
        self._set_aside = set_aside

    def persistent_load(self, key: int) -> object:
        return self._set_aside[key]
