"""Kernel values by matrix products on a device, in tiles that fit its free memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dualfit.data.layout import with_layout
from dualfit.kernels.functions import EXP2, PRODUCT, SQUARED_DIFFERENCE, TANH, Form, Kernel
from dualfit.kernels.matrix import FormulaKernel, KernelMatrix, Store
from dualfit.kernels.model import Finish, Function, in_chunks
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.device import Device
from dualfit.runtime.threads import checkpoint, split

TILE_COLUMNS = 4096


class _Points(NamedTuple):
    """Dense rows on the device, with the kernel's offset for each."""

    X: Any
    offsets: Any

    @classmethod
    def of(cls, device: Device, form: Form, X: Array, dtype: Any) -> "_Points":
        device.require(X.size * np.dtype(dtype).itemsize, "X")
        offsets = form.offsets(_squared_norms(X))
        return cls(*(device.put(part.astype(dtype, copy=False)) for part in (X, offsets)))

    def take(self, device: Device, rows: Array) -> "_Points":
        index = device.put(rows)
        return _Points(*(device.xp.take(part, index, axis=0) for part in self))


def _dense(X: Matrix) -> Array:
    memory.require(16.0 * X.shape[0] * X.shape[1], "A dense X for the GPU", "Use device='cpu'.")
    return np.asarray(with_layout(X, False), np.float64)


def _squared_norms(X: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", X, X))


def _tile(xp: Any, form: Form, rows: _Points, columns: _Points) -> Any:
    if form.pairing == PRODUCT:
        u = rows.X @ columns.X.T
    else:
        u = xp.zeros((rows.X.shape[0], columns.X.shape[0]), dtype=rows.X.dtype)
        for k in range(rows.X.shape[1]):
            difference = rows.X[:, k, None] - columns.X[None, :, k]
            u += difference * difference if form.pairing == SQUARED_DIFFERENCE else abs(difference)
    u *= float(form.scale)
    u += rows.offsets[:, None]
    u += columns.offsets[None, :]
    if form.profile == EXP2:
        u *= math.log(2)
        return xp.exp(u)
    return xp.tanh(u) if form.profile == TANH else u**form.degree


def _product(
    device: Device, form: Form, own: _Points, rows: Array, other: _Points, columns: Array, V: Matrix
) -> Array:
    """Return K[own[rows], other[columns]] @ V. Only the sums of whole bands come back."""
    product = np.zeros((len(rows), V.shape[1]))
    values = device.tile_values()
    features = own.X.shape[1]
    widest = max(min(TILE_COLUMNS, values // max(features, V.shape[1], math.isqrt(values))), 1)
    for part in split(len(columns), -(-len(columns) // widest)):
        chosen = other.take(device, columns[part])
        weights = device.xp.asarray(with_layout(V[part], False), dtype=own.X.dtype)
        width = max(part.stop - part.start, features, V.shape[1])
        for band in split(len(rows), -(-len(rows) * width // values)):
            checkpoint()
            product[band] += device.get(
                _tile(device.xp, form, own.take(device, rows[band]), chosen) @ weights
            )
    return product


class DeviceKernel(FormulaKernel):
    """K[i, j] = kernel(X[i], X[j]). The rows stay on the device, and blocks are solved here."""

    is_remote = True
    entry_work = 1

    def __init__(self, device: Device, kernel: Kernel, X: Matrix, dtype: type = np.float64) -> None:
        self._device = device
        self._X = kernel.centre(_dense(X))[1]
        super().__init__(kernel, _squared_norms(self._X), dtype)
        self._points = _Points.of(device, self.form, self._X, dtype)

    def _in_single(self) -> KernelMatrix:
        return DeviceKernel(self._device, self.kernel, self._X, np.float32)

    def block(self, rows: Array, columns: Array, threads: int = 1) -> Array:
        device = self._device
        block = np.empty((len(rows), len(columns)), self.dtype)
        side = max(min(math.isqrt(values := device.tile_values()), values // self._X.shape[1]), 1)
        for i in split(len(rows), -(-len(rows) // side)):
            for j in split(len(columns), -(-len(columns) // side)):
                points = (self._points.take(device, part) for part in (rows[i], columns[j]))
                block[i, j] = device.get(_tile(device.xp, self.form, *points))
        return block

    def matmul(self, rows: Array, columns: Array, V: Array, threads: int = 1) -> Array:
        return _product(self._device, self.form, self._points, rows, self._points, columns, V)

    def matvec(
        self, rows: Array, columns: Array, v: Array, threads: int = 1, store: Store | None = None
    ) -> Array:
        assert store is None  # nothing is cached, and `block` does not come this way
        return self.matmul(rows, columns, v[:, None])[:, 0]


@dataclass(frozen=True)
class DeviceExpansion(Function):
    """An `Expansion` that is evaluated on the device."""

    device: Device
    kernel: Kernel
    vectors: Matrix
    coefficients: Matrix
    narrowed: Callable[[Matrix], Matrix]

    def __call__(
        self, X: Matrix, finish: Finish, threads: int, threshold: float | None = None
    ) -> Array:
        device = self.device
        kernel = self.kernel
        V = self.coefficients
        X = self.narrowed(X)
        centre, vectors = kernel.centre(_dense(self.narrowed(self.vectors)))
        form = kernel.form(_squared_norms(vectors).max())
        model = _Points.of(device, form, vectors, np.float64)
        columns = np.arange(len(vectors))

        def values(part: slice) -> Array:
            rows = _dense(X[part])
            points = _Points.of(device, form, rows if centre is None else rows - centre, np.float64)
            return np.ascontiguousarray(
                _product(device, form, points, np.arange(len(rows)), model, columns, V).T
            )

        return in_chunks(values, [slice(0, X.shape[0])], X.shape[1] + V.shape[1], finish, 1)
