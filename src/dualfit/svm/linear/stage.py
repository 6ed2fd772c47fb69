"""Minimise one smoothed primal by Newton's method.

Once the rounded part of the hinge is narrow, most variables lie far from it. Newton's method then
runs on the nearest only, and one pass over the rest checks that they have stayed put.
"""

import itertools
from collections.abc import Callable

import numpy as np

from dualfit.design.samples import Samples
from dualfit.runtime.arrays import EPS, Array, inner
from dualfit.svm.linear.newton import NewtonSystem
from dualfit.svm.linear.smoothed import Smoothed, distances, line_search, respond
from dualfit.svm.problem import Problem, Stop

MOST_STEPS = 300
NEAR_PER_FREE = 12
FEWEST_NEAR = 3000
GROWTH = 2.5
SAMPLE = 4096
TRUST = 2  # times the distance to the nearest variable left out: the longest step without it


class Plane:
    """The linear map from w and the groups' biases to a value for each of a problem's variables."""

    def __init__(self, samples: Samples, problem: Problem, threads: int) -> None:
        self.samples, self.problem, self.threads = samples, problem, threads
        self.groups = [slice(*ends) for ends in itertools.pairwise(problem.groups.tolist())]
        half, rows = len(problem.rows) // 2, problem.rows
        self._is_paired = (
            half > 0 and rows[0] == rows[half] and np.array_equal(rows[:half], rows[half:])
        )

    def values(self, point: Array) -> Array:
        """Aw + b, for the `point` (w, b)."""
        rows, d = self.problem.rows, self.samples.n_features
        if self._is_paired:  # regression has two variables for each row
            values = np.tile(self.samples.times(rows[: len(rows) // 2], point[:d], self.threads), 2)
        else:
            values = self.samples.times(rows, point[:d], self.threads)
        for group, bias in zip(self.groups, point[d:], strict=False):
            values[group] += bias
        return values

    def sums(self, beta: Array) -> Array:
        return np.array([beta[group].sum() for group in self.groups])

    def pull(self, beta: Array) -> Array:
        """(Aᵀβ, Σβ): the transpose of `values`."""
        return np.concatenate(
            [self.samples.combine(self.problem.rows, beta, self.threads), self.sums(beta)]
        )


class Stage:
    """Improves `point`, `errors` and `beta` in place. `step()` is asked before each Newton step.

    An `accuracy` above zero ends the stage once the Newton decrement is that share of the anchor's
    move, which is all that an augmented Lagrangian needs.
    """

    def __init__(self, point: Array, accuracy: float, step: Callable[[], Stop | None]) -> None:
        self._point, self._accuracy, self._step = point, accuracy, step

    def run(self, plane: Plane, loss: Smoothed, errors: Array, beta: Array) -> Stop | None:
        point, n, d = self._point, len(beta), plane.samples.n_features
        free, near, totals = np.zeros(n, bool), np.zeros(n, bool), plane.sums(plane.problem.start)
        respond(loss, errors, beta, free)
        wanted = max(NEAR_PER_FREE * int(np.count_nonzero(free)), FEWEST_NEAR)
        while True:
            pull = plane.pull(beta) - np.concatenate([point[:d], totals])
            if 2 * wanted > n:
                return self._newton(plane, loss, errors, beta, pull, np.inf)[0]
            distance = distances(loss, errors)
            reach = max(float(np.quantile(distance[:: n // SAMPLE + 1], wanted / n)), 0)
            near |= distance <= reach
            chosen, before = near.nonzero()[0], point.copy()
            part = Plane(plane.samples, plane.problem.take(chosen, beta), plane.threads)
            part_errors, part_beta = errors[chosen], beta[chosen]
            stop, is_done = self._newton(
                part,
                Smoothed(*(array[chosen] for array in loss)),
                part_errors,
                part_beta,
                pull,
                TRUST * reach,
            )
            errors -= plane.values(point - before)
            errors[chosen], beta[chosen] = part_errors, part_beta
            earlier = beta.copy()
            respond(loss, errors, beta, free)
            strayed = (beta != earlier) & ~near
            if stop or (is_done and not strayed.any()):
                return stop
            near |= strayed
            wanted = int(GROWTH * wanted)

    def _newton(
        self, plane: Plane, loss: Smoothed, errors: Array, beta: Array, pull: Array, leash: float
    ) -> tuple[Stop | None, bool]:
        """It is exact once a whole step leaves every β on the same piece.

        It is not done if an error has moved as far as the `leash` allows.
        """
        system = NewtonSystem(plane.samples, plane.problem, plane.threads)
        d = plane.samples.n_features
        free, moves = np.zeros(len(beta), bool), np.empty(len(beta))
        respond(loss, errors, beta, free)
        for _ in range(MOST_STEPS):
            if stop := self._step():
                return stop, False
            step = system.solve(free, loss.slope, pull)
            if not (decrement := inner(step, pull)) > 0:
                break
            change = plane.values(step)
            length = line_search(loss, errors, change, decrement, inner(step[:d], step[:d]))
            farthest = float(abs(change).max()) if leash < np.inf else 0.0
            is_held = length * farthest > leash
            length = leash / farthest if is_held else length
            change *= length
            errors -= change
            self._point += length * step
            np.negative(beta, out=moves)
            switched, anchor_move = respond(loss, errors, beta, free)
            moves += beta
            pull += plane.pull(moves)
            pull[:d] -= length * step[:d]
            if is_held:
                return None, False
            if (length == 1 and not switched) or decrement * max(
                length, 1
            ) <= self._accuracy * anchor_move:
                break
            if length != 1 and not switched and abs(change).max() <= 4 * EPS * abs(errors).max():
                break
        return None, True
