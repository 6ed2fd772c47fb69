"""Choose the methods for a linear SVM, and whether its problems should share the rows' products."""

from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import DataMatrix
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS
from dualfit.runtime.budget import Budget
from dualfit.solvers.svm.linear import costs
from dualfit.solvers.svm.linear.methods import (
    SMO,
    Constant,
    DistributedNewton,
    DualCoordinateDescent,
    LinearMethod,
    SampledNewtonStages,
    SemismoothNewton,
)
from dualfit.solvers.svm.linear.plane import FEW_FEATURES
from dualfit.solvers.svm.linear.primal_dual import EXACT_SIZE
from dualfit.solvers.svm.linear.task import LinearTask, Loss

# Coordinate descent seldom visits the rows fewer times, so a cheaper Newton's method goes first.
FEWEST_EPOCHS = {True: 15, False: 60}  # by whether the loss is squared
FEWEST_WARM_EPOCHS = 5  # the same on a working set, which starts near its optimum
MOST_ROUNDING = 1e-6  # of a margin: beyond it, some columns' units drown the others in AAᵀ
ROWS_PER_FEATURE = 4  # with more, the free rows outnumber the features, and AAᵀ is of no use
EASY_ROWS_PER_FEATURE = 2  # the same, where few Newton steps or no SMO would use it
MOST_PRODUCT_ROWS = 12_000  # the products of more take as long as a thousand passes over X
FEWEST_CHUNKED = 5  # with fewer classes, most rows are near some margin
FEWEST_NARROW_CHUNKED = 20  # Newton's method on few features takes only some passes, in order
WIDE = 2  # dense features for each row: then every row supports, and AAᵀ serves all the machines
PRODUCTS_TIME_SHARE = 0.5  # of the time that is left: a deadline cannot cut them short


def plan(task: LinearTask) -> list[LinearMethod]:
    """List the methods in order. A dual method hands over to Newton's when it proves slow."""
    if task.has_constant_solution:
        return [Constant()]
    if task.matrix.feature_map is not None:
        return [SampledNewtonStages(task.matrix.feature_map), DistributedNewton()]
    if task.matrix.costs.round_trip:
        return [DistributedNewton()]
    matrix, _, _ = task.in_memory()
    n = task.census.size
    has_products = task.row_products is not None
    if matrix.tiny is not None:  # here Python's time counts, and descent takes the least of it
        is_sparse_and_wide = matrix.costs.density < 1 and matrix.n_columns > n // 2
        tries_descent = is_sparse_and_wide and not task.is_squared
    else:
        rounding = EPS * matrix.row_squares.max() * n * task.census.largest_price
        if has_products and len(task.totals) and rounding < MOST_ROUNDING:
            return [SMO(), SemismoothNewton()]
        newton = costs.NEWTON_STEPS[task.is_squared] * costs.factored_step(matrix, n, has_products)
        epochs = FEWEST_EPOCHS[task.is_squared] if task.start is None else FEWEST_WARM_EPOCHS
        tries_descent = newton >= epochs * n * costs.visit(matrix)
    return [DualCoordinateDescent(), SemismoothNewton()] if tries_descent else [SemismoothNewton()]


def wants_chunking(matrix: DataMatrix, n_machines: int) -> bool:
    """Tell whether the machines of so many classes should be fitted on working sets of rows."""
    n, d = matrix.n_rows, matrix.n_columns
    if matrix.costs.round_trip or n <= EXACT_SIZE:
        return False
    if matrix.costs.density == 1 and d >= WIDE * n:
        return False
    return n_machines >= (FEWEST_NARROW_CHUNKED if d < FEW_FEATURES else FEWEST_CHUNKED)


def wants_row_products(matrix: LocalMatrix, loss: Loss, n_problems: int, budget: Budget) -> bool:
    """Tell whether AAᵀ, made once for all the problems, saves more than it costs."""
    n = matrix.n_rows
    is_easy = (loss.is_squared and n_problems == 1) or not loss.has_bias
    rows_per_feature = EASY_ROWS_PER_FEATURE if is_easy else ROWS_PER_FEATURE
    if n > min(rows_per_feature * matrix.n_columns, MOST_PRODUCT_ROWS) or len(matrix.heavy):
        return False
    if matrix.tiny is not None:
        return 2 * matrix.n_columns > n
    has_room = memory.fits(16.0 * (matrix.threads + 1) * n * n)
    has_time = budget.affords(costs.row_products(matrix) / PRODUCTS_TIME_SHARE)
    return matrix.costs.density == 1 and has_room and has_time
