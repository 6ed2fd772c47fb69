"""When a solution is good enough, and the certificate that says so."""

import math
from typing import NamedTuple

from dualfit.runtime.arrays import EPS
from dualfit.runtime.certificate import NOT_CONVEX, Certificate
from dualfit.svm.gap import Optimality
from dualfit.svm.problem import Settings, Stop

LEAST_MARGIN = 1e-9  # of the terms of Kβ. A smaller margin is not pursued.


class Verdict(NamedTuple):
    """The violation and the rounding floor are relative to the problem's scale."""

    violation: float
    relative_gap: float
    floor: float
    has_margin: bool = True

    def tighter(self, tol: float) -> float:
        """What to multiply the violation by, for the gap too to come within `tol`. 1 if it has."""
        worst = max(self.violation, self.relative_gap)
        return 1.0 if worst <= tol else min(max(0.8 * tol / worst, 0.1), 0.8)


def judge(state: Optimality, floor: float, settings: Settings, convex: bool = True) -> Verdict:
    scale, gap = settings.scale, state.relative_gap if convex else 0.0
    if callable(scale):  # the margin, which the ν machines find as they go
        scale, least = float(scale(state.bias)), LEAST_MARGIN * floor / EPS + 1e-300
        if scale < least and not max(state.violation, floor) < settings.tol * scale:
            return Verdict(state.violation / least, 0.0, 0.0, False)
    return Verdict(state.violation / scale, gap, floor / scale)


def certificate(
    state: Optimality, verdict: Verdict, convex: bool, stop: Stop, steps: int
) -> Certificate:
    return Certificate(
        primal=state.dual + state.gap,
        dual=state.dual,
        gap=state.gap if convex else math.nan,
        violation=verdict.violation,
        converged=stop is Stop.REACHED,
        iterations=steps,
        note=" ".join(filter(None, [stop.value, "" if convex else NOT_CONVEX])),
    )
