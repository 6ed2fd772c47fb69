"""Kernel ridge as an expansion f = Σ aᵢ K(xᵢ, ·) over the distinct rows, which suits any kernel."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dualfit.kernels.definiteness import COSTLY_STEPS, FACTORED_ROWS
from dualfit.kernels.training import TrainingSet
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.solvers import loop
from dualfit.solvers.kernel_ridge.operator import Operator
from dualfit.solvers.kernel_ridge.problem import Fitted, Problem
from dualfit.solvers.kernel_ridge.system import Constant, KernelSystem, Solution
from dualfit.solvers.least_squares import Limits
from dualfit.solvers.loop import Iterate, Method

THREADED_FIT_ROWS = 1500  # on fewer, NumPy's threads, SciPy's and ours only slow each other

SystemPlan = Callable[[KernelSystem], Sequence[Method[KernelSystem, Solution]]]


def solve_system(
    A: Operator, lam: Array, limits: Limits, most_bytes: float, plan: SystemPlan
) -> Solution:
    """Test the kernel's definiteness if there is time, and then run the `plan` on its system."""
    kernel = A.kernel
    system = KernelSystem(A, lam, limits, most_bytes, is_convex=False, is_definite=False)
    methods: Sequence[Method[KernelSystem, Solution]] = [Constant()]
    test_work = min(A.n, FACTORED_ROWS) ** 3 / 2
    if kernel.is_trusted or A.has_time(limits.budget, 2 + COSTLY_STEPS, test_work):
        system = system._replace(
            is_convex=kernel.is_convex_with_bias if A.has_intercept else kernel.is_semidefinite,
            is_definite=bool(lam.all()) and kernel.is_semidefinite,
        )
        if not system.is_definite:  # only a factor can solve it
            A.require_room_to_factor()
        methods = plan(system)
    solution, status, method = loop.solve(system, methods, limits.budget)
    return solution._replace(status=status, method=method)


class KernelExpansion(Method[Problem, Fitted]):
    """Equal rows count as one, with their mean target. Apart, their a would nearly cancel.

    Its models bear the name of the method that solved the linear system.
    """

    name = "kernel_expansion"

    def __init__(self, system_plan: SystemPlan) -> None:
        self._system_plan = system_plan

    def iterates(
        self, problem: Problem, budget: Budget, guess: Fitted | None
    ) -> Iterator[Iterate[Fitted]]:
        data, lam, limits = problem
        with serial_blas(len(data.Y) < THREADED_FIT_ROWS):
            training = data.training_set(budget, may_merge=bool(lam.all()))
            support = training.distinct.first
            means, deviations = _means_of_copies(training, data.Y, data.weights)
            A = Operator(
                training.matrix,
                np.arange(len(support)),
                means,
                training.weights,
                data.centred,
                data.threads,
                scatter=data.weights @ deviations**2,
            )
            A = A.held(data.cache_bytes, budget)
            found = solve_system(A, lam, limits, data.cache_bytes, self._system_plan)
        dual_coef = _shared_by_copies(training, found.coef, data.weights[:, None] * deviations, lam)
        vectors = None if training.is_given else data.rows[support].astype(np.float64, copy=False)
        function = training.function(support, vectors, found.coef, None)
        fitted = Fitted(
            function, dual_coef, found.intercept, found.verdict, found.steps, found.method
        )
        # Rounding may flatter this objective, so a later method makes its own comparison.
        yield Iterate(fitted, fitted.converged, np.inf, stop=found.status)


def _has_copies(training: TrainingSet) -> bool:
    return len(training.distinct.first) < len(training.distinct.members)


def _means_of_copies(training: TrainingSet, Y: Array, weights: Array) -> tuple[Array, Array]:
    """Return each distinct row's mean target, and every row's deviation from its mean."""
    distinct = training.distinct
    means = Y[distinct.first]
    deviations = np.zeros(Y.shape)
    if _has_copies(training):
        owners = distinct.of(distinct.members)
        deviations[distinct.members] = Y[distinct.members] - means[owners]
        drift = (distinct.total(weights * deviations.T) / training.weights).T
        deviations[distinct.members] -= drift[owners]
        means = means + drift
    return means, deviations


def _shared_by_copies(
    training: TrainingSet, coef: Array, weighted_deviations: Array, lam: Array
) -> Array:
    """Return every row's a, which is its weighted residual over λ, from the distinct rows'."""
    members = training.distinct.members
    dual_coef = np.zeros(weighted_deviations.shape)
    dual_coef[members] = training.share_by_weight(coef)
    if _has_copies(training):
        own = weighted_deviations / lam
        # These must cancel among the copies, since a huge kernel value magnifies what is left.
        own[members] -= training.share_by_weight(training.distinct.total(own.T).T)
        dual_coef += own
    return dual_coef
