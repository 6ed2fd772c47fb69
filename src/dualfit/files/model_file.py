"""The model file: a zip archive of `model.json` and NumPy arrays. See docs/formats.md."""

import json
import math
import os
import zipfile
from functools import cache
from typing import Any

import numpy as np
from numpy.lib import format as npy
from sklearn.base import BaseEstimator

from dualfit.estimators import inputs
from dualfit.files.atomic import replacing
from dualfit.files.migrations import VERSION, upgraded
from dualfit.files.model_values import Packer, Unpacker, estimator_class
from dualfit.files.sources import PathLike
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.tabular.model import Model, TableModel

FORMAT = "dualfit model"
# Limits in bytes, so that a file cannot ask for any amount of memory. Parsed JSON swells most.
LARGEST_FILE = 2**34
LARGEST_MANIFEST = 2**27
ARRAY_OVERHEAD = 2**10  # bytes: more than the headers of an array and of its member take
MANIFEST = "model.json"


class _RefusedError(ValueError):
    """The file is not damaged, but cannot be used."""


def save(model: Model, path: PathLike) -> None:
    """Write a fitted estimator as plain data. A failure leaves the old file as it was.

    Parameters
    ----------
    model : estimator
        A fitted estimator of dualfit's.
    path : str or path-like
        The file.

    Examples
    --------
    >>> import dualfit
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> dualfit.save(dualfit.SVC().fit(X, y), "iris.dualfit")
    """
    if not isinstance(model, TableModel):
        if type(model) is not estimator_class(type(model).__name__):
            raise TypeError(
                f"save takes one of dualfit's estimators, not a {type(model).__name__}."
            )
        inputs.require_fitted(model)
    packer = Packer()
    try:
        document = {"format": FORMAT, "version": VERSION, "model": packer.pack(model)}
    except ValueError as error:  # what cannot be loaded is never written
        raise ValueError(f"This model cannot be saved: {error}.") from None
    manifest = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
    size = len(manifest) + sum(array.nbytes + ARRAY_OVERHEAD for array in packer.arrays)
    if size > LARGEST_FILE or len(manifest) > LARGEST_MANIFEST:
        raise ValueError(f"The model needs {size / 2**20:,.0f} MiB. {_limits()}")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has no date, so equal models are equal files.
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)
        for number, array in enumerate(packer.arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, (2, 0), allow_pickle=False)


def _limits() -> str:
    whole = LARGEST_FILE // 2**30
    names = LARGEST_MANIFEST // 2**20
    return f"The limit is {whole} GiB, with {names} MiB for names and labels."


def load(path: PathLike) -> Any:
    """Read what `save` or `dualfit fit` wrote, in any release. Nothing in the file is run.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    estimator or TableModel
        The model.

    Examples
    --------
    >>> import dualfit
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> dualfit.save(dualfit.SVC().fit(X, y), "iris.dualfit")
    >>> dualfit.load("iris.dualfit").predict(X[:2])
    array([0, 0])
    """
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(8)
        if start.startswith(b"svm_type"):
            raise ValueError(f"{path}: this is a LIBSVM model. Use svm-predict, or load_libsvm.")
        if not start.startswith(b"PK"):
            raise ValueError(f"{path}: this is not a dualfit model file.")
        if size > LARGEST_FILE:
            raise ValueError(f"{path}: it is too large for a model. {_limits()}")
        memory.require(size, f"Loading {path}", "Close other programs.")
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, size)
        except _RefusedError as error:
            raise ValueError(f"{path}: {error}") from None
        except Exception as error:  # damage can trip any step, in any way
            cause = error if isinstance(error, ValueError | zipfile.BadZipFile) else repr(error)
            raise ValueError(f"{path}: the model file is damaged: {cause}.") from error


def _read(archive: zipfile.ZipFile, size: int) -> Model:
    if MANIFEST not in archive.namelist():
        raise _RefusedError("this is not a dualfit model file.")
    if sum(member.file_size for member in archive.infolist()) > size:
        raise ValueError("its parts are larger than the whole")
    if archive.getinfo(MANIFEST).file_size > LARGEST_MANIFEST:
        raise _RefusedError(f"it is too large for a model. {_limits()}")
    document = json.loads(archive.open(MANIFEST).read(LARGEST_MANIFEST))
    if document.get("format") != FORMAT:
        raise _RefusedError("this is not a dualfit model file.")
    if document["version"] > VERSION:
        raise _RefusedError(
            f"it has format version {document['version']}, but this dualfit reads up to version "
            f"{VERSION}. Upgrade dualfit."
        )
    if document["version"] not in range(1, VERSION + 1):
        raise ValueError("there is no such format version")
    array = cache(lambda number: _array(archive, f"{number}.npy"))
    model = Unpacker(array).unpack(upgraded(document["model"], document["version"], array))
    if not isinstance(model, BaseEstimator | TableModel):
        raise ValueError("it holds no model")
    return model


def _array(archive: zipfile.ZipFile, name: str) -> Array:
    """Read an array. NumPy allocates what the header asks for, so that is checked first."""
    with archive.open(name) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_2_0(member)
        size = math.prod(shape) * dtype.itemsize
        if not dtype.itemsize or size != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"the array {name} has the wrong length")
        member.seek(0)
        array = npy.read_array(member, allow_pickle=False)
    return np.asarray(array, dtype.newbyteorder("="))
