"""Hestenes and Stiefel's conjugate gradients, preconditioned, for (A + diag(shift)) x = b.

Several systems may share A. Each keeps its own recurrence, and they advance together, so that one
pass over A serves them all.

    system = System(b, shift, diagonal, rtol=0.05)
    status = conjugate_gradients(lambda ps: [A @ p for p in ps], [system], budget)
    x = system.x
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dualfit.runtime.arrays import Array, inner
from dualfit.runtime.budget import Budget
from dualfit.runtime.jit import jit
from dualfit.runtime.monitor import Monitor
from dualfit.runtime.status import Status, worst

# On a singular system, an error that came so near its goal, and has since grown so much, has met
# a null vector.
NEARLY_THERE = 1e4
DIVERGED = 1e10


class System:
    """One system, with its iterate x, its residual r and its search direction p.

    `diagonal` is the Jacobi preconditioner M. The `error` is Σ weights · r², by default rᵀM⁻¹r.
    The system is solved once the error is within `goal`, or within rtol² of what it was at x = 0.
    """

    def __init__(
        self,
        b: Array,
        shift: Array | float = 0.0,
        diagonal: Array | float = 1.0,
        *,
        weights: Array | None = None,
        goal: float = 0.0,
        rtol: float = 0.0,
    ) -> None:
        self.b = b
        self.x = np.zeros(len(b))
        self.r = np.array(b, np.float64)
        self.p = np.zeros(len(b))
        self.shift = _vector(shift, len(b))
        self._inverse = _vector(1 / diagonal, len(b))
        self._weights = self._inverse if weights is None else _vector(weights, len(b))
        self.error = _weighted_squares(self.r, self._weights)
        self.goal = max(goal, rtol**2 * self.error)
        self.steps = 0
        self.status: Status | None = None  # why it stopped
        self._least_error = self.error
        self._rho = _weighted_squares(self.r, self._inverse)  # rᵀz
        self._previous_rho = math.inf  # so the first beta is zero

    def replace_residual(self, r: Array) -> None:
        """Go on from a more exact residual than that of the recurrence."""
        self.r[:] = r
        self.error = _weighted_squares(self.r, self._weights)
        self._rho = _weighted_squares(self.r, self._inverse)

    def restart(self, r: Array) -> None:
        """Forget the search direction, and why it stopped. r is the residual at x."""
        self.replace_residual(r)
        self.status = None
        self._least_error = self.error
        self._previous_rho = math.inf

    def _own_stop(self) -> Status | None:
        if self.error <= self.goal:
            return Status.CONVERGED
        came_near = self._least_error < NEARLY_THERE * self.goal
        if came_near and self.error > DIVERGED * self._least_error:
            return Status.STALLED
        return None

    def _choose_direction(self, z: Array | None) -> None:
        """Set p = z + beta · p. Without a z, it is M⁻¹r."""
        if z is None:
            _update_direction(self.p, self._inverse, self.r, self._rho / self._previous_rho)
        else:
            self._rho = inner(self.r, z)
            self.p *= self._rho / self._previous_rho
            self.p += z
        self._previous_rho = self._rho

    def _step(self, product: Array) -> None:
        """Move to the minimum along p, given the `product` Ap."""
        scales = self.shift, self._inverse, self._weights
        alpha, self._rho, self.error = _line_step(
            self.x, self.r, self.p, np.ascontiguousarray(product), *scales, self._rho
        )
        if not alpha > 0:  # rounding has left A or M indefinite
            self.status = Status.STALLED
            return
        self.steps += 1
        self._least_error = min(self._least_error, self.error)


def _vector(values: Array | float, length: int) -> Array:
    """Return them as the one type of array that the compiled loops take, with no needless copy."""
    if isinstance(values, np.ndarray) and values.shape == (length,):
        return np.require(values, np.float64, ["C_CONTIGUOUS", "WRITEABLE"])
    return np.full(length, values, np.float64)


def conjugate_gradients(
    times: Callable[[list[Array]], Iterable[Array]],
    systems: Sequence[System],
    budget: Budget,
    most_steps: float = math.inf,
    *,
    precondition: Callable[[list[System]], Iterable[Array]] | None = None,
    watch: Callable[[System], Status | None] | None = None,
    revise: Callable[[list[System]], None] | None = None,
) -> Status:
    """Advance the `systems` until each has stopped, and return the worst of their reasons.

    `times` returns the product of A with each of some vectors. `precondition` returns z = M⁻¹r for
    each of some systems, in place of their diagonals. `watch` sees a system before each step. It
    may move that system's goal, or give a reason to stop short of it. Before that, `revise` may
    replace the residuals of the systems that are still active.
    """
    monitor = Monitor(budget, most_steps=most_steps)
    active = list(systems)
    for steps in itertools.count():
        if revise is not None:
            revise(active)
        limit = monitor.check(steps=steps)
        for system in active:
            watched = None if watch is None else watch(system)
            system.status = system.status or system._own_stop() or limit or watched
        active = [system for system in active if system.status is None]
        if not active:
            break
        preconditioned = [None] * len(active) if precondition is None else precondition(active)
        for system, z in zip(active, preconditioned, strict=True):
            system._choose_direction(z)
        for system, product in zip(active, times([system.p for system in active]), strict=True):
            system._step(product)
    return worst(system.status for system in systems if system.status)


@jit
def _weighted_squares(r: Array, weights: Array) -> float:
    total = 0.0
    for j in range(len(r)):
        total += r[j] * r[j] * weights[j]
    return total


@jit
def _update_direction(p: Array, inverse: Array, r: Array, beta: float) -> None:
    for j in range(len(p)):
        p[j] = inverse[j] * r[j] + beta * p[j]


@jit
def _line_step(
    x: Array,
    r: Array,
    p: Array,
    product: Array,
    shift: Array,
    inverse: Array,
    weights: Array,
    rho: float,
) -> tuple[float, float, float]:
    """Update x and r. Return alpha, and the new rᵀM⁻¹r and Σ weights · r², from the same pass."""
    curvature = 0.0
    for j in range(len(x)):
        curvature += p[j] * (product[j] + shift[j] * p[j])
    alpha = rho / curvature if curvature > 0 and rho > 0 else 0.0
    new_rho = 0.0
    error = 0.0
    for j in range(len(x)):
        direction = p[j]
        residual = r[j] - alpha * (product[j] + shift[j] * direction)
        new_rho += residual * residual * inverse[j]
        error += residual * residual * weights[j]
        x[j] += alpha * direction
        r[j] = residual
    return alpha, new_rho, error
