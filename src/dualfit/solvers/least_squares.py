"""What the solvers of ridge and of the LASSO are given, and what they return."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import PERFECT_SHARE, TIME, Certificate
from dualfit.runtime.status import Status
from dualfit.solvers.ridge.curvature import Curvature

PRECISION = "The precision of float64 was the limit; the columns are nearly dependent or constant."


@dataclass(frozen=True)
class Limits:
    """For an iterative solver. `start` holds coefficients to begin from."""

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
    """A column of `coef`, and an entry of each vector, for each pair of a target and a penalty."""

    coef: Array
    intercept: Array
    squares: Array  # of the weighted residual
    primal: Array
    gap: Array
    violation: Array
    converged: Array
    iterations: Array
    note: str = ""
    residual: Array | None = None  # weighted; kept only on request
    multipliers: Array | None = None  # the dual solver's α
    pull: Array | None = None  # Aᵀr, where it is not λPh
    curvature: Curvature = field(default_factory=Curvature)
    total_squares: Array | None = None  # of the weighted target

    def _arrays(self) -> dict[str, Any]:
        return {name: value for name in _PER_SOLUTION if (value := getattr(self, name)) is not None}

    def take(self, which: slice) -> "Fit":
        arrays = {name: value[..., which] for name, value in self._arrays().items()}
        return Fit(**arrays, note="" if self.converged[which].all() else self.note)

    def put(self, place: int, other: "Fit", source: int) -> None:
        """Replace one solution by one of another fit."""
        for name, values in self._arrays().items():
            setattr(self, name, values := values.copy())  # some are the problem's own
            values[..., place] = getattr(other, name)[..., source]
        self.multipliers = None
        if self.residual is not None and other.residual is not None:
            self.residual[:, place] = other.residual[:, source]

    def certificate(self, scale: float = 1.0) -> Certificate:
        primal, gap = scale * float(self.primal.sum()), scale * float(self.gap.sum())
        converged = bool(self.converged.all())
        total = 0.0 if self.total_squares is None else float(self.total_squares.sum())
        return Certificate(
            primal=primal,
            dual=primal - gap,
            gap=gap,
            violation=float(self.violation.max()),
            status=Status.CONVERGED
            if converged
            else Status.TIME_LIMIT
            if self.note == TIME
            else Status.STEP_LIMIT
            if "max_iter" in self.note
            else Status.STALLED,
            iterations=int(self.iterations.max()),
            note=self.note or ("" if converged else PRECISION),
            floor=PERFECT_SHARE * scale * total / 2,
        )


def joined(fits: list[Fit]) -> Fit:
    """The solutions of several fits, side by side."""
    parts = [fit._arrays() for fit in fits]
    arrays: dict[str, Any] = {
        name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]
    }
    return Fit(**arrays, note=max(fit.note for fit in fits))
