"""What a solver learned of AᵀA, kept for statistics and for taking in more rows."""

from dataclasses import dataclass

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.lapack import pivoted_cholesky


@dataclass(frozen=True)
class Curvature:
    """At most one of these is known; after conjugate gradients, none."""

    root: Array | None = None  # R with RᵀR = AᵀA
    gram: Array | None = None
    row_gram: Array | None = None  # AP⁻¹Aᵀ
    eigenvalues: Array | None = None  # of AP⁻¹Aᵀ

    @property
    def is_known(self) -> bool:
        return any(value is not None for value in vars(self).values())

    @property
    def has_root(self) -> bool:
        return self.root is not None or self.gram is not None

    def dense_root(self) -> Array:
        if self.gram is None:
            assert self.root is not None
            return self.root
        G, live = self.gram, (self.gram.diagonal() > 0).nonzero()[0]
        sizes = np.sqrt(G.diagonal()[live].astype(np.float64))
        scaled = G[np.ix_(live, live)] / sizes / sizes[:, None]
        order, lower = pivoted_cholesky(scaled, 4 * len(G) ** 0.5 * float(np.finfo(G.dtype).eps))
        R = np.zeros((lower.shape[1], len(G)))
        R[:, live[order]] = lower.T * sizes[order]
        return R

    def row_eigenvalues(self) -> Array | None:
        """Those above the rounding."""
        values, eps = self.eigenvalues, np.finfo(np.float64).eps
        if self.row_gram is not None:
            values = np.linalg.eigvalsh(self.row_gram.astype(np.float64))
            eps = np.finfo(self.row_gram.dtype).eps
        return None if values is None else values[values > 8 * eps * values.max(initial=0)]
