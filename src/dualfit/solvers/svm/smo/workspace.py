"""Memory for blocks, which is kept from one problem to the next."""

import threading

from dualfit.kernels.matrix import KernelMatrix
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
