"""Scores that add up over batches of rows."""

import math
from dataclasses import dataclass, field

import numpy as np

from dualfit.runtime.arrays import Array


@dataclass(frozen=True)
class Errors:
    """The means and centred products of (truth, prediction), and the sum of squared errors."""

    count: int = 0
    means: Array = field(default_factory=lambda: np.zeros(2))
    products: Array = field(default_factory=lambda: np.zeros((2, 2)))
    squares: float = 0.0

    @classmethod
    def of(cls, truth: Array, predicted: Array) -> "Errors":
        if not len(truth):
            return cls()
        both = np.array([truth, predicted], float)
        centred = both - both.mean(axis=1, keepdims=True)
        squares = float(((both[0] - both[1]) ** 2).sum())
        return cls(len(truth), both.mean(axis=1), np.einsum("in,jn", centred, centred), squares)

    def __add__(self, other: "Errors") -> "Errors":
        count = self.count + other.count
        step = other.means - self.means
        share = other.count / max(count, 1)
        products = self.products + other.products + self.count * share * np.outer(step, step)
        return Errors(count, self.means + share * step, products, self.squares + other.squares)

    @property
    def mean_square(self) -> float:
        return self.squares / self.count

    @property
    def r_squared(self) -> float:
        return float(1 - self.squares / self.products[0, 0]) if self.products[0, 0] else math.nan

    @property
    def squared_correlation(self) -> float:
        (truth, both), (_, predicted) = self.products.tolist()
        return float(both / truth * both / predicted) if truth and predicted else math.nan

    def summary(self) -> dict[str, float]:
        return {"rows": self.count, "r2": self.r_squared, "rmse": self.mean_square**0.5}


@dataclass(frozen=True)
class Hits:
    """For each class: its rows, and how many of them were predicted right."""

    rows: Array | int = 0
    right: Array | int = 0

    @classmethod
    def of(cls, truth: Array, predicted: Array, n_classes: int) -> "Hits":
        """Count the hits. A truth of `n_classes` is a label that the model does not know."""
        right = truth[truth == predicted]
        return cls(*(np.bincount(rows, minlength=n_classes + 1) for rows in (truth, right)))

    def __add__(self, other: "Hits") -> "Hits":
        return Hits(self.rows + other.rows, self.right + other.right)

    @property
    def count(self) -> int:
        return int(np.sum(self.rows))

    def summary(self) -> dict[str, float]:
        rows = np.asarray(self.rows)
        right = np.asarray(self.right)
        return {
            "rows": self.count,
            "accuracy": float(right.sum() / self.count),
            "balanced_accuracy": float((right[rows > 0] / rows[rows > 0]).mean()),
            "commonest_share": float(rows.max() / self.count),
        }
