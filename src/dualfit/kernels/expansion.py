"""A fitted kernel model's function, f(x) = Σⱼ coefficients[j] K(vectors[j], x), at new rows."""

import threading
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from dualfit.data.layout import fastest_layout, with_layout
from dualfit.data.rows import Rows
from dualfit.kernels.columns import columns_in_use, on_columns
from dualfit.kernels.device import DeviceExpansion
from dualfit.kernels.functions import Form, Kernel
from dualfit.kernels.locality import Layout, local_layout, sweep_near
from dualfit.kernels.model import Block, Finish, Function, in_chunks
from dualfit.kernels.tiles import (
    Points,
    Scratch,
    Sink,
    Weights,
    entry_work,
    row_tasks,
    sweep,
    sweep_all,
)
from dualfit.runtime.arrays import EPS_SINGLE, Array, Matrix
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.device import cuda_if_present
from dualfit.runtime.lanes import aligned, padded
from dualfit.runtime.threads import checkpoint, parallel_map, split

FEW_ROWS = 8  # so few would leave most lanes idle
FEWEST_LOCAL_ROWS = 1024  # fewer make cells too wide to be far from anything
WORTH_CELLS = 5e7  # kernel values: fewer are computed sooner than the vectors are laid out
LOCAL_CHUNKS = 8  # usual chunks in one that is cut into cells
WORTH_SCREENING = 1e8  # multiply-adds in all, and below in each value
SCREENED_ENTRY_WORK = 100
MANY_OUTPUTS = 32  # from here on, a matrix product repays storing the kernel values
STORED_VALUES = 2**21  # of those at a time, on each thread: 16 MB
_FLOAT64 = np.dtype(np.float64)


class Expansion(Function):
    """`coefficients` has a row for each vector and a column for each output; it may be sparse."""

    def __init__(self, kernel: Kernel, vectors: Matrix, coefficients: Matrix) -> None:
        self.kernel = kernel
        self.vectors = vectors
        self.coefficients = coefficients

    def __reduce__(self) -> tuple[Any, ...]:
        return Expansion, (self.kernel, self.vectors, self.coefficients)  # layouts are per machine

    @cached_property
    def _used(self) -> Array | None:
        return columns_in_use(self.vectors)

    def narrowed(self, X: Matrix) -> Matrix:
        """Return rows that have the same kernel values with the vectors, on fewer columns.

        Columns that no vector uses count only through their norm.
        """
        return on_columns(X, self._used, 1 if self.kernel.name == "laplacian" else 2)

    def on_device(self, device: str) -> Function:
        present = cuda_if_present() if device == "cuda" and self.vectors.shape[0] else None
        if present is None:
            return self
        return DeviceExpansion(present, self.kernel, self.vectors, self.coefficients, self.narrowed)

    @cached_property
    def _prepared(self) -> "_Prepared":
        vectors = fastest_layout(self.narrowed(self.vectors))
        return _Prepared(self.kernel, vectors, self.coefficients)

    def __call__(
        self, X: Matrix, finish: Finish, threads: int, threshold: float | None = None
    ) -> Array:
        if not self.vectors.shape[0]:
            return finish(np.zeros((self.coefficients.shape[1], X.shape[0])))
        X = self.narrowed(X)
        is_large = (
            X.shape[0] >= FEWEST_LOCAL_ROWS and X.shape[0] * self.vectors.shape[0] >= WORTH_CELLS
        )
        if is_large and self._local is not None:
            return self._local(X, finish, threads)
        return self._prepared(X, finish, threads, threshold)

    def blocks(self, X: Matrix, size: int, dtype: type = np.float64) -> Iterator[Block]:
        """Yield runs of the rows with about `size` kernel values, which the next overwrites."""
        prepared = self._prepared
        for rows, K, sums in prepared.blocks(prepared.points_of(self.narrowed(X)), size, dtype):
            yield Block(
                rows,
                K,
                sums if len(sums) else (self.coefficients.T.astype(dtype) @ K).astype(np.float64),
            )

    @cached_property
    def _local(self) -> "_Local | None":
        layout = local_layout(self.kernel, self.narrowed(self.vectors), np.float64)
        return None if layout is None else _Local(self.kernel, layout, self.coefficients)


