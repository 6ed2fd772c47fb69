"""The linear map from a hyperplane to the variables of a problem, and its rounding."""

import itertools

import numpy as np

from dualfit.data.matrix import DataMatrix
from dualfit.runtime.arrays import EPS, Array
from dualfit.solvers.svm.problem import Problem, Settings

FEW_FEATURES = 64  # a Cholesky factor of this order costs less than the Python around it


class Plane:
    """The matrix [A E], which takes a point (w, b) to a value for each variable.

    A has each variable's row of the data, and E has a column that marks each group.
    """

    def __init__(self, matrix: DataMatrix, rows: Array, edges: Array) -> None:
        self.matrix = matrix
        self.rows = rows
        self.edges = edges
        self.n_features = matrix.n_columns
        self.groups = [slice(*ends) for ends in itertools.pairwise(edges.tolist())]
        self.array: Array | None = None  # [A E] itself, if it is tiny
        if matrix.tiny is not None and self.n_features < FEW_FEATURES:
            E = self.indicators(np.arange(len(rows)))
            self.array = np.concatenate([matrix.tiny[rows], E], axis=1)
        half = len(rows) // 2
        self._is_paired = (  # regression has two variables for each row
            half > 0 and rows[0] == rows[half] and np.array_equal(rows[:half], rows[half:])
        )

    @classmethod
    def of(cls, matrix: DataMatrix, problem: Problem) -> "Plane":
        return cls(matrix, problem.rows, problem.groups)

    def take(self, variables: Array) -> "Plane":
        """Return the map to some of the variables, which are in ascending order."""
        return Plane(self.matrix, self.rows[variables], np.searchsorted(variables, self.edges))

    def indicators(self, variables: Array) -> Array:
        """Return the rows of E for some variables."""
        return (self.edges[:-1] <= variables[:, None]) & (variables[:, None] < self.edges[1:])

    def values(self, point: Array) -> Array:
        """Return Aw + Eb. A `point` that is only w has no bias."""
        if self.array is not None:
            return self.array[:, : len(point)] @ point
        w = point[: self.n_features]
        if not w.any():
            values = np.zeros(len(self.rows))
        elif self._is_paired:
            values = self.matrix.matmul(w, self.rows[: len(self.rows) // 2])
            values = np.concatenate([values, values])
        else:
            values = self.matrix.matmul(w, self.rows)
        for group, bias in zip(self.groups, point[self.n_features :], strict=False):
            values[group] += bias
        return values

    def sums(self, beta: Array) -> Array:
        """Return Eᵀβ."""
        return np.array([beta[group].sum() for group in self.groups])

    def transposed(self, beta: Array) -> Array:
        """Return Aᵀβ, followed by Eᵀβ."""
        if self.array is not None:
            return beta @ self.array
        return np.concatenate([self.matrix.rmatmul(beta, self.rows), self.sums(beta)])

    def gram(self, variables: Array, weights: Array) -> Array:
        """Return [A E]ᵀ diag(weights) [A E] over some variables, which are in ascending order."""
        d = self.n_features
        rows = self.rows[variables]
        if not self.groups:
            return self.matrix.gram(rows, weights)
        edges = np.searchsorted(variables, self.edges).tolist()
        G = np.zeros((d + len(self.groups),) * 2)
        for place, group in enumerate(map(slice, edges, edges[1:]), d):
            on_w, sums = self.matrix.gram_and_sums(rows[group], weights[group])
            G[:d, :d] += on_w
            G[place, :d] = G[:d, place] = sums
            G[place, place] = weights[group].sum()
        return G


def plane_rounding(
    spreads: Array, w: Array, bias: Array, settings: Settings
) -> tuple[float, float]:
    """Return the rounding of a value of the plane, for the centred rows and for the user's own."""
    size = abs(w)
    rounding = EPS * float(spreads @ size)
    offset = settings.offset + float(abs(bias).sum())
    if settings.origin is not None:
        offset += float(abs(settings.origin) @ size)
    return rounding, rounding + EPS * offset


def term_sizes(matrix: DataMatrix, beta_squares: float) -> Array:
    """Bound the sum of the terms' sizes in each entry of Aᵀβ, by Cauchy and Schwarz."""
    return np.asarray(np.sqrt(matrix.squared_norms) * beta_squares**0.5)
