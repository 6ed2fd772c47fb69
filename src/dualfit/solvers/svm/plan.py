"""Choose the methods for the problems of a kernel machine."""

from typing import NamedTuple

from dualfit.kernels.matrix import KernelMatrix
from dualfit.kernels.stored import COSTLY_ENTRY
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS
from dualfit.solvers.loop import Method
from dualfit.solvers.svm.iterates import Candidate
from dualfit.solvers.svm.methods import SMO, Decomposition, Primal
from dualfit.solvers.svm.smo.block import LARGEST_BLOCK, POLISHED_SIZE
from dualfit.solvers.svm.task import Task

HARMLESS_ROUNDING = 1e-7  # of the margin: SMO's rounding must stay far below any usual tolerance
WEIGHT_BYTES = 32  # for each feature of each problem, since the primal's w is dense


class Workload(NamedTuple):
    """Problems that share a kernel. Either all are solved in the primal, or none is."""

    kernel: KernelMatrix
    n_problems: int
    largest_size: int  # in variables
    largest_bound: float  # of any |β|
    request: str  # for a linear kernel: "auto", "dual" or "primal"


def plan(workload: Workload, size: int) -> list[Method[Task, Candidate]]:
    """List the methods for one of the problems, which has `size` variables."""
    dual = SMO() if size <= LARGEST_BLOCK else Decomposition()
    if not workload.kernel.is_linear:
        return [dual]
    if workload.request == "dual":
        return [dual, Primal()]  # units that drown the rows' products do no harm in the primal
    if workload.request == "primal" or _suits_primal(workload):
        return [Primal()]
    return [dual]


def _suits_primal(workload: Workload) -> bool:
    """With a linear kernel, SMO suits only problems that are small and well scaled."""
    kernel = workload.kernel
    size = workload.largest_size
    rounding = EPS * float(kernel.magnitudes.max()) ** 2 * size * workload.largest_bound
    if not rounding < HARMLESS_ROUNDING:
        return True
    is_costly = kernel.entry_work >= COSTLY_ENTRY
    if size <= POLISHED_SIZE and not is_costly:
        return False
    n_features = kernel.samples.n_columns
    is_large = size > LARGEST_BLOCK or n_features > size or is_costly
    return is_large and memory.fits(WEIGHT_BYTES * workload.n_problems * n_features)
