"""What the methods of a kernel machine are given: one problem, its kernel, and reusable memory."""

from typing import NamedTuple

from dualfit.kernels.matrix import KernelMatrix
from dualfit.runtime.arrays import Array
from dualfit.solvers.svm.linear.fit import LinearProblems
from dualfit.solvers.svm.problem import Problem, Settings
from dualfit.solvers.svm.smo.workspace import Workspace


class Task(NamedTuple):
    kernel: KernelMatrix
    problem: Problem
    settings: Settings
    workspace: Workspace
    part: int  # the problem's place in the progress of the fit
    residual: Array | None = None  # that of the problem's start, if it is known
    linear: LinearProblems | None = None  # what problems in the primal share, if it is prepared
