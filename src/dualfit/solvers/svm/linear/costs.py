"""What the linear SVM's methods would take, in the multiply-adds of `runtime/cost.py`."""

import math

from dualfit.data.local import LocalMatrix
from dualfit.runtime import memory
from dualfit.runtime.cost import WORK_PER_NANOSECOND

# Measured times.
RANDOM_ROW = 25 * WORK_PER_NANOSECOND  # waiting for a row that is visited out of order
PAIR_STEP = 3.5 * WORK_PER_NANOSECOND  # of SMO, for each variable of its block
MATRIX_ENTRY = 2 * WORK_PER_NANOSECOND  # copying and scaling an entry of the Newton system
ROW_VECTORS = 3 * WORK_PER_NANOSECOND  # the vectors of conjugate gradients, for each row
FEATURE_VECTORS = 4 * WORK_PER_NANOSECOND  # and for each feature
GRADIENT_STEP_PYTHON = 20_000 * WORK_PER_NANOSECOND
NEWTON_STEP_PYTHON = 100_000 * WORK_PER_NANOSECOND

MATRIX_COPIES = 5  # of the Newton system, at the worst moment of a step
NEW_GRAM_SHARE = (
    1 / 8
)  # about a quarter of the free rows are new each step, and half of each counts
FIRST_STEP = 6  # times a later one, since all of its Gram matrix is new
# The usual numbers of steps on the benchmarks, by whether the loss is squared.
NEWTON_STEPS = {True: 6, False: 50}
NEWTON_PASSES = {True: 6, False: 20}  # over all the variables; the other steps are screened
GRADIENT_STEPS = {True: 40, False: 200}  # of conjugate gradients, within one Newton step


def visit(matrix: LocalMatrix) -> float:
    """Return the work of one step of coordinate descent."""
    return matrix.costs.row + RANDOM_ROW


def row_products(matrix: LocalMatrix) -> float:
    """Return the work of multiplying each row with each."""
    return matrix.n_rows**2 * matrix.n_columns / 2


def factored_step(matrix: LocalMatrix, free: int, has_products: bool) -> float:
    """Return the work of a Newton step by Cholesky, with so many `free` variables."""
    size = min(matrix.n_columns, free)
    if not memory.fits(8.0 * MATRIX_COPIES * size**2):
        return math.inf
    factor = size**3 / 6 + MATRIX_ENTRY * size**2
    if has_products and size == free:
        return factor
    return factor + NEW_GRAM_SHARE * matrix.gram_work(free)


def gradient_step(matrix: LocalMatrix, free: int) -> float:
    """Return the work of one step of conjugate gradients."""
    on_rows = free * (matrix.costs.row + ROW_VECTORS)
    return on_rows + FEATURE_VECTORS * matrix.n_columns + GRADIENT_STEP_PYTHON


def newton(
    matrix: LocalMatrix, size: int, free: int, is_squared: bool, has_products: bool
) -> float:
    """Return the work of all the steps of Newton's method, on so many variables and `free` ones."""
    factored = factored_step(matrix, free, has_products)
    iterative = GRADIENT_STEPS[is_squared] * gradient_step(matrix, free)
    step = min(factored, iterative) + free * visit(matrix) + NEWTON_STEP_PYTHON
    return NEWTON_STEPS[is_squared] * step + NEWTON_PASSES[is_squared] * size * visit(matrix)
