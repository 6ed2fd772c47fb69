"""Variables that keep only their own numbers, and pose their problem anew for each visit.

The targets, bounds and slopes are half of a block's memory, and take far less time to make again
than a pass over rows whose features are computed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit.solvers.svm.linear.variables import Variables

_DERIVED = ("posed", "aimed", "loss", "_inverse_sigma")


class ReposedVariables(Variables):
    """It has the `Variables` that `pose(*arguments)` returns, with a loss that is not squared."""

    def __init__(self, pose: Callable[..., Variables], *arguments: object) -> None:
        super().__init__(pose(*arguments).posed)
        self._best_beta = self._unrefined_beta = np.empty(0)  # each is set before it is read
        self._pose = pose
        self._arguments = arguments
        self._aim = 0.0
        self._sharpness: float | None = None  # during a stage

    def release(self) -> None:
        self.gram = None  # one for each block would outweigh the rows
        for name in _DERIVED:
            self.__dict__.pop(name, None)

    def __getattr__(self, name: str) -> Any:
        """Make again what was released. Python calls this only for an attribute that is absent."""
        if name not in _DERIVED:
            raise AttributeError(name)
        self.posed = self._pose(*self._arguments).posed
        self.aimed = self._aimed_at(self._aim)
        self.loss = None
        self._inverse_sigma = None
        if self._sharpness is not None:
            self._round_loss(self._sharpness)
        return vars(self)[name]

    def aim_at(self, aim: float) -> None:
        self._aim = aim
        super().aim_at(aim)

    def begin_stage(self, sharpness: float) -> None:
        self._anchor = self.beta
        self._sharpness = sharpness
        self.release()

    def end_stage(self) -> None:
        self._anchor = self.beta
        self._sharpness = None
        self.release()
