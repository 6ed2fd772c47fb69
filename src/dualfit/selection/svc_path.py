"""`SVC` in a search: a machine for each pair of classes."""

import numpy as np
from numpy.typing import ArrayLike

from dualfit.data.shards import Chunk
from dualfit.estimators.classes import Classes, require_several
from dualfit.estimators.svc import SVC
from dualfit.runtime.arrays import Array
from dualfit.runtime.status import Status
from dualfit.selection.held_out import HeldOut
from dualfit.selection.path_model import Line
from dualfit.selection.scoring import Known, Metric, accuracy
from dualfit.selection.svm_path import Machines, SvmPath
from dualfit.solvers.svm import reductions
from dualfit.solvers.svm.grid import Grid as Solutions
from dualfit.solvers.svm.grid import follow
from dualfit.solvers.svm.on_landmarks import LandmarkTrainer
from dualfit.solvers.svm.one_vs_one import PairLayout, pair_count
from dualfit.solvers.svm.smo.path import Path
from dualfit.solvers.svm.training import Trained


class SvcPath(SvmPath):
    """Each fold weighs its classes as a fit on its training rows would."""

    estimator: SVC
    default_metric = Metric.ACCURACY

    def _read_targets(self, y: ArrayLike, weights: Array) -> Array:
        classes = Classes(self.estimator, y, weights, len(weights))
        self.estimator.classes_ = classes.names
        self._labels = classes.labels
        self._weights = classes.weights
        self._n_classes = len(classes.names)
        self._has_several = np.count_nonzero(classes.totals) > 1
        return classes.y

    def _fold_weights(self, weights: Array) -> Array:
        classes = Classes(self.estimator, self.data.y, weights, len(weights))
        if self._has_several:
            require_several(int(np.count_nonzero(classes.totals)))
        return classes.weights

    def _solve(self, machines: Machines, line: Line) -> Solutions:
        training, bounds, Cs, _, budget = machines
        layout = PairLayout(training.labels, self._n_classes)
        table_shape = (len(training.labels), self._n_classes - 1)
        solutions = Solutions.empty(
            (len(Cs), len(bounds)), table_shape, pair_count(self._n_classes)
        )
        solutions.intercepts[:] = layout.idle_intercepts(training.labels, training.weights)
        if not len(layout.numbers):
            return solutions
        batch = self._batch(machines, layout.sizes)

        def solve(pair: range) -> None:
            if budget.expired():
                solutions.statuses.fill(Status.TIME_LIMIT)
                return
            rows, columns, y, edges = layout.variables(pair)
            units = [reductions.classification(rows, y, C[rows], edges[::2].copy()) for C in bounds]

            def keep(tables: Array, path: Path) -> None:
                tables[:, rows, columns] = y - path.residual if self._reads_residual else path.beta

            output = int(layout.numbers[pair[0]])
            follow(batch, pair[0], output, units, Cs, 1.0, solutions, keep, budget)

        batch.map(solve)
        return solutions

    def _on_landmarks(self, trainer: LandmarkTrainer, weights: Array, line: Line) -> Trained:
        totals = np.bincount(self._labels, weights, self._n_classes)
        rows = Chunk(self.data.X, self._labels, weights)
        return trainer.classifier(rows, totals, np.ones(len(totals)), calibrate=False)

    def _predictions(self, values: Array) -> Array:
        return self.estimator.classes_[self.estimator._winners(self._oriented(values))]

    def _known(self, values: Array) -> Known:
        return {
            "classes_": self.estimator.classes_,
            "predict": lambda: self._predictions(values),
            "decision_function": lambda: self.estimator._decisions(self._oriented(values)),
        }

    def _metric_score(self, metric: Metric, held_out: HeldOut, values: Array) -> float:
        return accuracy(held_out.truth, self._predictions(values), held_out.weights)
