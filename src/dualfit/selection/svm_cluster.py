"""An SVM's search on a Dask cluster. Each worker gets all the rows, once."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from dualfit.data.selections import Split
from dualfit.estimators.kernel_machine import KernelMachine
from dualfit.runtime import cluster
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.threads import split
from dualfit.selection.grid import Grid
from dualfit.selection.path_model import Line, PathModel, Scores, configured
from dualfit.selection.scoring import Scoring
from dualfit.selection.svm_path import SvmFolds, SvmPath

TASKS_PER_THREAD = 3  # so that uneven tasks still keep every thread busy


class _Shared(NamedTuple):
    """What every task needs. It travels once to each worker."""

    kind: type[SvmPath]
    estimator: KernelMachine
    X: Matrix
    y: Array
    sample_weight: Array | None
    folds: SvmFolds


class SvmOnCluster(PathModel[SvmFolds]):
    """The `local` path model, with its lines scored on the workers."""

    def __init__(self, local: SvmPath) -> None:
        self._local = local
        self._shared: cluster.Task | None = None

    def grid(self, budget: Budget) -> Grid:
        return self._local.grid(budget)

    def folds(self, splits: Sequence[Split]) -> SvmFolds:
        return self._local.folds(splits)

    def score(self, line: Line, folds: SvmFolds, scorer: Scoring, budget: Budget) -> Scores:
        return self._local.score(line, folds, scorer, budget)

    def score_lines(
        self, lines: Sequence[Line], folds: SvmFolds, scorer: Scoring, budget: Budget
    ) -> Iterator[Scores]:
        """A task is one line, for some of the folds."""
        if budget.expired():
            return
        if self._shared is None:
            self._shared = self._hold(folds, scorer)
        tasks_per_line = math.ceil(TASKS_PER_THREAD * len(cluster.places()) / len(lines))
        parts = split(len(folds.splits), tasks_per_line)
        tasks = [
            cluster.task(partial(_score_part, line, part, scorer, budget), self._shared)
            for line in lines
            for part in parts
        ]
        answers = cluster.in_order(tasks)
        for _ in lines:
            yield Scores.stacked(list(itertools.islice(answers, len(parts))))

    def _hold(self, folds: SvmFolds, scorer: Scoring) -> cluster.Task:
        local = self._local
        data = local.data
        estimator = configured(type(local.estimator), local.estimator, n_jobs=1)
        weights = data.weights if data.is_weighted else None
        shared = _Shared(type(local), estimator, data.shown_to(scorer), data.y, weights, folds)
        return cluster.hold([cluster.constant(shared)])[0]


def _score_part(
    line: Line, part: slice, scorer: Scoring, budget: Budget, shared: _Shared
) -> Scores:
    estimator = configured(type(shared.estimator), shared.estimator)  # tasks must not share one
    path_model = shared.kind(estimator, shared.X, shared.y, shared.sample_weight, {})
    return path_model.score(line, shared.folds.take(part), scorer, budget)
