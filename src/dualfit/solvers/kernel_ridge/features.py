"""The features whose products are a linear or a polynomial kernel."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualfit.data.layout import with_layout
from dualfit.kernels.columns import columns_in_use, on_columns
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.model import Function
from dualfit.kernels.polynomial import COPIES, PolynomialExpansion, Terms, monomials
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix

MOST_DENSIFIED = 2**22  # values of sparse features, which then take some 30 MB
MOST_STACKED = 2000  # features, whose QR factor then takes seconds


class Features(NamedTuple):
    """K = values · diag(1 / penalty) · valuesᵀ.

    Monomials are left unscaled, since rounding would make equal columns differ.
    """

    values: Matrix
    terms: Terms | None = None
    used: Array | None = None  # the columns of a linear kernel, if not all

    @classmethod
    def linear(cls, X: Matrix) -> "Features":
        used = columns_in_use(X)
        return cls(on_columns(X, used), used=used)

    @classmethod
    def polynomial(cls, X: Matrix, terms: Terms, weights: Array) -> "Features":
        if not weights.all():  # a row of no weight may be of any size
            X = sparse.diags_array(np.sign(weights)) @ X
        return cls(monomials(X, terms.factors), terms)

    @property
    def penalty(self) -> Array:
        return np.ones(self.values.shape[1]) if self.terms is None else 1 / self.terms.coefficients

    def dense(self) -> Array | None:
        """Return the values as an array, if that is affordable."""
        size = math.prod(self.values.shape)
        stored = self.values.size
        is_small = size <= max(stored, MOST_DENSIFIED)
        if not (is_small and memory.fits(8.0 * COPIES * size)):
            return None
        return np.asarray(with_layout(self.values, False), np.float64)

    def for_qr(self) -> Array | None:
        """Return the values as an array, if their QR factor is affordable too."""
        return self.dense() if self.values.shape[1] <= MOST_STACKED else None

    def function(self, w: Array, X: Matrix) -> Function:
        """Return the function with the weights `w`, which has a row for each target."""
        if self.terms is not None:
            return PolynomialExpansion(self.terms.factors, w, np.zeros(len(w)))
        if self.used is None:
            return LinearExpansion(w, np.zeros(len(w)))
        return LinearExpansion.of(w, np.zeros(w.shape[1]), self.used, X)
