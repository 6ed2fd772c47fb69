"""Choose the methods of a ridge or least-squares problem, in the order in which to try them."""

import math

from dualfit.data.mapped import FeatureMap
from dualfit.data.matrix import DataMatrix
from dualfit.data.regression import is_wide
from dualfit.runtime import memory
from dualfit.solvers.least_squares import Fit
from dualfit.solvers.loop import Method
from dualfit.solvers.ridge.cholesky import PrimalCholesky, PrimalCholeskyFloat32
from dualfit.solvers.ridge.conjugate_gradients import ConjugateGradients
from dualfit.solvers.ridge.dual_cholesky import DualCholesky, DualCholeskyFloat32
from dualfit.solvers.ridge.dual_eigenvectors import DualEigenvectors
from dualfit.solvers.ridge.generalised_svd import GeneralisedSVD
from dualfit.solvers.ridge.problem import Problem, factor_cost
from dualfit.solvers.ridge.row_basis import RowBasis, RowBasisCholesky, RowBasisQR
from dualfit.solvers.ridge.sketch import BlockwiseCholesky, SketchedConjugateGradients

NEARLY_SQUARE = 1.5  # columns for each row, up to which a row basis saves less than it costs
SMALL_VALUES = 10**5  # up to here QR, which is the more exact basis, takes milliseconds
FEWEST_STEPS = 150  # conjugate gradients rarely need fewer, so they get no shorter trial
SKETCHED_STEPS = 6  # cost as much as the dozen usual ones, most of which are in float32
BATCHED_SHARE = 0.25  # of a step's time, for each further solution that shares its pass
# A float32 Gram matrix takes half the time, but its refinement needs passes over the data.
FLOAT32_SIZE = 400  # from here on, it saves more than those cost
FLOAT32_SIZE_PER_SOLUTION = 50  # since each solution adds to every pass
FLOAT32_WORK = 2e9  # a smaller one saves too few milliseconds to be worth holding on to the rows
FLOAT32_ASPECT = 1.2  # a squarer design is rarely conditioned well enough

Methods = list[Method[Problem, Fit]]


def plan(problem: Problem) -> Methods:
    """Factor on the shorter side. Conjugate gradients stand in if time or memory forbids it."""
    design = problem.data.design
    if design.feature_map is not None:
        return _mapped(problem, design.feature_map)
    if not is_wide(design.n_rows, design.n_columns):
        return [*_trial(problem, PrimalCholesky()), *_primal(problem), ConjugateGradients()]
    methods = [*_trial(problem, DualCholesky()), *_dual(problem)]
    if design.costs.density < 1 and design.n_columns <= NEARLY_SQUARE * design.n_rows:
        methods += [*_trial(problem, GeneralisedSVD()), *_primal(problem)]
    else:
        for basis in row_bases(design):
            methods += [*_trial(problem, basis), basis]
    return [*methods, ConjugateGradients()]


def _mapped(problem: Problem, feature_map: FeatureMap) -> Methods:
    """A sample's preconditioner gets as many passes as the whole Gram matrix would cost."""
    design = problem.data.design
    step = design.costs.product + 2 * design.stored * (len(problem.lam) - 1)
    spared = design.costs.gram * (1 - feature_map.sample_size / design.n_rows)
    trial = [SketchedConjugateGradients(feature_map, math.ceil(2 * spared / step))]
    return [*(trial if spared >= SKETCHED_STEPS * step else []), BlockwiseCholesky(feature_map)]


def _primal(problem: Problem) -> Methods:
    if not problem.has_one_penalty:
        return [GeneralisedSVD()]
    if _float32_pays(problem):
        return [PrimalCholeskyFloat32(), PrimalCholesky(), GeneralisedSVD()]
    return [PrimalCholesky(), GeneralisedSVD()]


def _dual(problem: Problem) -> Methods:
    if not problem.data.penalty.all():  # AP⁻¹Aᵀ does not exist
        return []
    if not problem.has_one_penalty:
        return [DualEigenvectors()]
    return [DualCholeskyFloat32(), DualCholesky()] if _float32_pays(problem) else [DualCholesky()]


def row_bases(design: DataMatrix) -> list[RowBasis]:
    """List the methods for a wide problem that the dual cannot carry."""
    if design.n_rows * design.n_columns <= SMALL_VALUES:
        return [RowBasisQR()]
    return [RowBasisCholesky(), RowBasisQR()]


def _trial(problem: Problem, rival: Method[Problem, Fit]) -> Methods:
    """Give conjugate gradients as long as the `rival` would take, where passes are cheap."""
    costs = problem.data.design.costs
    if problem.data.comes_with_gram or (costs.density >= 1 and not costs.round_trip):
        return []
    step_work = costs.product * (1 + (len(problem.lam) - 1) * BATCHED_SHARE)
    steps = int(rival.cost(problem).work / step_work)
    if costs.round_trip:  # such data come without their Gram matrix only if it is too large to send
        steps = max(steps, FEWEST_STEPS)
    return [ConjugateGradients(steps, rival)] if steps >= FEWEST_STEPS else []


def _float32_pays(problem: Problem) -> bool:
    design = problem.data.design
    short, long = sorted((design.n_rows, design.n_columns))
    if short < max(FLOAT32_SIZE, FLOAT32_SIZE_PER_SOLUTION * len(problem.lam)):
        return False
    costs = design.costs
    is_matrix_product = (
        costs.density >= 1 and not costs.round_trip and not problem.data.comes_with_gram
    )
    return is_matrix_product and costs.gram >= FLOAT32_WORK and long >= FLOAT32_ASPECT * short


def steps_worth_a_factor(design: DataMatrix) -> float:
    """Count the steps of conjugate gradients that are worth trying in place of one factor."""
    cost = factor_cost(design)
    if not memory.fits(cost.memory):
        return math.inf
    return cost.work / design.costs.product if design.costs.density < 1 else 0
