"""Choose the methods of kernel ridge: the kernel or its features, and then how to solve on it."""

import numpy as np

from dualfit.kernels.polynomial import Polynomial
from dualfit.runtime.arrays import EPS, EPS_SINGLE
from dualfit.solvers.kernel_ridge.certificate import NEAR
from dualfit.solvers.kernel_ridge.conjugate_gradients import KernelConjugateGradients
from dualfit.solvers.kernel_ridge.direct import (
    KernelCholesky,
    KernelCholeskySingle,
    KernelEigenvectors,
)
from dualfit.solvers.kernel_ridge.feature_ridge import ExplicitFeatures, FeaturesByQR
from dualfit.solvers.kernel_ridge.kernel_expansion import KernelExpansion
from dualfit.solvers.kernel_ridge.problem import Fitted, KernelData, Problem
from dualfit.solvers.kernel_ridge.system import Constant, KernelSystem, Solution
from dualfit.solvers.loop import Method

FACTORED_PENALTIES = 8  # an eigendecomposition costs about this many Cholesky factors
FEWEST_STEPS = 30  # conjugate gradients rarely need fewer, so they get no shorter trial
ENTRY_WORK = 100  # for each value of K: what forming it costs beyond the trial's own products
FEWEST_SINGLE_ROWS = 1024  # on fewer, the steps of refinement cost what a float32 factor saves
SINGLE_ROWS_PER_WORK = 15  # the same, for each multiply-add that those steps spend on a value
SINGLE_ROUNDING = 0.003  # of λ: about what a step of refinement then leaves of the error
HARMLESS_ROUNDING = 1e-7  # eps times the condition number
QUICK_ROWS_PER_TERM = 4  # with so many, ridge on the monomials is the quicker
FEWEST_QUICK_ROWS = 200  # on fewer, the kernel too takes about a millisecond
MOST_QUICK_TERMS = 1000  # with more, conjugate gradients on the kernel may well be quicker
CROWDED_ROWS_PER_TERM = 2  # with so many, the polynomial cannot interpolate, and residuals remain
FREE_TERMS = 100  # so few cost about a millisecond, so any risk of rounding is reason enough


def plan(problem: Problem) -> list[Method[Problem, Fitted]]:
    """List the methods. A kernel's own features also serve wherever its precision is the limit."""
    if not problem.data.has_features:
        return [KernelExpansion(system_plan)]
    if prefers_features(problem.data, problem.lam.min()):
        return [ExplicitFeatures(), FeaturesByQR()]
    return [KernelExpansion(system_plan), ExplicitFeatures(), FeaturesByQR()]


def system_plan(system: KernelSystem) -> list[Method[KernelSystem, Solution]]:
    """List the methods on the kernel. The last stands in if time or memory forbids a factor."""
    factors: list[Method[KernelSystem, Solution]] = [KernelEigenvectors()]
    if system.n_penalties <= FACTORED_PENALTIES:
        factors.insert(0, KernelCholesky())
    if not system.is_definite:
        return [*factors, Constant()]
    if _suits_single(system):
        factors.insert(0, KernelCholeskySingle())
    steps = _steps_worth_a_factor(system)
    trial = [KernelConjugateGradients(steps, rival=factors[0])] if steps >= FEWEST_STEPS else []
    return [*trial, *factors, KernelConjugateGradients()]


def _suits_single(system: KernelSystem) -> bool:
    A = system.A
    if system.n_penalties > 1 or A.kernel.is_remote:
        return False
    if A.n < max(FEWEST_SINGLE_ROWS, SINGLE_ROWS_PER_WORK * A.step_work(len(system.lam)) / A.n**2):
        return False
    return bool(EPS_SINGLE * np.linalg.norm(A.diagonal) <= SINGLE_ROUNDING * system.lam[0])


def _steps_worth_a_factor(system: KernelSystem) -> float:
    A = system.A
    solutions = len(system.lam)
    factor_work = min(system.n_penalties, FACTORED_PENALTIES) * A.n**3 / 6 + ENTRY_WORK * A.n**2
    return float(factor_work / A.step_work(solutions))


def prefers_features(data: KernelData, least_alpha: float) -> bool:
    """Tell whether the kernel has features that are clearly the quicker, or is itself hopeless."""
    if data.polynomial is None:
        return data.has_features
    return _prefers_monomials(data.polynomial, least_alpha, data.choice.device)


def _prefers_monomials(polynomial: Polynomial, least_alpha: float, device: str) -> bool:
    n = len(polynomial.weights)
    terms = polynomial.n_terms
    is_at_risk = polynomial.worst_rounding > HARMLESS_ROUNDING * least_alpha
    is_quick = n >= FEWEST_QUICK_ROWS and terms <= min(n // QUICK_ROWS_PER_TERM, MOST_QUICK_TERMS)
    if polynomial.may_overflow or (is_quick and (device == "cpu" or is_at_risk)):
        return True
    if not is_at_risk or n < CROWDED_ROWS_PER_TERM * terms:
        return False
    # Each a is a residual over alpha, so rounding K hides eps · K / alpha of the objective.
    typical = float(np.median(polynomial.weights * polynomial.diagonal))
    return bool(terms <= FREE_TERMS or EPS * typical > NEAR * least_alpha)
