"""The few columns of a wide design that K cannot hold: those of huge units, and the unpenalised.

They border the dual system of the others. With V an orthonormal basis of them, in which their
penalty is diag(s), the multipliers α and the border's coefficients c solve

    (K + λI) α + Vc = b,    Vᵀα = diag(s) c.

In K's eigenvectors, with D = (K + λI)⁻¹ diagonal, eliminating α leaves a least-squares problem on
the few columns [√D V; √s]. Its QR factors take the place of Woodbury's identity, whose capacitance
matrix would square their condition number.
"""

from typing import NamedTuple

import numpy as np

from dualfit.data.dense import DenseMatrix
from dualfit.data.heavy import MOST_HEAVY, heavy_columns
from dualfit.data.layout import with_layout
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.solvers.ridge.generalised_svd import Spectrum

HEAVY = 1e3  # times a typical eigenvalue: in K, such a column would cost a small λ three digits


def border_columns(data: Regression) -> Array | None:
    """Return their numbers, or None if there are too many for a border."""
    design = data.design
    is_penalised = data.penalty > 0
    squares = np.zeros(design.n_columns)
    np.divide(design.squared_norms, data.penalty, out=squares, where=is_penalised)
    most = min(MOST_HEAVY, design.count // 2)
    heavy = heavy_columns(squares, design.n_rows, HEAVY, most)
    columns = np.union1d(np.flatnonzero(~is_penalised), heavy)
    return columns if len(columns) <= most else None


class Border(NamedTuple):
    """V is the design's `columns` times the `directions`."""

    columns: Array
    directions: Array
    s: Array
    V: Array
    coordinates: Array  # UᵀV

    @classmethod
    def of(cls, data: Regression, columns: Array, U: Array) -> "Border":
        """Find the basis, of least norm where the columns are dependent."""
        design = data.design
        X = with_layout(design.X[:, columns], False)
        block = DenseMatrix(X, design.weights, design.centred, design.threads)
        spectrum = Spectrum.of(Regression(block, data.Y[:, :1], data.penalty[columns]))
        V = block.matmul(spectrum.directions)
        return cls(columns, spectrum.directions, spectrum.s, V, U.T @ V)

    def factors(self, D: Array) -> tuple[Array, Array]:
        """Return F and R, where α = (D − FFᵀ)b and RᵀR = VᵀDV + diag(s), in K's eigenvectors."""
        root = np.sqrt(D)[:, None]
        Q, R = np.linalg.qr(np.vstack([root * self.coordinates, np.diag(np.sqrt(self.s))]))
        return root * Q[: len(D)], R

    def solve(self, D: Array, Z: Array, imbalance: Array) -> tuple[Array, Array]:
        """Return α and c for the targets Z, but with Vᵀα − diag(s) c = −`imbalance`."""
        F, R = self.factors(D)
        inverse = np.linalg.inv(R)
        Rc = F.T @ Z + inverse.T @ imbalance
        return D[:, None] * Z - F @ Rc, inverse @ Rc
