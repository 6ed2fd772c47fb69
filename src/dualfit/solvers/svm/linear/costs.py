"""What each method would cost, in about nanoseconds of one core."""

import math

from dualfit.data.samples import Samples
from dualfit.runtime import memory
from dualfit.runtime.budget import Budget

MATRIX_COPIES = 5
BLAS_RATE = 35  # multiply-adds in that time
DENSE_VALUE, SPARSE_VALUE, RANDOM_ROW = 0.35, 1.2, 25
PAIR_STEP = 3.5  # of SMO, for each variable of its block
# As a rule, by whether the loss is smooth:
NEWTON_STEPS = {True: 6, False: 50}
GRADIENT_STEPS = {True: 40, False: 200}  # within one of those
EARLY = 0.02  # of Newton's cost: before this, a rate says little
REGRET = 0.08
FIRST_STEP = 6  # times a later one, since all of its Gram matrix is new
SHORT_STEP = 0.1  # seconds, by which any solver may pass a deadline


def row_pass(samples: Samples) -> float:
    """Multiplying a row, and adding it."""
    return samples.row_length * (SPARSE_VALUE if samples.rows.is_sparse else DENSE_VALUE)


def visit(samples: Samples) -> float:
    return row_pass(samples) + RANDOM_ROW


def has_time_for_products(samples: Samples, budget: Budget) -> bool:
    """Of each row with each. A deadline cannot cut them short."""
    seconds = len(samples.squared_norms) ** 2 * samples.n_features / 2 / BLAS_RATE / 1e9
    return not budget.expired(reserve=4 * seconds)


def factored_step(samples: Samples, free: int) -> float:
    """A Newton step by Cholesky. About a quarter of the Gram matrix is new each time."""
    size = min(samples.n_features, free)
    if not memory.fits(8.0 * MATRIX_COPIES * size**2):
        return math.inf
    gram = (
        free
        * samples.row_length
        * (samples.row_length if samples.rows.is_sparse else size / BLAS_RATE)
    )
    is_known = samples.products is not None and size == free
    return size**3 / 6 / BLAS_RATE + 2 * size**2 + (0 if is_known else gram / 8)


def has_time_to_factor(samples: Samples, free: int, budget: Budget) -> bool:
    """Whether a Newton step by Cholesky, which a deadline cannot cut short, would end in time."""
    seconds = FIRST_STEP * factored_step(samples, free) / 1e9
    return not (SHORT_STEP < seconds < math.inf and budget.expired(reserve=seconds))


def gradient_step(samples: Samples, free: int) -> float:
    return free * (row_pass(samples) + 3) + 4 * samples.n_features + 20_000


def newton(samples: Samples, free: int, is_smooth: bool) -> float:
    """The whole of it."""
    iterative = GRADIENT_STEPS[is_smooth] * gradient_step(samples, free)
    step = min(factored_step(samples, free), iterative) + free * visit(samples) + 100_000
    return NEWTON_STEPS[is_smooth] * step


class Race:
    """A dual method is quick on easy problems, and can take for ever. Newton's is steady."""

    def __init__(self) -> None:
        self._history: list[tuple[float, float]] = []

    def is_lost(self, spent: float, violation: float, tol: float, rival: float) -> bool:
        """If its recent rate promises more than the `rival` costs: far more, early on."""
        least = min([violation] + [earlier for _, earlier in self._history[-1:]])
        past = [entry for entry in self._history if entry[0] <= 0.6 * spent]
        self._history.append((spent, least))
        if spent < EARLY * rival or not past:
            return False
        rate = math.log(past[-1][1] / least) / (spent - past[-1][0])
        return math.log(least / tol) > REGRET * rate * rival**2 / min(spent, rival)
