"""Iterative refinement: an inexact factor corrects x for as long as the corrections shrink.

The factor only has to make the steps converge. The answer is as accurate as the residual.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.monitor import Monitor

Residual = TypeVar("Residual")

REDUCTION = 0.5  # an error that no longer halves is at the level of rounding
MOST_STEPS = 30  # even the slowest steps that count as progress have then gained nine digits


class Refinement(NamedTuple, Generic[Residual]):
    """An iterate, with what was measured at it."""

    x: Array
    error: float
    residual: Residual
    steps: int  # the solves that went into x


def refinements(
    x: Array,
    measure: Callable[[Array], tuple[float, Residual]],
    correction: Callable[[Residual], Array],
    budget: Budget,
    most_steps: int = MOST_STEPS,
) -> Iterator[Refinement[Residual]]:
    """Yield x and its corrected successors, until they stall. The caller stops at its own goal.

    `measure` returns the error of an iterate, and its residual in whatever form `correction` needs.
    """
    monitor = Monitor(budget, patience=1, reduction=REDUCTION, most_steps=most_steps)
    for steps in itertools.count(1):
        error, residual = measure(x)
        yield Refinement(x, error, residual, steps)
        if monitor.check(error, steps=steps):
            return
        x = x + correction(residual)
