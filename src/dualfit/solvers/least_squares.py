"""What the solvers of ridge and of the LASSO are given, and what they return."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualfit.data.curvature import Curvature
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import PERFECT_SHARE, TIME, Certificate, joined_names
from dualfit.runtime.status import Status, worst

NOTES = {
    Status.CONVERGED: "",
    Status.STALLED: (
        "The precision of float64 was the limit; the columns are nearly dependent or constant."
    ),
    Status.STEP_LIMIT: (
        "It stopped at max_iter; raise max_iter or the penalty, or scale the columns."
    ),
    Status.TIME_LIMIT: TIME,
}


@dataclass(frozen=True)
class Limits:
    """When a solver must stop, and the coefficients from which an iterative one may `start`."""

    tol: float = 1e-8
    max_iter: int | None = None
    start: Array | None = None
    budget: Budget = field(default_factory=Budget)


_PER_SOLUTION = (
    "coef",
    "intercept",
    "squares",
    "primal",
    "gap",
    "violation",
    "converged",
    "iterations",
    "total_squares",
)


@dataclass
class Fit:
    """Solutions for pairs of a target and a penalty.

    Each has a column of `coef`, and an entry of each vector.
    """

    coef: Array
    intercept: Array
    squares: Array  # of the weighted residual
    primal: Array
    gap: Array
    violation: Array
    converged: Array
    iterations: Array
    status: Status = Status.STALLED  # why the solver stopped; CONVERGED if all solutions have
    method: str = ""
    residual: Array | None = None  # weighted; kept only on request
    multipliers: Array | None = None  # the dual solver's α
    correlations: Array | None = None  # Aᵀr, where it is not λPh
    curvature: Curvature = field(default_factory=Curvature)
    total_squares: Array | None = None  # of the weighted target

    def __post_init__(self) -> None:
        if self.converged.all():
            self.status = Status.CONVERGED

    def _arrays(self) -> dict[str, Any]:
        return {name: value for name in _PER_SOLUTION if (value := getattr(self, name)) is not None}

    def take(self, which: slice) -> "Fit":
        """Return some of the solutions."""
        arrays = {name: value[..., which] for name, value in self._arrays().items()}
        return Fit(**arrays, status=self.status, method=self.method)

    def put(self, place: int, other: "Fit", source: int) -> None:
        """Replace the solution at this `place` by one of another fit."""
        for name, values in self._arrays().items():
            values = values.copy()  # some are the problem's own
            values[..., place] = getattr(other, name)[..., source]
            setattr(self, name, values)
        self.multipliers = None
        if self.residual is not None and other.residual is not None:
            self.residual[:, place] = other.residual[:, source]
        self.method = joined_names([self.method, other.method])
        if self.converged.all():
            self.status = Status.CONVERGED

    def require_finite(self) -> None:
        if not (np.isfinite(self.coef).all() and np.isfinite(self.primal).all()):
            raise ValueError("The coefficients overflow. Scale X and y.")

    def certificate(self, scale: float = 1.0) -> Certificate:
        """Certify all the solutions together, with their objectives multiplied by `scale`."""
        primal = scale * float(self.primal.sum())
        gap = scale * float(self.gap.sum())
        total = 0.0 if self.total_squares is None else float(self.total_squares.sum())
        return Certificate(
            primal=primal,
            dual=primal - gap,
            gap=gap,
            violation=float(self.violation.max()),
            status=self.status,
            iterations=int(self.iterations.max()),
            note=NOTES[self.status],
            floor=PERFECT_SHARE * scale * total / 2,
            method=self.method,
        )


def joined(fits: list[Fit]) -> Fit:
    """Return the solutions of several fits, side by side."""
    parts = [fit._arrays() for fit in fits]
    arrays: dict[str, Any] = {
        name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]
    }
    status = worst(fit.status for fit in fits)
    return Fit(**arrays, status=status, method=joined_names(fit.method for fit in fits))
