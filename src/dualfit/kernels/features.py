"""The kernel matrix of rows in this process, whose values are computed as they are needed."""

import math
import threading
from collections.abc import Callable
from functools import cached_property

import numpy as np

from dualfit.data.forms import matrix_about
from dualfit.data.layout import typical_row
from dualfit.data.local import LocalMatrix
from dualfit.data.rows import Rows
from dualfit.kernels.functions import PRODUCT, Form, Kernel
from dualfit.kernels.locality import FAR, Layout, Runs, local_layout, negligible, sweep_near
from dualfit.kernels.matrix import FormulaKernel, KernelMatrix, Source, Store
from dualfit.kernels.neighbours import Neighbours, has_neighbourhoods
from dualfit.kernels.tiles import (
    MOST_TASK_WORK,
    Points,
    Scratch,
    Sink,
    Weights,
    entry_work,
    row_tasks,
    sweep,
)
from dualfit.runtime.arrays import EPS_SINGLE, Array, Matrix
from dualfit.runtime.lanes import lane_count, padded
from dualfit.runtime.threads import parallel_map, split

#: Passes the values between some columns and a slice of some rows to a sink.
Sweep = Callable[[slice, Sink], None]

FEWEST_BANDS = 8  # of a symmetric product, since a band's square on the diagonal is computed whole
SQUARES_AT_ONCE = 256  # whose sums wait in memory to be added
# With few features, differences in float32 cost little more than products, and round far less.
MOST_DIFFERENCED = 64
HARMLESS_AMPLIFICATION = 100
SHORTEST_RUN = 4  # rows in one cell, on average. With shorter runs, testing them costs too much.
DENSE_SPOTS = 3  # some rows have so many times the usual share of near columns


class FeatureKernel(FormulaKernel):
    """K[i, j] = kernel(X[i], X[j])."""

    def __init__(
        self, kernel: Kernel, X: Matrix, dtype: type = np.float64, form: Form | None = None
    ) -> None:
        rows = Rows.of(X)
        norms = rows.squared_norms()
        super().__init__(kernel, norms, dtype, form)
        self.points = Points(rows.astype(dtype), self.form.offsets(norms).astype(dtype))
        self.entry_work = entry_work(self.form, rows)
        self.is_linear = kernel.name == "linear"
        self._X = X
        self._task_work = self.entry_work  # what a task may expect a value to cost
        self._local = threading.local()

    @property
    def X(self) -> Matrix:
        """Return the rows in the order of their numbers. Their features may be in another."""
        return self._X

    @cached_property
    def samples(self) -> LocalMatrix:  # type: ignore[override]
        return matrix_about(self._X, np.zeros(self._X.shape[1]))

    def _in_single(self) -> KernelMatrix:
        return FeatureKernel(self.kernel, self._X, np.float32)

    @cached_property
    def rough(self) -> KernelMatrix:
        is_sound = self.form.pairing == PRODUCT and self._amplification <= HARMLESS_AMPLIFICATION
        if not is_sound and self._takes_differences:
            centred = np.empty(self._X.shape, np.float32)
            with np.errstate(over="ignore"):  # then it is out of range, and is not used
                np.subtract(self._X, typical_row(self._X), out=centred, casting="same_kind")
                largest_norm = float(np.einsum("ij,ij->i", centred, centred).max())
            amplification = self.kernel.sensitivity(largest_norm, centred.shape[1])
            if self._suits_single(largest_norm, amplification):
                single = self._differences_in_single(centred)
                single.rounding = EPS_SINGLE * amplification
                return single
        return super().rough

    @property
    def _takes_differences(self) -> bool:
        if self.points.rows.is_sparse or not self.kernel.falls_with_distance:
            return False
        return self.form.pairing != PRODUCT or self._X.shape[1] <= MOST_DIFFERENCED

    def _differences_in_single(self, X: Array) -> "FeatureKernel":
        return FeatureKernel(self.kernel, X, np.float32, self.kernel.difference_form())

    @cached_property
    def localised(self) -> KernelMatrix:
        layout = local_layout(self.kernel, self._X, np.float32)
        return self if layout is None else LocalKernel(self.kernel, layout, np.float64)

    @cached_property
    def has_neighbours(self) -> bool:  # type: ignore[override]
        return self.kernel.falls_with_distance and has_neighbourhoods(self._X)

    def neighbours(self, rows: Array) -> Neighbours:
        return Neighbours.without_cells(self.points.rows, rows)

    def source(self, n_rows: int) -> Source:
        scratch = Scratch.fitting(self.points.rows, keep=n_rows)
        return Source(self.form, self.points, scratch, Sink.nothing(self.dtype))

    @property
    def _scratch(self) -> Scratch:
        """Return the calling thread's working memory."""
        if not hasattr(self._local, "scratch"):
            self._local.scratch = Scratch.fitting(self.points.rows)
        return self._local.scratch

    def _sweeper(self, rows: Array, columns: Array, stores: bool = False) -> Sweep:
        form = self.form
        points = self.points
        return lambda part, sink: sweep(
            form, points, columns, points, rows, part.start, part.stop, sink, self._scratch
        )

    def matvec(
        self, rows: Array, columns: Array, v: Array, threads: int = 1, store: Store | None = None
    ) -> Array:
        sums = np.zeros((1, len(rows)))
        nothing = Sink.nothing(self.dtype)
        matrix, slots = store or (nothing.matrix, nothing.slots)
        weights = Weights.of(v, self.dtype)
        sink = Sink(weights, sums, matrix, slots, nothing.row_weights, nothing.column_sums)
        sweep_part = self._sweeper(rows, columns, store is not None)
        tasks = row_tasks(len(rows), len(rows) * len(columns) * self._task_work, threads)
        parallel_map(lambda part: sweep_part(part, sink), tasks, threads)
        return sums[0]

    def symmetric_matvec(self, rows: Array, v: Array, threads: int = 1) -> Array:
        """Let each square below the diagonal serve its mirror image too."""
        side = math.sqrt(MOST_TASK_WORK / self.entry_work)
        bands = split(len(v), max(int(len(v) / side), FEWEST_BANDS), lane_count(np.float32))
        is_coupled = self.couplings([rows[band] for band in bands])
        squares = [(bands[i], bands[j]) for i, j in np.argwhere(np.tril(is_coupled))]
        row_weights = np.zeros((1, padded(len(v), np.float32)), self.dtype)
        row_weights[0, : len(v)] = v

        def multiply(square: tuple[slice, slice]) -> Sink:
            own, other = square
            sink = Sink.nothing(self.dtype)._replace(
                weights=Weights.of(v[other], self.dtype),
                sums=np.zeros((1, own.stop - own.start)),
                row_weights=row_weights[:, own.start :],
                column_sums=np.zeros(0 if own == other else other.stop - other.start),
            )
            self._sweeper(rows[own], rows[other])(slice(0, own.stop - own.start), sink)
            return sink

        # The squares do not depend on the threads, so that neither does the order of the sums.
        product = np.zeros(len(v))
        for first in range(0, len(squares), SQUARES_AT_ONCE):
            batch = squares[first : first + SQUARES_AT_ONCE]
            for (own, other), sink in zip(
                batch, parallel_map(multiply, batch, threads), strict=True
            ):
                product[own] += sink.sums[0]
                if own != other:
                    product[other] += sink.column_sums
        return product


