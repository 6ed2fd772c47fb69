"""Penalised least squares, for each of several targets:

    minimise ½ Σᵢ wᵢ (yᵢ − xᵢᵀh − b)² + ½ λ Σⱼ pⱼ hⱼ²

Centring removes the intercept b and leaves ½‖B − Ah‖² + ½ λ hᵀPh, with A the design matrix.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from dualfit.data.dense import offsets
from dualfit.data.double_double import Exact, exact_dot, exact_residual
from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import LARGEST_SQUARES, RowMap
from dualfit.data.moments import Level, Mean
from dualfit.data.state import Sums
from dualfit.linalg.whitening import Whitening, whiten
from dualfit.runtime.arrays import EPS, Array, Matrix, column_dots

Result = TypeVar("Result")

NARROW = 100  # up to so many columns, the primal form is quick whatever the rows, and more exact
EXACT_GAP = 1e-12  # of the objective: a smaller gap is within the rounding of its terms
LEAST_SPREAD = 1e-3  # of a sum of squares: less of it would be lost in subtracting the mean's


def is_wide(rows: int, columns: int) -> bool:
    """Tell whether a problem of this shape is better solved in the dual."""
    return columns > max(rows, NARROW)


class Means(NamedTuple):
    """The means of X and of Y, through which every fitted model passes."""

    x: Mean
    y: Mean

    def centred_product(self, X: Matrix, H: Array) -> Array:
        """Return (X − mean) H, reading only the columns that H uses."""
        used = np.flatnonzero(H.any(axis=1))
        origin = self.x.origin[used]
        drift = self.x.drift[used]
        if len(used) < X.shape[1]:
            X = X[:, used]
            H = H[used]
        if isinstance(X, np.ndarray):
            return np.asarray((X - origin if origin.any() else X) @ H - drift @ H)
        return np.asarray(X @ H - (origin + drift) @ H)

    def errors(self, X: Matrix, Y: Array, H: Array) -> Array:
        """Return Y less its prediction, as rows × λ × targets. H is λ × columns × targets."""
        n_penalties, n_columns, n_targets = H.shape
        flat = H.transpose(1, 0, 2).reshape(n_columns, n_penalties * n_targets)
        predicted = self.centred_product(X, flat)
        centred = Y - self.y.origin - self.y.drift
        return np.asarray(centred[:, None] - predicted.reshape(-1, n_penalties, n_targets))


class Regression:
    """A design with its targets `Y`, one a column, and the penalty factors p, if not all 1."""

    #: Whether whoever posed it supplied its normal equations, as folds and most shards do.
    comes_with_gram = False

    def __init__(
        self,
        design: LocalMatrix,
        Y: Array,
        factors: Array | None = None,
        mean: Mean | None = None,
        total_squares: Array | None = None,
    ) -> None:
        """Centre Y on `mean` if that is given, or else on its own if the design is centred.

        If the `total_squares` about that mean are given too, Y is not read until it is needed.
        """
        self.design = design
        self.Y = Y
        self.factors = factors
        self.penalty = np.ones(design.n_columns) if factors is None else factors
        self.magnitudes: Array | None = None  # set if the design stands for other data
        self.origin = self.drift = np.zeros(Y.shape[1])
        if mean is not None:
            self.origin, self.drift = mean
        elif design.centred:
            self.origin = offsets(Y, design.weights)
            B = Y - self.origin if self.origin.any() else Y
            sums = B.sum(axis=0) if design.weights is None else np.einsum("i,ij", design.weights, B)
            self.drift = sums / design.total_weight
        if total_squares is None:
            with np.errstate(over="ignore"):
                total_squares = column_dots(self.B, self.B)
        self.total_squares = total_squares
        if not self.total_squares.max() < LARGEST_SQUARES:
            raise ValueError("y holds values so large that their squares overflow. Scale them.")

    @cached_property
    def B(self) -> Array:
        """Return the targets, centred and weighted."""
        B = self.Y
        for shift in (self.origin, self.drift):
            if shift.any():
                B = np.subtract(B, shift, out=None if B is self.Y else B)
        if self.design.weights is not None:
            B = np.multiply(B, self.design.root[:, None], out=None if B is self.Y else B)
        return B

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        """Return AᵀA and AᵀB."""
        return self.design.normal_equations(self.B)

    @property
    def has_gram(self) -> bool:
        """Tell whether the `normal_equations` are at hand, and so cost nothing more."""
        return "normal_equations" in vars(self)

    @property
    def n_targets(self) -> int:
        return len(self.total_squares)

    @property
    def means(self) -> Means:
        drift = self.design.drift  # measuring it may move the origin
        return Means(Mean(self.design.origin, drift), Mean(self.origin, self.drift))

    def total(self, function: Callable[["Regression"], Sums]) -> Sums:
        """Add up `function` over blocks of the rows, each a problem about the means of all."""
        return function(self)

    def merged_blocks(
        self, function: Callable[["Regression"], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Merge `function` over blocks of the rows, each a problem about its own means."""
        return function(self)

    def local(self) -> "Regression":
        """Return a problem in memory with the same coefficients and objectives."""
        return self

    def cycle(self, count: int) -> Array | slice:
        """Return the target of each of `count` solutions, which take the targets in turn."""
        return slice(None) if count == self.n_targets else np.arange(count) % self.n_targets

    def intercept(self, H: Array) -> Array:
        """Return the best intercept for each column of coefficients."""
        drift = self.design.drift
        targets = self.cycle(H.shape[1])
        return (self.origin[targets] - self.design.origin @ H) + (self.drift[targets] - drift @ H)

    def _residual_map(self, count: int, keep: bool) -> tuple[Array | None, RowMap]:
        """Return the array that will hold r, if it is to be kept, and the map from AH to r."""
        targets = self.cycle(count)
        kept = np.empty((len(self.B), count)) if keep else None

        def residual(rows: slice, product: Array) -> tuple[Array, Array]:
            out = product if kept is None else kept[rows]
            R = np.subtract(self.B[rows][:, targets], product, out=out)
            return R, column_dots(R, R)

        return kept, residual

    def residual(self, H: Array, keep: bool) -> tuple[Array, Array | None]:
        """Return the sums of squares of r = B − AH, and r if it is to be kept."""
        kept, residual = self._residual_map(H.shape[1], keep)
        (squares,) = self.design.map_products(H, lambda rows, AH: residual(rows, AH)[1:])
        return squares, kept

    def gradient(self, H: Array, keep: bool) -> tuple[Array, Array, Array | None]:
        """Return the correlations Aᵀr, and then the same as `residual`."""
        kept, residual = self._residual_map(H.shape[1], keep)
        correlations, squares = self.design.through(H, residual)
        return correlations, squares, kept

    def exact_gradient(self, H: Array, penalty: Array) -> Exact:
        """Compute ridge's residual and gradient in double-double."""
        return exact_residual(self.design, self.Y[:, self.cycle(H.shape[1])], H, penalty)

    def exact_normal_times(self, V: Array) -> Array:
        """Return AᵀAV, computed in double-double."""
        zeros = np.zeros((self.design.n_rows, V.shape[1]))
        return -exact_residual(self.design, zeros, V, np.zeros(1)).negative_gradient

    def whitening(self, penalty: Array) -> Whitening:
        """Find the design's rank and an orthonormal basis, of least norm under the `penalty`."""
        G = self.normal_equations[0]
        magnitudes = self.design.magnitudes if self.magnitudes is None else self.magnitudes
        return whiten(self.design, G, penalty, magnitudes, self.exact_normal_times)

    def intercept_loss(self, H: Array, intercept: Array, objective: Array) -> Array:
        """Return what the intercept's rounding adds to an `objective` at the best intercept.

        It shows only beside columns whose offsets are some 1e8 times their spread, or more.
        """
        design = self.design
        loss = np.zeros(len(intercept))
        if not design.origin.any() and not self.origin.any():
            return loss
        targets = self.cycle(H.shape[1])
        largest_error = EPS * (abs(design.origin) @ abs(H) + abs(intercept))
        origin = self.origin[targets]
        drift = self.drift[targets] - design.drift @ H
        moved = design.origin.nonzero()[0]
        for j in np.flatnonzero(design.total_weight * largest_error**2 > EXACT_GAP * objective):
            terms = np.append(design.origin[moved], [intercept[j], origin[j], drift[j]])
            error = exact_dot(terms, np.append(H[moved, j], [1, -1, -1]))
            loss[j] = design.total_weight * error**2 / 2
        return loss

    @cached_property
    def level(self) -> Level | None:
        """Return what centring would change, or None if the problem is centred."""
        if self.design.centred:
            return None
        weight = self.design.total_weight
        root = self.design.root
        mean = np.einsum("i,ij", root, self.B) / weight
        squares = self.total_squares - weight * mean**2
        if (squares < LEAST_SPREAD * self.total_squares).any():
            deviations = self.B - root[:, None] * mean
            squares = column_dots(deviations, deviations)
        return Level(weight, self.design.sums, mean, squares)

    def errors(self, X: Matrix, Y: Array, H: Array) -> Array:
        """Return the errors on new rows, as `Means.errors` does."""
        return self.means.errors(X, Y, H)

    def rows(self, index: Array | slice) -> "Regression":
        """Return the problem on some of the rows."""
        return Regression(self.design.rows(index), self.Y[index], self.factors)

    def without(self, row: int) -> "Regression":
        """Return the problem on all the other rows."""
        return self.rows(np.delete(np.arange(self.design.n_rows), row))

    def values_of(self, rows: Array) -> tuple[Matrix, Array, Array]:
        """Return X, Y and √w of a few rows, whose numbers are sorted."""
        return self.design.X[rows], self.Y[rows], self.design.root[rows]

    def columns(self, index: Array) -> "Regression":
        """Return the problem on some of the columns."""
        factors = None if self.factors is None else self.factors[index]
        return Regression(self.design.columns(index), self.Y, factors)

    def target_run(self, run: slice, design: LocalMatrix) -> "Regression":
        """Return the problem for consecutive targets, on an equal `design`. Nothing is copied."""
        mean = Mean(self.origin[run], self.drift[run])
        part = Regression(design, self.Y[:, run], self.factors, mean, self.total_squares[run])
        part.B = self.B[:, run]
        part.magnitudes = self.magnitudes
        if self.has_gram:
            G, cross = self.normal_equations
            part.normal_equations = (G, cross[:, run])
        return part

    def targets(self, index: list[int] | Array) -> "Regression":
        """Return the problem for some of the targets."""
        part = Regression(self.design, self.Y[:, index], self.factors)
        if self.has_gram:
            G, cross = self.normal_equations
            part.normal_equations = (G, cross[:, index])
        return part
