"""A model's records as JSON and arrays, and back. Only records and plain data are ever built."""

import dataclasses
import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

import dualfit
from dualfit.estimators.linear_model import LinearModel
from dualfit.estimators.parameters import COMMON
from dualfit.files.migrations import ArrayReader, JsonObject
from dualfit.models import catalogue
from dualfit.models.fitted import Fitted
from dualfit.models.record import Record, are_indices, has_shape, is_count, require
from dualfit.runtime.arrays import Array, SparseMatrix
from dualfit.runtime.warning import warn

SPARSE = ("csr_array", "csr_matrix", "csc_array", "csc_matrix")
SPLITTERS = {"KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "ShuffleSplit"}
SPLITTERS |= {"StratifiedShuffleSplit", "GroupShuffleSplit", "TimeSeriesSplit", "LeaveOneOut"}
SPLITTERS |= {"LeaveOneGroupOut", "PredefinedSplit"}
FITTING_ONLY = ("cv", "scoring", "random_state")  # they play no part in predictions


def estimator_class(name: str) -> type[BaseEstimator] | None:
    """Find dualfit's public estimator of this name, if there is one."""
    kind = getattr(dualfit, name) if name in dir(dualfit) else None
    return kind if isinstance(kind, type) and issubclass(kind, BaseEstimator) else None


def _sparse_matrix(kind: str, shape: list[int], parts: list[Array]) -> SparseMatrix:
    """Check the parts and join them. SciPy skips the index pointers if the last is 0."""
    values, indices, starts = parts
    lines, length = shape if kind.startswith("csr") else shape[::-1]
    require(is_count(lines) and is_count(length), "sparse matrix")
    require(has_shape(values, None, kinds="fiub"), "sparse matrix")
    require(are_indices(indices, length) and indices.shape == values.shape, "sparse indices")
    require(has_shape(starts, lines + 1, kinds="i"), "index pointers")
    is_whole = starts[0] == 0 and starts[-1] == len(values)
    require(is_whole and (starts[:-1] <= starts[1:]).all(), "index pointers")
    return getattr(sparse, kind)((values, indices, starts), shape=tuple(shape))


class Packer:
    """`pack` returns JSON's types, and puts the arrays aside, each once."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[tuple[object, ...], int] = {}  # by each array's place in memory

    def pack(self, value: Any) -> object:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if (record := catalogue.standing_for(kind)) is not None:
            return self._record(record.of(value))
        if isinstance(value, np.generic) and value.dtype.kind in "fiubU":
            return {"scalar": value.dtype.str, "value": self.pack(value.item())}
        if isinstance(value, list | range):
            return list(map(self.pack, value))
        if isinstance(value, tuple):
            return {"tuple": list(map(self.pack, value))}
        if isinstance(value, Mapping):
            return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
        if sparse.issparse(value) and kind.__name__ in SPARSE:
            return self._sparse(value)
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

    def _sparse(self, X: SparseMatrix) -> JsonObject:
        parts = [self.pack(part) for part in (X.data[: X.nnz], X.indices[: X.nnz], X.indptr)]
        return {"sparse": type(X).__name__, "shape": list(map(int, X.shape)), "parts": parts}

    def _record(self, record: Record) -> JsonObject:
        fields = {
            name: self.pack(value) for name, value in vars(record).items() if value is not None
        }
        return {"record": record.record_name, "fields": fields}

    def _arguments(self, value: object) -> JsonObject:
        names = inspect.signature(type(value)).parameters
        return {name: self.pack(getattr(value, name)) for name in names}

    def _array(self, array: Array) -> JsonObject:
        if array.dtype.kind in "OT":
            return {"objects": self.pack(array.ravel().tolist()), "shape": list(array.shape)}
        identity = (array.ctypes.data, array.shape, array.strides, array.dtype)
        if identity not in self._numbers:
            self._numbers[identity] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._numbers[identity]}

    def _estimator(self, model: BaseEstimator) -> JsonObject:
        parameters = {}
        for name, value in model.get_params(deep=False).items():
            try:
                parameters[name] = self.pack(value)
            except TypeError:
                if name not in FITTING_ONLY:
                    raise
                warn(f"{name} is not plain data, so the saved model has its default in its place.")
        name = type(model).__name__
        record = catalogue.standing_for(name)
        assert record is not None
        stored = model._for_storage() if isinstance(model, LinearModel) else model
        return {
            "estimator": name,
            "parameters": parameters,
            "fitted": self._record(record.of(stored)),
        }


@dataclasses.dataclass
class Unpacker:
    array: ArrayReader

    def _each(self, fields: JsonObject) -> dict[str, Any]:
        return {name: self.unpack(item) for name, item in fields.items()}

    def unpack(self, packed: Any) -> Any:
        match packed:
            case None | bool() | int() | float() | str() | np.ndarray():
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
                return _sparse_matrix(kind, shape, self.unpack(parts))
            case {"record": _}:
                record = self._record(packed)
                require(not isinstance(record, Fitted), "kind of model")
                return record.build()
            case {"splitter": str(name), "fields": dict(fields)} if name in SPLITTERS:
                from sklearn import model_selection

                return getattr(model_selection, name)(**self._each(fields))
            case {"estimator": str(name), "parameters": dict(parameters), "fitted": fitted} if (
                estimator := estimator_class(name)
            ):
                model = estimator(**self._each(parameters))
                record = self._record(fitted)
                require(COMMON["n_jobs"].accepts(model.n_jobs), "n_jobs")
                require(isinstance(getattr(model, "kernel", ""), str), "kernel")
                if not isinstance(record, Fitted):
                    raise ValueError(f"a {name} has no such state")
                record.restore(model)
                return model
        raise ValueError("it holds a value of an unknown kind")

    def _record(self, packed: JsonObject) -> Record:
        if (kind := catalogue.named(packed["record"])) is None:
            raise ValueError("it holds a record of an unknown kind")
        return kind(**self._each(packed["fields"]))
