"""A fitted kernel model: a function with one or more outputs, and an intercept for each.

Estimators, searches and LIBSVM's commands all predict through `KernelModel`. What differs between
kernels is only the form in which the `Function` is quickest and most exact.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.lanes import padded
from dualfit.runtime.threads import parallel_map, split

#: Turns the values of some rows, with one line for each output, into one result for each row.
Finish = Callable[[Array], Array]

CHUNK_VALUES = 2**19  # features or outputs that one task holds


class Block(NamedTuple):
    """A function's work on a run of rows. Each array has a column for each of those."""

    rows: slice
    K: Array  # a line for each of its vectors
    values: Array  # a line for each of its outputs


class Function(ABC):
    """x ↦ Σⱼ coefficients[j] K(vectors[j], x), however it is stored."""

    @abstractmethod
    def __call__(
        self, X: Any, finish: Finish, threads: int, threshold: float | None = None
    ) -> Array:
        """Return `finish(values)`, a chunk of rows at a time.

        Given a `threshold`, a value is only sure to be on the right side of it.
        """

    def on_device(self, device: str) -> "Function":
        """Return the same function on a GPU, if that is asked for and can help."""
        return self


class KernelModel(NamedTuple):
    function: Function
    intercepts: Array

    def evaluate(
        self, X: Any, finish: Finish, threads: int, device: str = "cpu", only_sign: bool = False
    ) -> Array:
        """Return `finish(decision values)`. If `only_sign` matters, they may be less exact."""

        def checked_finish(values: Array) -> Array:
            values += self.intercepts[:, None]
            if not np.isfinite(values).all():
                raise ValueError("X holds values so large that the kernel overflows.")
            return finish(values)

        threshold = -self.intercepts[0] if only_sign and len(self.intercepts) == 1 else None
        return self.function.on_device(device)(X, checked_finish, threads, threshold)


def in_chunks(
    values: Callable[[slice], Array], tasks: list[slice], width: int, finish: Finish, threads: int
) -> Array:
    """Return `finish(values(part))` for all rows, in parts that fit at this `width`."""
    n = tasks[-1].stop
    if (tasks[0].stop - tasks[0].start) * width > CHUNK_VALUES:
        tasks = split(n, n * width // CHUNK_VALUES + 1, padded(1, np.float32))
    results = parallel_map(lambda part: finish(values(part)), tasks, threads)
    return results[0] if len(results) == 1 else np.concatenate(results)
