"""The proof that comes with every fit: how far from optimal it can be."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from dualfit.runtime.status import Status, worst
from dualfit.runtime.warning import warn

# Notes that several solvers give.
NOT_CONVEX = "The kernel is not positive semi-definite, so this is a stationary point, with no gap."
TIME = "It stopped at time_limit; raise time_limit."
STEPS = "It stopped at max_iter; raise max_iter, or set it to -1."


# An objective below this share of the zero model's is a perfect fit, whose digits are rounding.
PERFECT_SHARE = 1e-6


def relative_gap(dual: float, gap: float, floor: float = 0.0) -> float:
    """Return the gap as a share of the objective, or of `floor` if that is larger."""
    size = max(abs(dual), abs(dual + gap), gap, floor)
    return gap / size if 0 < size < math.inf else gap


@dataclass(frozen=True)
class Certificate:
    """The optimal objective lies between `dual` and `primal`.

    Attributes
    ----------
    primal : float
        The objective of the fitted model.
    dual : float
        A lower bound on the objective of any model. NaN if there is none.
    gap : float
        `primal - dual`, computed without cancellation. NaN if the problem is not convex.
    violation : float
        The largest violation of the optimality (KKT) conditions.
    status : str
        Why the fit ended: "converged", "stalled", "step_limit", "time_limit" or "no_margin". It is
        "unknown" for a model from a file that does not say.
    converged : bool
        Whether the fit met its tolerance.
    iterations : int
        The solver's steps.
    note : str
        Why the fit did not converge, or why it has no gap; otherwise empty.
    floor : float
        An objective below this counts as a perfect fit, and `relative_gap` is a share of this.
    method : str
        The algorithm that found the model. If its parts had several, "+" joins their names.
    landmarks : int
        If it is not zero, "any model" means any function on the fitted model's so many landmarks.
    relative_gap : float
        `gap` as a share of the objective.

    Examples
    --------
    >>> import dualfit
    >>> proof = dualfit.solve_lasso([[1, 0], [0, 1]], [6, 1], 2).certificate
    >>> round(proof.primal, 9), round(proof.dual, 9), proof.converged
    (10.5, 10.5, True)
    """

    primal: float
    dual: float
    gap: float
    violation: float
    status: Status
    iterations: int
    note: str = ""
    floor: float = 0.0
    method: str = ""
    landmarks: int = 0

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED

    @property
    def relative_gap(self) -> float:
        return relative_gap(self.dual, self.gap, self.floor)

    def __str__(self) -> str:
        scope = f" among the functions on {self.landmarks:,} landmarks" if self.landmarks else ""
        return (
            f"{'converged' if self.converged else 'NOT converged'}{scope}: "
            f"primal {self.primal:.9g}, "
            f"dual {self.dual:.9g}, relative gap {self.relative_gap:.1e}, "
            f"violation {self.violation:.1e}, iterations {self.iterations}"
            + (f". {self.note}" if self.note else "")
        )


def combine(parts: Iterable[Certificate]) -> Certificate:
    """Certify several independent problems, by their summed objectives and worst violation."""
    parts = list(parts)
    return Certificate(
        primal=sum(part.primal for part in parts),
        dual=sum(part.dual for part in parts),
        gap=sum(part.gap for part in parts),
        violation=max(part.violation for part in parts),
        status=worst(part.status for part in parts),
        iterations=sum(part.iterations for part in parts),
        note=" ".join(dict.fromkeys(part.note for part in parts if part.note)),
        floor=sum(part.floor for part in parts),
        method=joined_names(part.method for part in parts),
    )


def joined_names(methods: Iterable[str]) -> str:
    """Name the methods of a fit's parts, each once."""
    names = {name for method in set(methods) for name in method.split("+")}
    return "+".join(sorted(names - {""}))


def warn_unless_converged(certificate: Certificate) -> None:
    if not certificate.converged:
        from sklearn.exceptions import ConvergenceWarning

        warn(str(certificate), ConvergenceWarning)