class _Local:
    """An expansion whose vectors lie in cells, so that new rows meet only those near them."""

    def __init__(self, kernel: Kernel, layout: Layout, coefficients: Matrix) -> None:
        self._form = kernel.difference_form()
        self._layout = layout
        self._vectors = layout.points()
        self._runs = layout.runs()
        self._weights = Weights.of_matrix(coefficients[self._runs.members])
        self._outputs = coefficients.shape[1]

    def __call__(self, X: Matrix, finish: Finish, threads: int) -> Array:
        # Larger chunks have tighter cells, so the threads share each chunk.
        values = partial(self._values, X, threads)
        width = (X.shape[1] + self._outputs) // LOCAL_CHUNKS + 1
        return in_chunks(values, [slice(0, X.shape[0])], width, finish, 1)

    def _values(self, X: Matrix, threads: int, chunk: slice) -> Array:
        dense = np.ascontiguousarray(with_layout(X[chunk], False), np.float64)
        layout = Layout.of(dense, like=self._layout)
        relations = layout.relations(self._layout, self._form, np.float64)
        points = layout.points()
        runs = layout.runs()
        sums = np.zeros((self._outputs, len(dense)))
        sink = Sink.nothing(_FLOAT64)._replace(weights=self._weights, sums=sums)

        def sweep_part(part: slice) -> None:
            scratch = Scratch.fitting(points.rows, self._outputs)
            sweep_near(
                self._form,
                self._vectors,
                self._runs,
                points,
                runs,
                part.start,
                part.stop,
                sink,
                scratch,
                relations,
                layout.n_varying,
            )

        work = len(dense) * len(self._layout.X) * layout.entry_work
        parallel_map(sweep_part, row_tasks(len(dense), work, threads), threads)
        values = np.empty_like(sums)
        values[:, runs.members] = sums
        return values


def _sums(
    form: Form,
    vectors: Points,
    weights: Weights,
    outputs: int,
    points: Points,
    rows: Array | None = None,
) -> Array:
    rows = np.arange(len(points.offsets)) if rows is None else rows
    sums = np.zeros((outputs, len(rows)))
    sweep_all(
        form, vectors, points, rows, Sink(weights, sums, *Sink.nothing(weights.values.dtype)[2:])
    )
    return sums


def _rounded(points: Points, dtype: type) -> Points:
    with np.errstate(over="ignore"):
        return Points(points.rows.astype(dtype), points.offsets.astype(dtype, copy=False))


class _Screen:
    """An RBF expansion in float32, at twice the speed, with a bound on its error.

    Each exponent is a sum of at most `terms` products, so its rounding is within terms · eps/2
    times the offsets' sizes. That, and the rounding of the outer sum, are errors relative to
    Σ|βⱼ|Kⱼ, which is a second output.
    """

    OTHER_ROUNDINGS = 100  # the exponential's, and those of the partial sums
    SMALLEST_VALUE = 2.0**-60  # `exp2` goes no lower

    def __init__(self, form: Form, vectors: Points, beta: Array) -> None:
        self._form = form
        self._vectors = _rounded(vectors, np.float32)
        self._scale = abs(beta).max()
        both = np.column_stack([beta, abs(beta)]) / self._scale
        self._weights = Weights.of_table(both, np.dtype(np.float32))
        self._terms = np.diff(vectors.rows.starts).max() + 6
        self._largest_offset = abs(vectors.offsets).max()

    def __call__(self, points: Points) -> tuple[Array, Array]:
        sums = _sums(self._form, self._vectors, self._weights, 2, _rounded(points, np.float32))
        exponent_error = self._terms * (self._largest_offset + abs(points.offsets))
        relative = EPS_SINGLE / 2 * (exponent_error + self.OTHER_ROUNDINGS)
        error = relative * sums[1] + len(self._vectors.offsets) * self.SMALLEST_VALUE
        # The bound is of first order, and so holds only while it is small.
        return sums[:1] * self._scale, np.where(relative < 0.01, 1.05 * error * self._scale, np.inf)


