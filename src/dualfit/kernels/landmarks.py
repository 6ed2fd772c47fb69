"""The Nyström features of Williams and Seeger: an orthonormal basis of the functions on landmarks.

With landmarks Z and K[Z, Z] = LLᵀ, let φ(x) = L⁻¹K[Z, x]. Then wᵀφ is the function Σⱼ aⱼK(zⱼ, ·)
with a = L⁻ᵀw, and its norm is ‖w‖. So a kernel machine on those functions is a linear model in φ.

A product with Φ takes one kernel value for each row and landmark, and one triangular solve in all.
Writing Φ out takes such a solve for each row.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit.data.local import accumulate
from dualfit.data.mapped import FeatureMap
from dualfit.data.matrix import RowMap
from dualfit.data.shards import Chunk
from dualfit.kernels.expansion import Expansion
from dualfit.kernels.features import FeatureKernel
from dualfit.kernels.functions import Kernel
from dualfit.kernels.given import GivenExpansion
from dualfit.kernels.matrix import KernelMatrix
from dualfit.linalg.lapack import solve_lower
from dualfit.runtime.arrays import EPS, EPS_SINGLE, Array, Matrix, multiply
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.threads import parallel_map, split, stream_map

TWICE_USED_VALUES = 2**19  # kernel values that stay in the cache for the second product of a pass
SOLVED_VALUES = 2**20  # enough for a triangular solve to run as fast as a matrix product
TASK_VALUES = 2**23  # kernel values that repay a task, and the sum that it returns
TASK_ROWS = 2**14  # with few landmarks, more would only make the task's copy of its rows large
MEASURED_ROWS = 256  # for the features' mean squares


class Landmarks(FeatureMap):
    """`vectors` are Z, `targets` their y, and `numbers` their places among the user's rows."""

    def __init__(
        self,
        kernel: Kernel | Callable[[Any, Any], Any],
        rows: Chunk,
        numbers: Array,
        factor: Array,
        matrix: KernelMatrix,
        sample: Matrix,
    ) -> None:
        """Take L as the `factor`. The `matrix` is that of a `sample` of the rows."""
        self.kernel = kernel
        self.vectors = self.anchors = rows.X
        self.targets = rows.y
        self.numbers = numbers
        self._factor = np.asfortranarray(factor)
        m = len(factor)
        self.product_work = m * (matrix.entry_work + 2)
        self.forming_work = m * (matrix.entry_work + m / 2)
        squares = (self.features(sample[:MEASURED_ROWS], 1) ** 2).mean(axis=0)
        self.mean_squares = np.maximum(squares, EPS * factor.diagonal() ** 2)
        self.single_rounding = math.inf
        if isinstance(matrix, FeatureKernel) and matrix.suits_single:
            noise = np.random.default_rng(0).standard_normal((m, 1)) * matrix.magnitudes.max() ** 2
            self.single_rounding = EPS_SINGLE * float(
                np.linalg.norm(solve_lower(self._factor, noise))
            )

    def __sizeof__(self) -> int:
        return int(self._factor.nbytes)

    @property
    def gamma(self) -> float:
        return self.kernel.gamma if isinstance(self.kernel, Kernel) else 0.0

    def coefficients(self, H: Array) -> Array:
        """Return the a of each column of H."""
        return np.ascontiguousarray(solve_lower(self._factor, H, transposed=True))

    def function(
        self, coefficients: Array, order: Array | None = None
    ) -> Expansion | GivenExpansion:
        """Return x ↦ Σⱼ coefficients[j] K(zⱼ, x). The landmarks may be taken in another `order`."""
        vectors = self.vectors if order is None else self.vectors[order]
        if isinstance(self.kernel, Kernel):
            return Expansion(self.kernel, vectors, coefficients)
        return GivenExpansion(coefficients, self.kernel, vectors)

    def _tasks(self, n_rows: int, values: int) -> list[slice]:
        """Cut so many rows into tasks of at most so many kernel `values`."""
        return split(n_rows, -(-n_rows // min(values // len(self._factor) + 1, TASK_ROWS)))

    def features(self, X: Matrix, threads: int) -> Array:
        m = len(self._factor)
        features = np.empty((X.shape[0], m))
        function = self.function(np.zeros((m, 1)))

        def fill(part: slice) -> None:
            for rows, K, _ in function.blocks(X[part], SOLVED_VALUES):
                features[part][rows] = solve_lower(self._factor, _finite(K)).T

        with serial_blas():
            parallel_map(fill, self._tasks(X.shape[0], SOLVED_VALUES), threads)
        return features

    def times(self, X: Matrix, H: Array, threads: int) -> Array:
        if not (X.shape[0] and H.any()):
            return np.zeros((X.shape[0], H.shape[1]))
        return _finite(self.function(self.coefficients(H))(X, np.transpose, threads))

    def through(
        self, X: Matrix, H: Array, change: RowMap, threads: int, dtype: type = np.float64
    ) -> tuple[Array, Array]:
        function = self.function(self.coefficients(H) if H.any() else H)

        def total(part: slice) -> list[Array]:
            totals: list[Array] = []
            for rows, K, values in function.blocks(X[part], TWICE_USED_VALUES, dtype):
                R, summary = change(
                    slice(part.start + rows.start, part.start + rows.stop), values.T
                )
                product = multiply(K, R.astype(K.dtype)).astype(np.float64)
                totals = accumulate(totals, (product, summary.copy()))
            return totals

        if not X.shape[0]:
            R, summary = change(slice(0, 0), np.empty((0, H.shape[1])))
            return np.zeros((len(H), R.shape[1])), summary
        totals: list[Array] = []
        with serial_blas():
            for terms in stream_map(total, self._tasks(X.shape[0], TASK_VALUES), threads):
                totals = accumulate(totals, terms)
        product, summary = totals
        return solve_lower(self._factor, _finite(product)), summary


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError("X holds values so large that the kernel overflows. Scale the features.")
    return values
