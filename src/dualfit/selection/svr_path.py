"""`SVR` in a search, whose C and epsilon are in the unit of the targets."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from dualfit.data.shards import Chunk
from dualfit.estimators import inputs
from dualfit.runtime.arrays import Array
from dualfit.selection.grid import Axis
from dualfit.selection.held_out import HeldOut
from dualfit.selection.path_model import Line
from dualfit.selection.scoring import Known, Metric
from dualfit.selection.svm_path import Machines, SvmPath
from dualfit.solvers.svm import reductions
from dualfit.solvers.svm.grid import Grid as Solutions
from dualfit.solvers.svm.grid import follow
from dualfit.solvers.svm.machines import centre_and_spread
from dualfit.solvers.svm.on_landmarks import LandmarkTrainer
from dualfit.solvers.svm.smo.path import Path
from dualfit.solvers.svm.training import Trained

EPSILON_SHARE = 0.1  # of the spread of y: LIBSVM's default, if y were standardised


class SvrPath(SvmPath):
    """Each row has two variables, one for each side of the tube."""

    default_metric = Metric.R2

    def _read_targets(self, y: ArrayLike, weights: Array) -> Array:
        targets = inputs.targets(self.estimator, y, len(weights), several=False)
        self._labels = np.unique(targets, return_inverse=True)[1]
        self._weights = weights
        self._centre, self._unit = centre_and_spread(targets, weights)
        return targets

    def _default_axes(self) -> dict[str, Callable[[], Axis]]:
        epsilons = np.array([EPSILON_SHARE * self._unit])
        return super()._default_axes() | {"epsilon": lambda: Axis(epsilons)}

    def _solve(self, machines: Machines, line: Line) -> Solutions:
        training, bounds, Cs, settings, budget = machines
        epsilon = line.others["epsilon"]
        y = self.data.y[training.distinct.first] - self._centre
        rows = np.arange(len(y))
        solutions = Solutions.empty((len(Cs), len(bounds)), (len(y), 1), 1)
        machines = machines._replace(settings=replace(settings, most_aim=epsilon))
        batch = self._batch(machines, np.array([2 * len(y)]))
        # The folds differ only in their bounds, so they hold one copy of the rest.
        shared = reductions.regression(rows, y, bounds[0], epsilon)
        units = [
            reductions.regression(rows, y, C, 0)._replace(rows=shared.rows, target=shared.target)
            for C in bounds
        ]

        def keep(tables: Array, path: Path) -> None:
            if self._reads_residual:
                tables[:, :, 0] = (shared.target - path.residual)[:, : len(y)]
            else:
                tables[:, :, 0] = path.beta.reshape(len(Cs), 2, -1).sum(axis=1)

        batch.map(lambda _: follow(batch, 0, 0, units, Cs, self._unit, solutions, keep, budget))
        solutions.intercepts[:] += self._centre
        return solutions

    def _on_landmarks(self, trainer: LandmarkTrainer, weights: Array, line: Line) -> Trained:
        return trainer.regressor(Chunk(self.data.X, self.data.y, weights), line.others["epsilon"])

    def _known(self, values: Array) -> Known:
        return {"predict": lambda: values[0]}

    def _metric_score(self, metric: Metric, held_out: HeldOut, values: Array) -> float:
        errors = held_out.truth - values[0]
        return float(held_out.regression_scores(metric, errors[:, None, None])[0])