class _Prepared:
    def __init__(self, kernel: Kernel, vectors: Matrix, coefficients: Matrix) -> None:
        self.centre, vectors = kernel.centre(vectors)
        rows = Rows.of(vectors)
        norms = rows.squared_norms()
        self.form = kernel.form(norms.max())
        self.points = Points(rows, self.form.offsets(norms))
        self.index = np.arange(len(norms))
        self.outputs = coefficients.shape[1]
        self.weights = Weights.of_matrix(coefficients)
        is_single = self.outputs == 1
        self.by_output = (
            self.weights.values[None] if is_single else sparse.csr_array(coefficients.T)
        )
        self.work = len(norms) * entry_work(self.form, rows) + len(self.weights.values)
        is_table = isinstance(coefficients, np.ndarray) and self.outputs >= MANY_OUTPUTS
        self._table: Array | None = coefficients if is_table else None
        self._packed: Scratch | None = None
        self._lock = threading.Lock()

    def __call__(self, X: Matrix, finish: Finish, threads: int, threshold: float | None) -> Array:
        n = X.shape[0]
        rows = self.points.rows
        if n <= FEW_ROWS and not rows.is_sparse:
            return finish(self._few_values(X))
        stays_sparse = rows.is_sparse and not isinstance(X, np.ndarray)
        width = self.outputs + (X.nnz // n if stays_sparse else X.shape[1])
        tasks = row_tasks(n, n * self.work, threads)
        whole = slice(0, n)  # slicing a sparse matrix is slow
        screen = self._screen if threshold is not None and n * self.work > WORTH_SCREENING else None

        def values(part: slice) -> Array:
            chunk = X if part == whole else X[part]
            points = self.points_of(chunk)
            if self._table is not None:
                return self._table_sums(self._table, points)
            if screen is None:
                return _sums(self.form, self.points, self.weights, self.outputs, points)
            sums, error = screen(points)
            unsure = np.flatnonzero(~(abs(sums[0] - threshold) > error))
            sums[:, unsure] = _sums(self.form, self.points, self.weights, 1, points, unsure)
            return sums

        with serial_blas(self._table is not None):
            return in_chunks(values, tasks, width, finish, threads)

    def _table_sums(self, table: Array, points: Points) -> Array:
        """Store some rows' kernel values, so that BLAS can multiply them by all the outputs."""
        return np.hstack([table.T @ K for _, K, _ in self.blocks(points, STORED_VALUES)])

    def blocks(
        self, points: Points, size: int, dtype: type = np.float64
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Yield runs of rows, with about `size` kernel values, which the next run overwrites.

        If there is only one output, its values come too.
        """
        vectors = _rounded(self.points, dtype)
        points = _rounded(points, dtype)
        weights = Weights.of(self.weights.values, np.dtype(dtype))
        rows = np.arange(len(points.offsets))
        parts = split(len(rows), len(rows) * len(self.index) // size, padded(1, dtype))
        # One more vector keeps the lines from falling into the same sets of the cache.
        K = aligned(len(self.index), padded(parts[0].stop + 1, dtype), dtype)
        sink = Sink.nothing(np.dtype(dtype))._replace(matrix=K, slots=self.index, weights=weights)
        scratch = Scratch.fitting(points.rows)
        for part in parts:
            checkpoint()
            count = part.stop - part.start
            sink = sink._replace(sums=np.zeros((1 if self.outputs == 1 else 0, count)))
            sweep(self.form, vectors, self.index, points, rows[part], 0, count, sink, scratch)
            yield part, K[:, :count], sink.sums

    @cached_property
    def _screen(self) -> "_Screen | None":
        is_costly = entry_work(self.form, self.points.rows) >= SCREENED_ENTRY_WORK
        is_expanded_rbf = self.form.norm_factor != 0
        if is_costly and is_expanded_rbf and 1e-12 < self.form.scale < 1e12:
            return _Screen(self.form, self.points, self.weights.values)
        return None

    def points_of(self, X: Matrix) -> Points:
        X = with_layout(X.astype(np.float64, copy=False), self.points.rows.is_sparse)
        rows = Rows.of(X if self.centre is None else X - self.centre)
        return Points(rows, self.form.offsets(rows.squared_norms()))

    def _few_values(self, X: Matrix) -> Array:
        """Evaluate a few rows. The model's vectors fill the lanes, and stay packed for later."""
        n = X.shape[0]
        count = len(self.index)
        points = self.points_of(X)
        K = np.empty((n, padded(count, _FLOAT64)))
        slots = np.arange(n)
        nothing = Sink.nothing(_FLOAT64)
        sink = Sink(*nothing[:2], K, slots, *nothing[4:])
        with self._lock:
            self._packed = self._packed or Scratch.fitting(self.points.rows, keep=count)
            sweep(self.form, points, slots, self.points, self.index, 0, count, sink, self._packed)
        return np.asarray(self.by_output @ K[:, :count].T)
