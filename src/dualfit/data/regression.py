"""Penalised least squares, for each of several targets:

    minimise ½ Σᵢ wᵢ (yᵢ − xᵢᵀh − b)² + ½ λ Σⱼ pⱼ hⱼ²

Centring removes the intercept b and leaves ½‖B − Ah‖² + ½ λ hᵀPh, with A the design.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dualfit.data.dense import DenseMatrix, offsets
from dualfit.data.device import DeviceMatrix
from dualfit.data.double_double import Exact, exact_dot, exact_residual
from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import LARGEST_SQUARES
from dualfit.data.sparse import SparseMatrix
from dualfit.linalg.whitening import Whitening, whiten
from dualfit.runtime.arrays import EPS, Array, Matrix, column_dots

DENSE_ENOUGH = 0.4  # a sparse matrix this full is no smaller than the array
SMALL_VALUES = 2**15
NARROW = 100  # up to so many columns, the primal form is quick whatever the rows, and more exact
EXACT_GAP = 1e-12  # relative
LEAST_SPREAD = 1e-3  # of a sum of squares: less of it would be lost in subtracting the mean's
Maker = Callable[[slice, Array], tuple[Array, Array]]


def is_wide(rows: int, columns: int) -> bool:
    return columns > max(rows, NARROW)


def design_of(
    X: Matrix, weights: Array | None, centred: bool, threads: int, device: str = "cpu"
) -> LocalMatrix:
    size = X.shape[0] * X.shape[1]
    if not isinstance(X, np.ndarray):
        if size > SMALL_VALUES and X.nnz < DENSE_ENOUGH * size:
            if device == "cuda":
                raise ValueError("device='cuda' does not take a large sparse X for ridge.")
            return SparseMatrix(X, weights, centred, threads)
        X = X.toarray()
    return (DeviceMatrix if device == "cuda" else DenseMatrix)(X, weights, centred, threads)


class Mean(NamedTuple):
    """origin + drift, kept apart so that an offset does not round the drift away."""

    origin: Array
    drift: Array

    @property
    def value(self) -> Array:
        return self.origin + self.drift

    def to(self, other: "Mean") -> Array:
        return (other.origin - self.origin) + (other.drift - self.drift)


class Level(NamedTuple):
    """What a problem with no intercept would lose by centring, in case X spans a constant."""

    weight: float
    x_sums: Array
    y_mean: Array
    y_squares: Array  # about that mean

    def merged(self, other: "Level") -> "Level":
        weight, change = self.weight + other.weight, other.y_mean - self.y_mean
        between = change**2 * self.weight * other.weight / weight
        return Level(
            weight,
            self.x_sums + other.x_sums,
            self.y_mean + change * other.weight / weight,
            self.y_squares + other.y_squares + between,
        )


class Regression:
    """A design with its targets `Y`, one a column, and the penalty factors p, if not all 1."""

    def __init__(
        self, design: LocalMatrix, Y: Array, factors: Array | None = None, mean: Mean | None = None
    ) -> None:
        """Y is centred on `mean` if that is given."""
        self.design, self.Y, self.factors = design, Y, factors
        self.penalty = np.ones(design.n_columns) if factors is None else factors
        self.magnitudes: Array | None = None  # set if the design stands for other data
        self.origin = self.drift = np.zeros(Y.shape[1])
        B = Y
        if mean is not None:
            self.origin, self.drift = mean
            B = Y - self.origin - self.drift
        elif design.centred:
            self.origin = offsets(Y, design.weights)
            B = Y - self.origin if self.origin.any() else Y
            sums = B.sum(axis=0) if design.weights is None else np.einsum("i,ij", design.weights, B)
            self.drift = sums / design.total_weight
            B = B - self.drift
        self.B = B if design.weights is None else B * design.root[:, None]
        with np.errstate(over="ignore"):
            self.total_squares = column_dots(self.B, self.B)
        if not self.total_squares.max() < LARGEST_SQUARES:
            raise ValueError("y holds values so large that their squares overflow. Scale them.")

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        """AᵀA and AᵀB."""
        return self.design.normal_equations(self.B)

    @property
    def n_targets(self) -> int:
        return len(self.total_squares)

    @property
    def means(self) -> tuple[Mean, Mean]:
        """Of X and of Y."""
        drift = self.design.drift  # measuring it may move the origin
        return Mean(self.design.origin, drift), Mean(self.origin, self.drift)

    def total(self, function: Callable[["Regression"], Any]) -> Any:
        """`function` returns a tuple of sums or lists. It may be shown the rows in parts."""
        return function(self)

    def local(self) -> "Regression":
        """A problem in memory with the same coefficients and objectives."""
        return self

    @property
    def has_gram(self) -> bool:
        return "normal_equations" in vars(self)

    def cycle(self, count: int) -> Array | slice:
        """The target of each of `count` solutions: they take the targets in turn."""
        targets = self.n_targets
        return slice(None) if count == targets else np.arange(count) % targets

    def intercept(self, H: Array) -> Array:
        drift, which = self.design.drift, self.cycle(H.shape[1])
        return (self.origin[which] - self.design.origin @ H) + (self.drift[which] - drift @ H)

    def _residual_maker(self, count: int, keep: bool) -> tuple[Array | None, Maker]:
        which, kept = self.cycle(count), np.empty((len(self.B), count)) if keep else None

        def residual(rows: slice, product: Array) -> tuple[Array, Array]:
            R = np.subtract(
                self.B[rows][:, which], product, out=product if kept is None else kept[rows]
            )
            return R, column_dots(R, R)

        return kept, residual

    def residual(self, H: Array, keep: bool) -> tuple[Array, Array | None]:
        """The sums of squares of r = B − AH, and r if it is to be kept."""
        kept, residual = self._residual_maker(H.shape[1], keep)
        return self.design.map_products(H, lambda *block: residual(*block)[1:])[0], kept

    def gradient(self, H: Array, keep: bool) -> tuple[Array, Array, Array | None]:
        """Aᵀr, and then the same as `residual`."""
        kept, residual = self._residual_maker(H.shape[1], keep)
        return *self.design.through(H, residual), kept

    def exact_gradient(self, H: Array, penalty: Array) -> Exact:
        return exact_residual(self.design, self.Y[:, self.cycle(H.shape[1])], H, penalty)

    def exact_normal_times(self, V: Array) -> Array:
        """Return AᵀAV, computed in double-double."""
        zeros = np.zeros((self.design.n_rows, V.shape[1]))
        return -exact_residual(self.design, zeros, V, np.zeros(1)).pull

    def whitening(self, penalty: Array) -> Whitening:
        """Find the design's rank and an orthonormal basis, of least norm under the `penalty`."""
        G = self.normal_equations[0]
        magnitudes = self.design.magnitudes if self.magnitudes is None else self.magnitudes
        return whiten(self.design, G, penalty, magnitudes, self.exact_normal_times)

    def intercept_loss(self, H: Array, intercept: Array, objective: Array) -> Array:
        """Return what the intercept's rounding adds to an `objective` at the best intercept.

        It shows only beside columns whose offsets are some 1e8 times their spread, or more.
        """
        design, which = self.design, self.cycle(H.shape[1])
        loss = np.zeros(len(intercept))
        if not design.origin.any() and not self.origin.any():
            return loss
        largest_error = EPS * (abs(design.origin) @ abs(H) + abs(intercept))
        origin, drift = self.origin[which], self.drift[which] - design.drift @ H
        moved = design.origin.nonzero()[0]
        for j in np.flatnonzero(design.total_weight * largest_error**2 > EXACT_GAP * objective):
            offsets = np.append(design.origin[moved], [intercept[j], origin[j], drift[j]])
            error = exact_dot(offsets, np.append(H[moved, j], [1, -1, -1]))
            loss[j] = design.total_weight * error**2 / 2
        return loss

    @cached_property
    def level(self) -> "Level | None":
        """None if the problem is centred."""
        if self.design.centred:
            return None
        weight, root = self.design.total_weight, self.design.root
        mean = np.einsum("i,ij", root, self.B) / weight
        squares = self.total_squares - weight * mean**2
        if (squares < LEAST_SPREAD * self.total_squares).any():
            deviations = self.B - root[:, None] * mean
            squares = column_dots(deviations, deviations)
        return Level(weight, self.design.sums, mean, squares)

    def errors(self, X: Matrix, Y: Array, H: Array) -> Array:
        """Y less its prediction from X, for new rows and a stack of coefficients, λ × k × t."""
        used = np.flatnonzero(H.any(axis=(0, 2)))
        (length, _, t), drift, origin = H.shape, self.design.drift[used], self.design.origin[used]
        flat = H[:, used].transpose(1, 0, 2).reshape(len(used), length * t)
        X = X if len(used) == X.shape[1] else X[:, used]
        if isinstance(X, np.ndarray):
            predicted = (X - origin if origin.any() else X) @ flat - drift @ flat
        else:
            predicted = X @ flat - (origin + drift) @ flat
        return np.asarray(
            (Y - self.origin - self.drift)[:, None] - predicted.reshape(-1, length, t)
        )

    def rows(self, index: Array | slice) -> "Regression":
        return Regression(self.design.rows(index), self.Y[index], self.factors)

    def columns(self, index: Array) -> "Regression":
        factors = None if self.factors is None else self.factors[index]
        return Regression(self.design.columns(index), self.Y, factors)

    def targets(self, index: list[int] | Array) -> "Regression":
        part = Regression(self.design, self.Y[:, index], self.factors)
        if self.has_gram:
            part.normal_equations = self.normal_equations[0], self.normal_equations[1][:, index]
        return part
