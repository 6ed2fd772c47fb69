"""Solve quadratic programmes with a linear kernel in the primal. This is the one way in."""

from dataclasses import replace
from typing import NamedTuple

from dualfit.data.local import LocalMatrix
from dualfit.data.matrix import DataMatrix
from dualfit.data.state import BlockState
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.solvers import loop
from dualfit.solvers.loop import Outcome
from dualfit.solvers.svm.iterates import Candidate
from dualfit.solvers.svm.linear.plan import plan, wants_row_products
from dualfit.solvers.svm.linear.task import LinearTask, Loss, Start
from dualfit.solvers.svm.linear.variables import Variables
from dualfit.solvers.svm.problem import Settings

PLAIN_LOSS = Loss()


class LinearProblems(NamedTuple):
    """What several problems on the same rows share."""

    matrix: DataMatrix
    loss: Loss = PLAIN_LOSS
    row_products: Array | None = None

    @classmethod
    def prepared(
        cls, matrix: DataMatrix, n_problems: int, budget: Budget, loss: Loss = PLAIN_LOSS
    ) -> "LinearProblems":
        """Compute the rows' products, on all of the matrix's threads, if the plan wants them."""
        if isinstance(matrix, LocalMatrix) and wants_row_products(matrix, loss, n_problems, budget):
            return cls(matrix, loss, matrix.light_row_gram())
        return cls(matrix, loss)

    def on_threads(self, threads: int) -> "LinearProblems":
        """Give each problem so many threads, because several will run side by side."""
        return self._replace(matrix=self.matrix.with_threads(threads))

    def solve(
        self,
        variables: BlockState[Variables],
        settings: Settings,
        budget: Budget,
        part: int,
        start: Start | None = None,
    ) -> Outcome[Candidate]:
        """Run the plan of one problem, whose `variables` have been posed with the loss."""
        if not settings.needs_gap:  # only the gap shows that w is right
            settings = replace(settings, needs_gap=True)
        task = LinearTask.of(self.matrix, variables, self.loss, settings, part, self.row_products)
        task = task._replace(start=start)
        return loop.solve(task, plan(task), budget)
