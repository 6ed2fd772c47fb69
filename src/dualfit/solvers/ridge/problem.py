"""A ridge problem as its methods see it, and what the direct ones have in common.

    minimise ½‖b − Ah‖² + ½ λ hᵀPh

`data/regression.py` gives A, b and P. Solution j is for `lam[j]`, and for target j modulo their
number.
"""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from dualfit.data.matrix import DataMatrix
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.cost import Cost
from dualfit.runtime.status import Status
from dualfit.solvers.least_squares import Fit, Limits
from dualfit.solvers.loop import Iterate, Method

MATRIX_COPIES = 8  # of the Gram matrix's size, at the worst moment of a direct solve
ENTRY_WORK = 300  # to allocate, centre and scale an entry of the Gram matrix
THREADED_BLAS_SIZE = 1000  # below this, NumPy's and SciPy's BLAS threads only slow each other


class Problem(NamedTuple):
    """The data, a λ for each solution, and what the caller wants."""

    data: Regression
    lam: Array
    limits: Limits
    keeps_residual: bool

    @classmethod
    def of(cls, data: Regression, lam: Array, limits: Limits, keep: bool) -> "Problem":
        """Pose it. A residual is kept only on request, and if it need not travel."""
        return cls(data, lam, limits, keep and not data.design.costs.round_trip)

    @property
    def has_one_penalty(self) -> bool:
        return bool((self.lam == self.lam[0]).all())


def factor_cost(design: DataMatrix, factors: float = 1) -> Cost:
    """Estimate a method that takes as long as so many Cholesky solves on the shorter side."""
    size = min(design.n_rows, design.n_columns)
    work = factors * (design.costs.gram + size**3 / 6 + ENTRY_WORK * size**2)
    return Cost(work, 8.0 * MATRIX_COPIES * size**2, longest_call=work)


def blas_for(design: DataMatrix) -> AbstractContextManager[None]:
    """Hold BLAS to one thread, unless the factors are large enough to gain from more."""
    return serial_blas(min(design.n_rows, design.n_columns) < THREADED_BLAS_SIZE)


def iterate_of(fit: Fit, stop: Status | None = None) -> Iterate[Fit]:
    """Hand a fit to the loop. Of those that fall short, it keeps the one of least objective."""
    return Iterate(fit, fit.status is Status.CONVERGED, float(fit.primal.sum()), stop=stop)


class DirectMethod(Method[Problem, Fit]):
    """A factorisation followed by iterative refinement, which gives one model or none."""

    def cost(self, problem: Problem) -> Cost:
        return factor_cost(problem.data.design)

    @abstractmethod
    def solve(self, problem: Problem) -> Fit | None:
        """Return None if the factor proves too inexact for this problem."""

    def iterates(
        self, problem: Problem, budget: Budget, guess: Fit | None
    ) -> Iterator[Iterate[Fit]]:
        with blas_for(problem.data.design):
            fit = self.solve(problem)
        if fit is not None:
            yield iterate_of(fit)
