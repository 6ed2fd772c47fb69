"""The variables that may still move, and the choice of the next block among them."""

import itertools

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.solvers.svm.problem import Problem

KEPT_SHARE = 0.6  # of a block, for the last block's free variables, which prevents zigzag
LOW_YIELD = 0.35  # if less of a block moved, its variables were too alike


class ActiveSet:
    """`problem` is the whole problem's part in `variables`; its `start` is their current β."""

    def __init__(self, whole: Problem, beta: Array, residual: Array) -> None:
        self._whole = whole
        self.beta = beta.copy()
        self.variables = np.arange(len(beta))
        self.residual = residual.copy()
        self.problem = whole.take(self.variables, beta)
        self._kept = np.empty(0, np.int64)
        self._yield = 1.0
        self._random = np.random.default_rng(0)

    def __len__(self) -> int:
        return len(self.variables)

    def _groups(self) -> list[slice]:
        return [slice(a, b) for a, b in itertools.pairwise(self.problem.groups.tolist()) if a < b]

    def measure(self) -> float:
        """Find the worst violation that each variable is part of, by rising and by falling."""
        problem = self.problem
        self._rise = np.where(problem.start < problem.upper, self.residual, -np.inf)
        self._fall = np.where(problem.start > problem.lower, -self.residual, -np.inf)
        for group in self._groups():
            top = self._rise[group].max()
            bottom = -self._fall[group].max()
            self._rise[group] -= bottom
            self._fall[group] += top
        return max(float(self._rise.max()), 0.0)

    def violators(self) -> Array:
        return (self._rise > 0) | (self._fall > 0)

    def shrink(self, stay: Array) -> None:
        self._kept = (np.cumsum(stay) - 1)[self._kept[stay[self._kept]]]
        self.variables = self.variables[stay]
        self.residual = self.residual[stay]
        self._rise = self._rise[stay]
        self._fall = self._fall[stay]
        self.problem = self._whole.take(self.variables, self.beta)

    def choose(self, size: int) -> Array:
        """Take the last block's free variables, and each group's worst violators on both sides."""
        groups = self._groups()
        chosen = np.zeros(len(self), bool)
        kept = self._kept[: int(KEPT_SHARE * size)]
        half = self._rise.max() / 2
        count = (size - len(kept)) // (2 * len(groups))
        chosen[kept] = True
        for group, violations in itertools.product(groups, (self._rise, self._fall)):
            candidates = np.flatnonzero((violations[group] > 0) & ~chosen[group])
            if (extra := len(candidates) - count) > 0:
                score = violations[group][candidates]
                if self._yield < LOW_YIELD:
                    # The very worst are neighbours, whom a few steps satisfy together.
                    # Draw at random from all that are at least half as bad.
                    score = np.minimum(score, half) * (1 + self._random.random(len(score)) / 100)
                candidates = candidates[np.argpartition(score, extra)[extra:]]
            chosen[group][candidates] = True
        return np.flatnonzero(chosen)

    def place(self, chosen: Array, beta: Array) -> None:
        """Set some of the active variables. The caller updates the residual."""
        self.problem.start[chosen] = beta
        self.beta[self.variables[chosen]] = beta

    def move(self, chosen: Array, beta: Array, free: Array) -> None:
        self._yield = float(np.mean(beta != self.problem.start[chosen]))
        self.place(chosen, beta)
        self._kept = self._random.permutation(chosen[free])
