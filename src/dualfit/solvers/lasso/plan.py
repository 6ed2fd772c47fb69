"""Which methods solve a path of LASSO or elastic-net penalties, and in what order.

Penalties with no l1 part never come here, unless h ≥ 0: `elastic_net.py` gives them to ridge.
"""

from functools import partial

from dualfit.data.matrix import Costs
from dualfit.data.regression import Regression
from dualfit.solvers.lasso.batched_active_set import BatchedActiveSet, greatest_rank
from dualfit.solvers.lasso.gram_path import GramPath, gram_cost
from dualfit.solvers.lasso.problem import PathMethod, PathProblem
from dualfit.solvers.lasso.qr_active_set import QrActiveSet
from dualfit.solvers.lasso.support import SMALL_SUPPORT
from dualfit.solvers.lasso.working_set import WorkingSetPath

SMALL_RANK = 128  # a factor this large is built in less time than Python takes to ask for it
MANY_SOLUTIONS = 8  # from here on, a call for each costs more than setting up a batch
MOST_QR_COLUMNS = 500  # beyond, admitting one column a step takes too long
THIN = 0.5  # a density below which columns seldom overlap, so that descent converges quickly

# Working sets read the data a few times, once more for each target, and once in a few solutions.
FIRST_PASSES = 4
SOLUTIONS_PER_PASS = 4
PASS_SHARE = 2 / 3  # of `Costs.product`, since such a pass multiplies only by Aᵀ
TARGET_WORK = 6e7  # Python's share of one target's working sets, about a millisecond
GRAM_ENTRY_WORK = 400  # to allocate, add up and centre an entry of the whole Gram matrix

COLUMNS_PER_EPOCH = 8  # a factor of s columns costs about s / 8 epochs on the Gram matrix
SMALL_GRAM = 300  # columns, whose Gram matrix stays in the cache
GRAM_PER_STORED = 4  # beyond, a pass over the columns beats one over their Gram matrix
ACTIVE_SET_FACTORS = 6  # the active-set method costs about so many Cholesky factorisations
VALUE_WORK = 10  # a stored value's time in a pass over a working set, which is in the cache
UPDATES_PER_VALUE = (
    25_000  # updating a factor of s columns is as quick as descent on s³ / this values
)
DESCENT_PASSES = 200  # coordinate descent needs about so many, where it converges well


def plan(problem: PathProblem) -> list[PathMethod]:
    """List the methods in order. Each takes up the solutions that the last left uncertified."""
    regression = problem.regression
    penalties = problem.penalties
    costs = regression.design.costs
    # The active set's factor serves the next penalty too, unless l2 changes.
    gram_epochs = epochs_worth_a_factor if penalties.l2[0] != penalties.l2[-1] else no_epochs

    methods: list[PathMethod] = []
    solutions = len(penalties.l1) * regression.n_targets
    if problem.is_gram_given or prefers_gram(regression, costs, solutions):
        is_batch = solutions >= MANY_SOLUTIONS and greatest_rank(problem) <= SMALL_RANK
        if is_batch and not costs.round_trip:
            methods.append(BatchedActiveSet())
        else:
            methods.append(GramPath(gram_epochs))
    methods.append(WorkingSetPath(gram_epochs, partial(descent_passes, is_thin(costs))))
    if regression.design.n_columns <= MOST_QR_COLUMNS:
        methods.append(QrActiveSet())
    return methods


def prefers_gram(regression: Regression, costs: Costs, solutions: int) -> bool:
    """Tell whether the Gram matrix of all the columns costs less than working sets would."""
    if costs.round_trip:  # working sets would need many passes, and the columns in this process
        return True
    design = regression.design
    k = design.n_columns
    if k > SMALL_RANK and k * k > design.stored * regression.n_targets:  # larger than the data
        return False
    if is_thin(costs):  # working sets would first have to sort the values by column
        return True
    targets = regression.n_targets
    passes = FIRST_PASSES + targets + solutions // SOLUTIONS_PER_PASS
    working_sets = passes * PASS_SHARE * costs.product + targets * TARGET_WORK
    return gram_cost(regression, costs).work + GRAM_ENTRY_WORK * k * k <= working_sets


def is_thin(costs: Costs) -> bool:
    """Tell whether most of the matrix's entries are zeros that cost nothing."""
    return costs.density < THIN


def epochs_worth_a_factor(support_size: int) -> float:
    """Return the epochs that descent on a Gram matrix may take, to spare the support's factor."""
    return support_size / COLUMNS_PER_EPOCH if support_size > SMALL_SUPPORT else 0.0


def no_epochs(_support_size: int) -> float:
    """Allow no descent on a Gram matrix, where one factor serves the whole path."""
    return 0.0


def descent_passes(is_thin: bool, columns: int, stored: int, factored: int) -> float:
    """Return the passes that descent may make over a working set before the active set starts."""
    if factored and factored**3 < UPDATES_PER_VALUE * stored:
        return 0.0
    active_set_passes = ACTIVE_SET_FACTORS * columns**3 / 6 / (VALUE_WORK * stored)
    is_gram_large = columns * columns > GRAM_PER_STORED * stored
    is_descent_quicker = is_thin and active_set_passes > DESCENT_PASSES
    if columns > SMALL_GRAM and (is_gram_large or is_descent_quicker):
        return DESCENT_PASSES + active_set_passes
    return 0.0
