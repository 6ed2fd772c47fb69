"""A model's state as JSON and arrays, and back. Only the types listed here are ever built.

The names in these tables are part of the file format: changing one needs a migration.
"""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

import dualfit
from dualfit.kernels.any_width import AnyWidth
from dualfit.kernels.expansion import Expansion
from dualfit.kernels.functions import Kernel
from dualfit.kernels.given import GivenExpansion, PairwiseKernel
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.polynomial import PolynomialExpansion
from dualfit.least_squares.curvature import Curvature
from dualfit.least_squares.digest import Digest
from dualfit.least_squares.problem import Mean
from dualfit.least_squares.ridge import FactoredPath
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.warning import warn
from dualfit.tabular.categories import Categories
from dualfit.tabular.encoder import Encoder
from dualfit.tabular.model import TableModel
from dualfit.tabular.schema import Feature, Schema
from dualfit.tabular.target import Target

RECORDS: dict[str, Any] = {
    "certificate": Certificate,
    "kernel": Kernel,
    "expansion": Expansion,
    "linear_expansion": LinearExpansion,
    "polynomial_expansion": PolynomialExpansion,
    "given_expansion": GivenExpansion,
    "pairwise_kernel": PairwiseKernel,
    "any_width": AnyWidth,
    "digest": Digest,
    "mean": Mean,
    "curvature": Curvature,
    "factored_path": FactoredPath,
    "table_model": TableModel,
    "schema": Schema,
    "feature": Feature,
    "categories": Categories,
    "encoder": Encoder,
    "target": Target,
}
PRIVATE_STATE = {"_function", "_gamma", "_fitted_C", "_sigmoids", "_precedence", "_digest"}
PRIVATE_STATE |= {"_lam", "_squares", "_path", "_is_multilabel"}
SPARSE = ("csr_array", "csr_matrix", "csc_array", "csc_matrix")
SPLITTERS = {"KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "ShuffleSplit"}
SPLITTERS |= {"StratifiedShuffleSplit", "GroupShuffleSplit", "TimeSeriesSplit", "LeaveOneOut"}
SPLITTERS |= {"LeaveOneGroupOut", "PredefinedSplit"}
FITTING_ONLY = ("cv", "scoring", "random_state")  # they play no part in predictions
_NAMES = {kind: name for name, kind in RECORDS.items()}


def estimator_class(name: str) -> Any:
    kind = getattr(dualfit, name) if name in dir(dualfit) else None
    return kind if isinstance(kind, type) and issubclass(kind, BaseEstimator) else None


def _is_state(kind: type, name: str) -> bool:
    is_public = name.endswith("_") and not name.startswith("_") and not hasattr(kind, name)
    return is_public or name in PRIVATE_STATE


class Packer:
    """`pack` returns JSON's types, and puts the arrays aside, each once."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[Any, int] = {}

    def pack(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if kind in _NAMES:
            return {"record": _NAMES[kind], "fields": self._arguments(value)}
        if isinstance(value, np.generic) and value.dtype.kind in "fiubU":
            return {"scalar": value.dtype.str, "value": self.pack(value.item())}
        if isinstance(value, list | range):
            return list(map(self.pack, value))
        if isinstance(value, tuple):
            return {"tuple": list(map(self.pack, value))}
        if isinstance(value, Mapping):
            return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
        if sparse.issparse(value) and kind.__name__ in SPARSE:
            parts = [self.pack(part) for part in (value.data, value.indices, value.indptr)]
            return {"sparse": kind.__name__, "shape": list(map(int, value.shape)), "parts": parts}
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        if kind is estimator_class(kind.__name__):
            return self._estimator(value)
        if kind.__name__ in SPLITTERS and kind.__module__.startswith("sklearn."):
            return {"splitter": kind.__name__, "fields": self._arguments(value)}
        raise TypeError(
            f"A model file holds plain data only, so it cannot hold a {kind.__name__}. "
            "For a kernel function, use kernel='precomputed', or pickle the model."
        )

    def _arguments(self, value: Any) -> dict[str, Any]:
        names = inspect.signature(type(value)).parameters
        return {name: self.pack(getattr(value, name)) for name in names}

    def _array(self, array: Array) -> Any:
        if array.dtype.kind in "OT":
            return {"objects": self.pack(array.ravel().tolist()), "shape": list(array.shape)}
        identity = (array.ctypes.data, array.shape, array.strides, array.dtype)
        if identity not in self._numbers:
            self._numbers[identity] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._numbers[identity]}

    def _estimator(self, model: Any) -> Any:
        parameters = {}
        for name, value in model.get_params(deep=False).items():
            try:
                parameters[name] = self.pack(value)
            except TypeError:
                if name not in FITTING_ONLY:
                    raise
                warn(f"{name} is not plain data, so the saved model has its default in its place.")
        state = {k: self.pack(v) for k, v in vars(model).items() if _is_state(type(model), k)}
        return {"estimator": type(model).__name__, "parameters": parameters, "state": state}


@dataclasses.dataclass
class Unpacker:
    """`check` is shown each object as it is built."""

    array: Callable[[int], Array]
    check: Callable[[Any], None]

    def unpack(self, packed: Any) -> Any:
        value = self._build(packed)
        self.check(value)
        return value

    def _each(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.unpack(item) for name, item in fields.items()}

    def _build(self, packed: Any) -> Any:
        match packed:
            case None | bool() | int() | float() | str():
                return packed
            case list():
                return [item if isinstance(item, str) else self.unpack(item) for item in packed]
            case {"float": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"scalar": str(dtype), "value": value} if np.dtype(dtype).kind in "fiubU":
                return np.dtype(dtype).type(self.unpack(value))
            case {"tuple": list(items)}:
                return tuple(self.unpack(items))
            case {"dict": list(pairs)}:
                return dict(self.unpack(pairs))
            case {"array": int(number)}:
                return self.array(number)
            case {"objects": list(items), "shape": list(shape)}:
                return np.fromiter(self.unpack(items), object, len(items)).reshape(shape)
            case {"sparse": str(kind), "shape": [int(), int()] as shape, "parts": list(parts)} if (
                kind in SPARSE
            ):
                data, indices, starts = self.unpack(parts)
                return getattr(sparse, kind)((data, indices, starts), shape=tuple(shape))
            case {"record": str(name), "fields": dict(fields)} if name in RECORDS:
                return RECORDS[name](**self._each(fields))
            case {"splitter": str(name), "fields": dict(fields)} if name in SPLITTERS:
                from sklearn import model_selection

                return getattr(model_selection, name)(**self._each(fields))
            case {"estimator": str(name), "parameters": dict(parameters), "state": dict(state)} if (
                kind := estimator_class(name)
            ):
                if not all(_is_state(kind, key) for key in state):
                    raise ValueError(f"a {name} has no such state")
                model = kind(**self._each(parameters))
                vars(model).update(self._each(state))
                return model
        raise ValueError("it holds a value of an unknown kind")
