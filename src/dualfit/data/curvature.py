"""What a solver learned of AᵀA, kept for statistics and for taking in more rows."""

from dataclasses import dataclass

import numpy as np

from dualfit.data.local import LocalMatrix
from dualfit.linalg.lapack import pivoted_cholesky
from dualfit.runtime.arrays import Array

# How far the same rows, summed again, may differ: the means in float64, and the norms in float32.
SAME_MEANS = 1e-13
SAME_NORMS = 1e-3
CHANGED = (
    "X has been changed since the fit, which needs it again for this. Fit on a copy, or with "
    "store_training_state=True."
)


class ChangedRowsError(ValueError, AttributeError):
    """It is of both kinds, so that `dir` and `hasattr` pass over properties that raise it."""


class HeldRows:
    """The rows of a large fit whose factor was float32. It served only to steer the refinement."""

    def __init__(
        self, design: LocalMatrix, is_wide: bool = False, scales: Array | None = None
    ) -> None:
        self._design = design
        self._is_wide = is_wide
        self._scales = scales  # P^(−½)
        self._fingerprint = self._sample()

    def __deepcopy__(self, _memo: object) -> "HeldRows":
        return self

    def _sample(self) -> Array:
        """Take a value from each row, which shows a change of their order."""
        rows = np.arange(self._design.n_rows)
        return np.asarray(self._design.X[rows, rows % self._design.n_columns])

    def curvature(self) -> "Curvature":
        """Multiply them again in float64, if they are still the rows that were fitted."""
        old = self._design
        new = type(old)(old.X, old.weights, old.centred, old.threads)
        if old.centred:
            before, now = old.mean, new.mean
            spreads = np.sqrt(old.squared_norms / old.total_weight)
        else:
            before, now = old.sums, new.sums
            spreads = np.sqrt(old.squared_norms * old.total_weight)
        if not (
            np.array_equal(self._sample(), self._fingerprint)
            and (abs(before - now) <= SAME_MEANS * (spreads + abs(before))).all()
            and np.allclose(new.squared_norms, old.squared_norms, rtol=SAME_NORMS, atol=0)
        ):
            raise ChangedRowsError(CHANGED)
        if self._is_wide:
            return Curvature(row_gram=new.row_gram(self._scales))
        return Curvature(gram=new.normal_equations(np.zeros((new.n_rows, 1)))[0])


@dataclass(frozen=True)
class Curvature:
    """At most one of these is known; after conjugate gradients, none."""

    root: Array | None = None  # R with RᵀR = AᵀA
    gram: Array | None = None
    row_gram: Array | None = None  # AP⁻¹Aᵀ
    eigenvalues: Array | None = None  # of AP⁻¹Aᵀ
    rotated: "tuple[Curvature, Array] | None" = None  # a rotated problem's, and its penalty factors
    rows: HeldRows | None = None  # from which one of the Gram matrices can be made

    @property
    def is_known(self) -> bool:
        return any(value is not None for value in vars(self).values())

    @property
    def has_root(self) -> bool:
        return self.root is not None or self.gram is not None

    @property
    def is_single(self) -> bool:
        """Tell whether it is in float32, as only the first version of the model file kept it."""
        return any(M is not None and M.dtype == np.float32 for M in (self.gram, self.row_gram))

    def completed(self) -> "Curvature":
        """Return it with a Gram matrix in place of any rows."""
        if self.rotated is not None:
            return Curvature(rotated=(self.rotated[0].completed(), self.rotated[1]))
        return self if self.rows is None else self.rows.curvature()

    def dense_root(self) -> Array:
        """Return an R with RᵀR = AᵀA."""
        if self.gram is None:
            assert self.root is not None
            return self.root
        G = self.gram
        live = np.flatnonzero(G.diagonal() > 0)
        sizes = np.sqrt(G.diagonal()[live].astype(np.float64))
        scaled = G[np.ix_(live, live)] / sizes / sizes[:, None]
        order, lower = pivoted_cholesky(scaled, 4 * len(G) ** 0.5 * float(np.finfo(G.dtype).eps))
        R = np.zeros((lower.shape[1], len(G)))
        R[:, live[order]] = lower.T * sizes[order]
        return R

    def row_eigenvalues(self) -> Array:
        """Return the eigenvalues of AP⁻¹Aᵀ that stand above its rounding."""
        values = self.eigenvalues
        eps = np.finfo(np.float64).eps
        if self.row_gram is not None:
            values = np.linalg.eigvalsh(self.row_gram.astype(np.float64))
            eps = np.finfo(self.row_gram.dtype).eps
        assert values is not None
        return values[values > 8 * eps * values.max(initial=0)]