class LocalKernel(FeatureKernel):
    """The same matrix, whose products pass over the values between far cells."""

    def __init__(self, kernel: Kernel, layout: Layout, dtype: type) -> None:
        super().__init__(kernel, layout.X, dtype, kernel.difference_form())
        self.points = layout.points()
        self.skipped = negligible(dtype)
        self.entry_work = layout.entry_work
        self._layout = layout
        self._cells = layout.cells.of_row
        self._relations = layout.relations(layout, self.form, dtype)
        self._task_work = min(DENSE_SPOTS * layout.mean_work(self._relations), self.entry_work)

    @property
    def X(self) -> Matrix:
        return self._X[self._layout.places]

    @property
    def localised(self) -> KernelMatrix:
        return self

    def _differences_in_single(self, X: Array) -> FeatureKernel:
        return LocalKernel(self.kernel, self._layout._replace(X=X), np.float32)

    def order(self, rows: Array) -> Array:
        return np.argsort(self._cells[rows], kind="stable")

    def neighbours(self, rows: Array) -> Neighbours:
        runs = Runs.of(rows, self._layout.cells)
        return Neighbours(self.points.rows, runs, self._relations, self._layout.n_varying)

    def couplings(self, sets: list[Array]) -> Array:
        occupied = np.zeros((len(sets), len(self._relations)), bool)
        for line, rows in zip(occupied, sets, strict=True):
            line[self._cells[rows]] = True
        reached = np.array([self._relations[line].max(axis=0) != FAR for line in occupied])
        return np.array([reached[:, line].any(axis=1) for line in occupied])

    def _sweeper(self, rows: Array, columns: Array, stores: bool = False) -> Sweep:
        row_runs = Runs.of(rows, self._layout.cells)
        column_runs = Runs.of(columns, self._layout.cells)
        if not len(columns) or (stores and SHORTEST_RUN * len(row_runs.cells) > len(rows)):
            return super()._sweeper(rows, columns)
        return lambda part, sink: sweep_near(
            self.form,
            self.points,
            column_runs,
            self.points,
            row_runs,
            part.start,
            part.stop,
            sink,
            self._scratch,
            self._relations,
            self._layout.n_varying,
        )

    def matvec(
        self, rows: Array, columns: Array, v: Array, threads: int = 1, store: Store | None = None
    ) -> Array:
        by_cell = self.order(columns)
        if store is not None:  # its columns must stay in their order
            store = Store(store.matrix, store.slots[by_cell])
            return super().matvec(rows, columns[by_cell], v[by_cell], threads, store)
        order = self.order(rows)
        product = np.empty(len(rows))
        product[order] = super().matvec(rows[order], columns[by_cell], v[by_cell], threads)
        return product

    def symmetric_matvec(self, rows: Array, v: Array, threads: int = 1) -> Array:
        order = self.order(rows)
        product = np.empty(len(rows))
        product[order] = super().symmetric_matvec(rows[order], v[order], threads)
        return product
