"""The methods that solve the quadratic programme of a kernel machine."""

from collections.abc import Iterator

from dualfit.data.state import BlockState
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.loop import Iterate, Method
from dualfit.solvers.svm.iterates import Candidate, certified_iterates
from dualfit.solvers.svm.linear.fit import LinearProblems
from dualfit.solvers.svm.linear.variables import Variables
from dualfit.solvers.svm.products import product
from dualfit.solvers.svm.smo.decomposition import DecompositionSolver
from dualfit.solvers.svm.task import Task

Iterates = Iterator[Iterate[Candidate]]


class SMO(Method[Task, Candidate]):
    """Platt's sequential minimal optimisation, with Fan, Chen and Lin's second-order pairs.

    It keeps every kernel row that it has computed, so it wins while those fit in the cache.
    """

    name = "smo"

    def iterates(self, task: Task, budget: Budget, guess: Candidate | None) -> Iterates:
        problem = task.problem
        solver = task.workspace.block(problem.n_groups)
        residual = task.residual
        if not solver.reload(problem, residual):
            if residual is None:
                threads = task.settings.threads
                values = product(task.kernel, problem.rows, problem.start, threads, budget)
                if values is None:  # out of time; decomposition can end without a residual
                    return Decomposition().iterates(task, budget, guess)
                residual = problem.target - values
            solver.load(problem, residual)
        return certified_iterates(solver, task.settings, budget, task.part)


class Decomposition(Method[Task, Candidate]):
    """Osuna's decomposition, with Joachims's shrinking: SMO on one working set after another.

    It needs only products with a few columns of the kernel, so it suits any size and any place.
    """

    name = "decomposition"

    def iterates(self, task: Task, budget: Budget, guess: Candidate | None) -> Iterates:
        solver = DecompositionSolver(
            task.kernel, task.problem, task.settings, task.part, task.residual
        )
        return certified_iterates(solver, task.settings, budget, task.part)


class Primal(Method[Task, Candidate]):
    """For a linear kernel, the plan of the linear SVM, whose steps hardly depend on units."""

    name = "semismooth_newton"

    def iterates(self, task: Task, budget: Budget, guess: Candidate | None) -> Iterates:
        problems = task.linear or LinearProblems(task.kernel.samples)
        variables = BlockState(Variables(task.problem))
        candidate, status, finder = problems.solve(variables, task.settings, budget, task.part)
        is_certified = status is Status.CONVERGED
        yield Iterate(candidate, is_certified, candidate.verdict.error, stop=status, finder=finder)
