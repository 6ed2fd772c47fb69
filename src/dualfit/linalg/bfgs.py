"""Nocedal's limited-memory BFGS, which corrects a rough Hessian by the gradients that it meets."""

from dualfit.linalg.cholesky import Cholesky
from dualfit.runtime.arrays import Array, inner


class LimitedMemoryBFGS:
    """It starts from the Hessian that has this `factor`. It is for few steps, and forgets none."""

    def __init__(self, factor: Cholesky) -> None:
        self._factor = factor
        self._last: tuple[Array, Array] | None = None
        self._pairs: list[tuple[Array, Array]] = []  # changes s of the point and y of the gradient

    def step(self, point: Array, gradient: Array) -> Array:
        """Take note of this point, and return the quasi-Newton step from it."""
        if self._last is not None:
            s = point - self._last[0]
            y = gradient - self._last[1]
            if inner(s, y) > 0:
                self._pairs.append((s, y))
        self._last = (point.copy(), gradient)

        q = -gradient
        alphas = []
        for s, y in reversed(self._pairs):
            alphas.append(inner(s, q) / inner(s, y))
            q = q - alphas[-1] * y
        step = self._factor.solve(q[:, None])[:, 0]
        for (s, y), alpha in zip(self._pairs, reversed(alphas), strict=True):
            step += (alpha - inner(y, step) / inner(s, y)) * s
        return step
