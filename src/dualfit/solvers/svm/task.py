"""What the methods of a kernel machine are given: one problem, its kernel, and reusable memory."""

import threading
from typing import NamedTuple

from dualfit.kernels.matrix import KernelMatrix
from dualfit.runtime.arrays import Array
from dualfit.solvers.svm.linear.fit import LinearProblems
from dualfit.solvers.svm.problem import Problem, Settings
from dualfit.solvers.svm.smo.block import BlockSolver


class Workspace:
    """Keeps each thread's block solver, so that problems in turn share memory and kernel rows."""

    def __init__(self, kernel: KernelMatrix, capacity: int) -> None:
        self._kernel = kernel
        self._capacity = capacity
        self._local = threading.local()

    def block(self, n_groups: int) -> BlockSolver:
        """Return the calling thread's solver for problems of so many groups."""
        blocks = vars(self._local).setdefault("blocks", {})
        if n_groups not in blocks:
            blocks[n_groups] = BlockSolver(self._kernel, self._capacity, n_groups)
        return blocks[n_groups]


class Task(NamedTuple):
    kernel: KernelMatrix
    problem: Problem
    settings: Settings
    workspace: Workspace
    part: int  # the problem's place in the progress of the fit
    residual: Array | None = None  # that of the problem's start, if it is known
    linear: LinearProblems | None = None  # what problems in the primal share, if it is prepared
