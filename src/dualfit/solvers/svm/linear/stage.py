"""Minimise one smoothed primal by Newton's method.

Once the rounded part of the hinge is narrow, most variables lie far from it. Newton's method then
runs on the nearest only, and one pass over the rest checks that they have stayed put.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from dualfit.data.samples import Samples
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.svm.linear import small
from dualfit.solvers.svm.linear.newton import FEW_FEATURES, NewtonSystem, indicators
from dualfit.solvers.svm.linear.smoothed import (
    LEASHED,
    UNFINISHED,
    Iterate,
    Smoothed,
    advance,
    distances,
    respond,
)
from dualfit.solvers.svm.problem import Problem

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
        self.matrix: Array | None = None
        if samples.small is not None and samples.n_features < FEW_FEATURES:
            E = indicators(problem, np.arange(len(rows)))
            self.matrix = np.concatenate([samples.small[rows], E], axis=1)
        self._is_paired = (
            half > 0 and rows[0] == rows[half] and np.array_equal(rows[:half], rows[half:])
        )

    def values(self, point: Array) -> Array:
        """Aw + b, for the `point` (w, b)."""
        if self.matrix is not None:
            return self.matrix[:, : len(point)] @ point
        rows, d = self.problem.rows, self.samples.n_features
        if self._is_paired:  # regression has two variables for each row
            values = self.samples.matmul(rows[: len(rows) // 2], point[:d], self.threads)
            values = np.concatenate([values, values])
        else:
            values = self.samples.matmul(rows, point[:d], self.threads)
        for group, bias in zip(self.groups, point[d:], strict=False):
            values[group] += bias
        return values

    def sums(self, beta: Array) -> Array:
        return np.array([beta[group].sum() for group in self.groups])

    def pull(self, beta: Array) -> Array:
        """(Aᵀβ, Σβ): the transpose of `values`."""
        if self.matrix is not None:
            return beta @ self.matrix
        return np.concatenate(
            [self.samples.combine(self.problem.rows, beta, self.threads), self.sums(beta)]
        )


@dataclass
class Allowance:
    """Of steps and of time."""

    taken: int
    most: float
    budget: Budget

    def end(self) -> Status | None:
        return (
            Status.STEP_LIMIT
            if self.taken >= self.most
            else Status.TIME_LIMIT
            if self.budget.expired()
            else None
        )


class Stage:
    """Improves `point`, `errors` and `beta` in place.

    An `accuracy` above zero ends the stage once the Newton decrement is that share of the anchor's
    move, which is all that an augmented Lagrangian needs.
    """

    def __init__(self, point: Array, accuracy: float, allowance: Allowance) -> None:
        self._point, self._accuracy, self._allowance = point, accuracy, allowance

    def run(self, plane: Plane, loss: Smoothed, errors: Array, beta: Array) -> Status | None:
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
    ) -> tuple[Status | None, bool]:
        """It is not done if an error has moved as far as the `leash` allows."""
        free, allowance, outcome = np.zeros(len(beta), bool), self._allowance, UNFINISHED
        respond(loss, errors, beta, free)
        now = Iterate(self._point, plane.samples.n_features, pull, errors, beta, free)
        if (B := plane.matrix) is not None and not allowance.end():
            (n, size), most = B.shape, int(min(MOST_STEPS, allowance.most - allowance.taken))
            room = np.empty((size, n)), np.empty((size, size)), np.empty(size), np.empty(n)
            steps, outcome = small.minimise(B, loss, now, self._accuracy, leash, most, room)
            allowance.taken += steps
            if outcome != UNFINISHED:
                return None, outcome != LEASHED
        system = NewtonSystem(plane.samples, plane.problem, plane.threads)
        for _ in range(MOST_STEPS):
            if stop := allowance.end():
                return stop, False
            allowance.taken += 1
            step = system.solve(free, loss.slope, pull, allowance.budget)
            change = plane.values(step)
            if (outcome := advance(loss, now, step, change, self._accuracy, leash)) != UNFINISHED:
                break
            pull += plane.pull(change)
        return None, outcome != LEASHED
