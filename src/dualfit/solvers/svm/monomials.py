"""When a support vector machine leaves a polynomial kernel for its monomials.

Rounding spoils the kernel only if the multipliers grow large, and only a fit shows whether they do.
So the kernel is tried first, for about as long as the monomials would take.
"""

from dataclasses import dataclass, replace

from dualfit.kernels.polynomial import Polynomial
from dualfit.kernels.training import TrainingSet
from dualfit.runtime.status import Status
from dualfit.solvers.svm.problem import Settings
from dualfit.solvers.svm.smo.block import LARGEST_BLOCK

HARMLESS_ROUNDING = 1e-5  # of the margin, which is far below the usual tolerance
HOPELESS_ROUNDING = 1.0  # the whole margin
LARGEST_C = 1e4  # a larger one is meant as a hard margin, and few multipliers reach it
FEW_TERMS = 100  # with 120 terms on 3,000 rows, the kernel was as quick
ROWS_PER_TERM = 2  # with fewer, any labels can be separated, and the multipliers may stay small
STEPS_PER_ROW = 50  # hard fits that converged took up to 45, and doomed ones over 120
TERM_WORK_PER_STEP = 10  # multiply-adds in the monomials' Gram matrix, for each row of an SMO step
UNLIMITED_ROWS = 256  # a doomed fit on so few ends at once, and a limit would slow the others


@dataclass(frozen=True)
class Fallback:
    """The rules for a machine with this C. It `is_remote` if a cluster or a GPU has its kernel."""

    C: float
    n_classes: int
    is_remote: bool

    def _rounding(self, polynomial: Polynomial) -> float:
        """Return the rounding of a decision value, if every multiplier reached its bound."""
        return min(self.C, LARGEST_C) * polynomial.worst_rounding

    def _rows(self, polynomial: Polynomial) -> int:
        """Estimate the rows of one pair of classes, since each pair is solved alone."""
        return 2 * len(polynomial.weights) // max(self.n_classes, 2)

    def is_at_risk(self, polynomial: Polynomial | None) -> bool:
        """Tell whether rounding could spoil a kernel that its monomials can replace."""
        return polynomial is not None and self._rounding(polynomial) > HARMLESS_ROUNDING

    def prefers_monomials(self, polynomial: Polynomial) -> bool:
        """Tell whether the kernel is not worth a try."""
        if polynomial.may_overflow:
            return True
        if polynomial.n_terms > FEW_TERMS:
            return False
        rows = self._rows(polynomial)
        if rows > LARGEST_BLOCK:  # on fewer, SMO solves a linear kernel too
            return not self.is_remote or self.is_at_risk(polynomial)
        is_crowded = rows > ROWS_PER_TERM * polynomial.n_terms
        return is_crowded and self._rounding(polynomial) > HOPELESS_ROUNDING

    def first_settings(self, data: TrainingSet, settings: Settings) -> Settings:
        """Limit the steps on a kernel that is at risk, so that a doomed fit is cut short."""
        polynomial = data.polynomial
        if polynomial is None or not self.is_at_risk(polynomial):
            return settings
        rows = self._rows(polynomial)
        terms = polynomial.n_terms
        if rows <= UNLIMITED_ROWS:
            return settings
        work = rows * terms * min(rows, terms)
        steps = max(STEPS_PER_ROW * rows, work // (TERM_WORK_PER_STEP * min(rows, LARGEST_BLOCK)))
        return replace(settings, max_steps=min(steps, settings.max_steps))

    def is_due(self, data: TrainingSet, settings: Settings, status: Status) -> bool:
        """Tell whether the monomials should follow a first fit that ended with this `status`.

        `settings` are the user's, whose own limits on time and steps end the fit.
        """
        if data.polynomial is None or status is Status.TIME_LIMIT:
            return False
        if status is Status.STEP_LIMIT:
            return self.first_settings(data, settings).max_steps < settings.max_steps
        if status is Status.NO_MARGIN and self.is_at_risk(data.polynomial):
            return True  # the margin may only be lost in the rounding
        return status is Status.STALLED
