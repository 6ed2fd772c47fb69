"""The methods of the linear SVM. Each goes on from where the one before it gave up."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from operator import methodcaller

import numpy as np

from dualfit.data.mapped import FeatureMap
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.solvers.loop import Iterate, Method
from dualfit.solvers.svm.iterates import Candidate, certified_iterates
from dualfit.solvers.svm.linear.augmented_lagrangian import AugmentedLagrangian, Minimiser
from dualfit.solvers.svm.linear.coordinate_descent import CoordinateSteps
from dualfit.solvers.svm.linear.distributed_newton import OnePassNewton
from dualfit.solvers.svm.linear.dual_race import DualRace, DualSteps
from dualfit.solvers.svm.linear.pair_steps import PairSteps
from dualfit.solvers.svm.linear.primal_dual import PrimalDual
from dualfit.solvers.svm.linear.sampled_newton import SampledNewton
from dualfit.solvers.svm.linear.semismooth_newton import ScreenedNewton
from dualfit.solvers.svm.linear.task import LinearTask

LinearMethod = Method[LinearTask, Candidate]
Iterates = Iterator[Iterate[Candidate]]


class _Stages(LinearMethod):
    """The augmented Lagrangian method, around some form of Newton's method."""

    @abstractmethod
    def _minimiser(self, task: LinearTask) -> Minimiser: ...

    def iterates(self, task: LinearTask, budget: Budget, guess: Candidate | None) -> Iterates:
        earlier = None if guess is None else guess.solver
        assert earlier is None or isinstance(earlier, PrimalDual)
        solver = AugmentedLagrangian(task, self._minimiser(task), earlier)
        return certified_iterates(solver, task.settings, budget, task.part)


class SemismoothNewton(_Stages):
    """It wins with few features or few free rows, and is steady whatever C and the units are."""

    name = "semismooth_newton"

    def _minimiser(self, task: LinearTask) -> Minimiser:
        return ScreenedNewton(task)


class DistributedNewton(_Stages):
    """It needs only sums over blocks of rows, and few of them, so it wins on a cluster."""

    name = "distributed_newton"

    def _minimiser(self, task: LinearTask) -> Minimiser:
        return OnePassNewton(task)


class SampledNewtonStages(_Stages):
    """It writes out only a sample of the rows, so it wins where they are a kernel's features."""

    name = "sampled_newton"

    def __init__(self, feature_map: FeatureMap) -> None:
        self._map = feature_map

    def _minimiser(self, task: LinearTask) -> Minimiser:
        return SampledNewton(task, self._map)


class _Dual(LinearMethod):
    """A dual method, which hands over once Newton's method promises to finish sooner."""

    @abstractmethod
    def _steps(self, task: LinearTask, bias: Array, budget: Budget) -> DualSteps: ...

    def iterates(self, task: LinearTask, budget: Budget, guess: Candidate | None) -> Iterates:
        solver = DualRace(task, self._steps)
        for iterate in certified_iterates(solver, task.settings, budget, task.part):
            if solver.has_lost:  # its own goal may be tighter than the judge's
                iterate = iterate._replace(is_certified=False, stop=Status.STALLED)
            yield iterate


class DualCoordinateDescent(_Dual):
    """It wins with many features and a moderate C, as on text."""

    name = "dual_coordinate_descent"

    def _steps(self, task: LinearTask, bias: Array, budget: Budget) -> DualSteps:
        return CoordinateSteps(task, bias, budget)


class SMO(_Dual):
    """It wins with more dense features than rows, whose products are then at hand."""

    name = "smo"

    def _steps(self, task: LinearTask, bias: Array, budget: Budget) -> DualSteps:
        return PairSteps(task, bias, budget)


class Constant(LinearMethod):
    """If w = 0 has no loss, then it is optimal, and the bias lies midway in its interval."""

    name = "constant"

    def iterates(self, task: LinearTask, budget: Budget, guess: Candidate | None) -> Iterates:
        return certified_iterates(_ConstantPlane(task), task.settings, budget, task.part)


class _ConstantPlane(PrimalDual):
    def _improve(self, tol: float, most_steps: float, budget: Budget) -> Status:
        census = self.task.census
        ends = [end for end in (census.least_bias, census.most_bias) if math.isfinite(end)]
        self.bias[0] = np.mean(ends) if ends else 0.0
        self._variables.update(methodcaller("restart", at_zero=True))
        self._conclude(from_beta=True)
        return Status.CONVERGED
