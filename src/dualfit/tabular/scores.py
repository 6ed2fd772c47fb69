"""Scores that add up over batches of rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.tabular.report import Report


@dataclass(frozen=True)
class Errors:
    """The means and centred products of (truth, prediction), and the sums of the errors."""

    count: int = 0
    means: Array = field(default_factory=lambda: np.zeros(2))
    products: Array = field(default_factory=lambda: np.zeros((2, 2)))
    squares: float = 0.0
    sizes: float = 0.0

    @classmethod
    def of(cls, truth: Array, predicted: Array) -> "Errors":
        if not len(truth):
            return cls()
        both = np.array([truth, predicted], float)
        centred = both - both.mean(axis=1, keepdims=True)
        errors = both[0] - both[1]
        return cls(
            count=len(truth),
            means=both.mean(axis=1),
            products=np.einsum("in,jn", centred, centred),
            squares=float((errors**2).sum()),
            sizes=float(abs(errors).sum()),
        )

    def __add__(self, other: "Errors") -> "Errors":
        count = self.count + other.count
        step = other.means - self.means
        share = other.count / max(count, 1)
        products = self.products + other.products + self.count * share * np.outer(step, step)
        means = self.means + share * step
        return Errors(
            count, means, products, self.squares + other.squares, self.sizes + other.sizes
        )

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

    def summary(self) -> Report:
        return {
            "rows": self.count,
            "r2": self.r_squared,
            "rmse": self.mean_square**0.5,
            "mae": self.sizes / self.count,
        }


@dataclass(frozen=True)
class Hits:
    """For each class: its rows, the rows that were given it, and those that were so rightly.

    A last entry counts the labels that the model does not know.
    """

    names: Sequence[str]
    rows: Array
    given: Array
    right: Array

    @classmethod
    def of(cls, truth: Array, predicted: Array, names: Sequence[str]) -> "Hits":
        """Count the hits. A truth of `len(names)` is a label that the model does not know."""
        right = truth[truth == predicted]
        counts = (np.bincount(rows, minlength=len(names) + 1) for rows in (truth, predicted, right))
        return cls(names, *counts)

    def __add__(self, other: "Hits") -> "Hits":
        return Hits(
            self.names, self.rows + other.rows, self.given + other.given, self.right + other.right
        )

    @property
    def count(self) -> int:
        return int(self.rows.sum())

    def summary(self) -> Report:
        """Give NaN for the precision of a class that is never predicted, or a recall of no rows."""
        with np.errstate(invalid="ignore"):
            precisions = self.right / self.given
            recalls = self.right / self.rows
        return {
            "rows": self.count,
            "accuracy": float(self.right.sum() / self.count),
            "balanced_accuracy": float(np.nanmean(recalls)),
            "commonest_share": float(self.rows.max() / self.count),
            "classes": {
                name: {
                    "rows": int(self.rows[k]),
                    "precision": float(precisions[k]),
                    "recall": float(recalls[k]),
                }
                for k, name in enumerate(self.names)
            },
        }
