"""The active-set method on a QR factor, for columns so nearly dependent that AᵀA has lost them.

With the support's columns factored as QT, and c the penalty's gradient on it, the solution is
h = T⁻¹(Qᵀb − u), where u = T⁻ᵀc. Its residual is b⊥ + Qu, in which nothing cancels, and the pull on
any other column follows from that.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from dualfit.data.incremental_qr import IncrementalQR
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import EPS, Array
from dualfit.runtime.budget import Budget
from dualfit.solvers.lasso.gap import DualPoint, Penalty

MOST_COLUMNS = 500  # each step factors the support anew
STEPS_PER_COLUMN = 20
ROUNDINGS = 8


class Solution(NamedTuple):
    h: Array
    dual_point: DualPoint


class StableSolver:
    """For a problem with one target."""

    def __init__(self, problem: Regression) -> None:
        small = IncrementalQR.of_rows(problem).problem(None)
        self._A, self._b = small.design.X, small.Y[:, 0]
        self._norms = np.sqrt(problem.design.squared_norms)

    def solve(self, penalty: Penalty, h: Array, budget: Budget) -> Solution | None:
        """Return None if the optimum was not reached."""
        l1, l2, norms = penalty.l1 * penalty.factors, penalty.l2 * penalty.factors, self._norms
        # The floor, at the level of rounding, lets a dependent column enter and displace another.
        A = np.vstack([self._A, np.diag(np.hypot(np.sqrt(l2), EPS * norms))])
        b, h = np.pad(self._b, (0, len(h))), h.copy()
        has_kink, signs = (l1 > 0) | penalty.positive, np.sign(h)
        for _ in range(STEPS_PER_COLUMN * len(h)):
            if budget.expired():
                return None
            S = signs.nonzero()[0]
            Q, T = np.linalg.qr(A[:, S])
            u = linalg.solve_triangular(T, (l1 * signs)[S], "T")
            step = linalg.solve_triangular(T, Q.T @ b - u) - h[S]
            is_blocked = has_kink[S] & (signs[S] * (h[S] + step) <= 0)
            if is_blocked.any():
                lengths = np.where(is_blocked, abs(h[S]) / (abs(step) + 1e-300), np.inf)
                h[S] += lengths.min() * step
                h[S[lengths.argmin()]] = signs[S[lengths.argmin()]] = 0
                continue
            h[S] += step
            outside = np.column_stack([A, b])
            for _ in range(2):
                outside -= Q @ (Q.T @ outside)
            pull = outside[:, :-1].T @ outside[:, -1] + (u @ Q.T) @ A
            size = float(np.linalg.norm(outside[:, -1] + Q @ u))
            excess = (pull if penalty.positive else abs(pull)) - l1 - ROUNDINGS * EPS * norms * size
            excess = np.where((signs == 0) & (norms > 0), excess / (norms + 1e-300), 0)
            if excess.max() <= 0:
                theta = (outside[:, -1] + Q @ u)[: len(self._b)]
                distance = float(np.linalg.norm(self._b - self._A @ h - theta))
                return Solution(h, DualPoint(theta @ self._A, float(theta @ theta), distance))
            signs[excess.argmax()] = np.sign(pull[excess.argmax()])
        return None
