"""Solve on a Gram matrix: by coordinate descent where that is quick, and otherwise exactly."""

import math

import numpy as np

from dualfit.linalg.lapack import cholesky
from dualfit.linalg.vectors import subtract
from dualfit.runtime.arrays import Array
from dualfit.runtime.jit import jit
from dualfit.solvers.lasso.active_set import (
    DEPENDENT,
    DESCENDING,
    FULL,
    PATIENCE,
    SETTLED,
    WORKING,
    Support,
    settle,
    update_pull,
)
from dualfit.solvers.lasso.gap import Penalty, certify, is_within, minimiser
from dualfit.solvers.least_squares import Limits

SMALL_SUPPORT = 100  # up to here, building a factor costs less than trying to do without
TRIAL_EPOCHS = 4
COLUMNS_PER_EPOCH = 8  # a factor of s columns costs about s / 8 epochs
MOST_WORK = 2e8  # multiply-adds in one compiled call
STEPS_PER_COLUMN = 100  # more mean that rounding in the Gram matrix makes the support zigzag
FIRST_CAPACITY = 128


@jit
def _epoch(G: Array, penalty: Penalty, h: Array, pull: Array) -> None:
    for j in range(len(h)):
        change = minimiser(penalty, j, pull[j] + G[j, j] * h[j], G[j, j]) - h[j]
        if change != 0:
            h[j] += change
            subtract(pull, change, G[j])


class GramSolver:
    """Keeps h and its factor from one penalty to the next, and while columns are appended."""

    def __init__(self, total_squares: float, h: Array) -> None:
        self.total_squares, self.h = total_squares, h
        self._support, self._l2 = Support.empty(FIRST_CAPACITY, 0), math.nan
        self._descent_failed = False

    def pose(self, G: Array, cross: Array) -> None:
        """G may be larger than `cross`."""
        m = len(cross)
        self.h = np.concatenate([self.h, np.zeros(m - len(self.h))])
        self._G, self._norms = G, np.sqrt(G.diagonal()[:m])
        self._cross, self.pull, scores = np.array(cross), np.empty(m), np.empty(m)
        update_pull(G, self._cross, self.h, self.pull)
        self._support = self._support._replace(scores=scores, score_bits=scores.view(np.int64))

    def restart(self, h: Array) -> None:
        """Go back to an earlier solution."""
        self.h[: len(h)], self.h[len(h) :] = h, 0
        self._l2 = math.nan

    def certify(self, penalty: Penalty) -> tuple[float, float, float, float]:
        """‖r‖², then the objective, the gap and the violation, all from the Gram matrix."""
        total = self.total_squares
        squares = abs(total - float((self.h * (self._cross + self.pull)).sum()))
        return squares, *certify(penalty, self.h, self.pull, self._norms, squares, total)

    def solve(self, penalty: Penalty, limits: Limits, most_steps: int) -> int:
        """Return the number of steps."""
        steps, is_stale = 0, penalty.l2 != self._l2
        most_steps = min(most_steps, STEPS_PER_COLUMN * (len(self.h) + 1))
        if len(self.h) > SMALL_SUPPORT and is_stale:
            steps, is_done = self._try_descent(penalty, limits, most_steps)
            if is_done:
                self._l2 = math.nan
                return steps
        if is_stale:
            self._factorise(penalty)
        gram = (self._G, self._cross, self._norms, self.total_squares)
        state, least, idle = WORKING, math.inf, 0
        while True:
            allowance = (most_steps - steps, MOST_WORK, state == DESCENDING)
            taken, state = settle(self._support, gram, penalty, self.h, self.pull, *allowance)
            steps += taken
            if state == FULL:
                self._grow(2 * len(self._support.order))
                continue
            if state == SETTLED or steps >= most_steps or limits.budget.expired():
                return steps
            if state == WORKING:
                objective = self.certify(penalty)[1]
                least, idle = (objective, 0) if objective < least else (least, idle + 1)
                if idle == PATIENCE:
                    return steps

    def _try_descent(self, penalty: Penalty, limits: Limits, most_steps: int) -> tuple[int, bool]:
        """Go on only while the rate promises to finish sooner than a factor would."""
        held = np.count_nonzero(self.h)
        entering = np.count_nonzero(
            abs(self.pull[self.h == 0]) > penalty.l1 * penalty.factors[self.h == 0]
        )
        if held + entering <= SMALL_SUPPORT or (penalty.l2 == 0 and self._descent_failed):
            return 0, False
        start, epochs, previous = (self.h.copy(), self.pull.copy()), 0, math.inf
        while epochs + TRIAL_EPOCHS < most_steps and not limits.budget.expired():
            for _ in range(TRIAL_EPOCHS):
                _epoch(self._G, penalty, self.h, self.pull)
            epochs += TRIAL_EPOCHS
            _, primal, gap, violation = self.certify(penalty)
            if is_within(limits.tol / 2, primal, gap, violation, self.total_squares):
                return epochs, True
            rounds = np.count_nonzero(self.h) / COLUMNS_PER_EPOCH / TRIAL_EPOCHS
            rate = min(violation / previous, 1)
            if not max(gap, violation * primal) * rate**rounds <= limits.tol * primal:
                break
            previous = violation + 1e-300
        if penalty.l2 == 0:  # descent may have left more columns than the rank
            self.h[:], self.pull[:] = start
        self._descent_failed = bool(np.count_nonzero(self.h) > SMALL_SUPPORT)
        return epochs, False

    def _grow(self, capacity: int) -> None:
        old, size = self._support, self._support.size[0]
        new = self._support = Support.empty(min(capacity, len(self._G) + 1), len(self.h))
        new.R[:size, :size], new.size[0] = old.R[:size, :size], size
        new.order[:size], new.signs[:size] = old.order[:size], old.signs[:size]

    def _factorise(self, penalty: Penalty) -> None:
        """A large support goes to LAPACK. `settle` admits whatever that leaves."""
        held, self._l2 = self.h.nonzero()[0], penalty.l2
        self._support.size[0] = 0
        if len(held) <= SMALL_SUPPORT:
            return
        held = held[np.argsort(-abs(self.h[held]) * self._norms[held])]  # late drops are cheap
        M = self._G.take(held, 0).take(held, 1)
        M.flat[:: len(M) + 1] += penalty.l2 * penalty.factors[held]
        lower, failed_at = cholesky(M.copy())
        is_clear = lower.diagonal() ** 2 > 1e3 * DEPENDENT * M.diagonal()
        size = int(np.argmin(np.append(is_clear[: failed_at - 1 if failed_at else None], False)))
        if len(self._support.order) <= len(held):
            self._grow(2 * len(held))
        support, held = self._support, held[:size]
        support.R[:size, :size], support.order[:size] = lower.T[:size, :size], held
        has_kink = (penalty.l1 * penalty.factors[held] > 0) | penalty.positive
        support.signs[:size], support.size[0] = np.sign(self.h[held]) * has_kink, size
