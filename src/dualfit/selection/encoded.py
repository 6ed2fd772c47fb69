"""Score each fold on features of its own, so that held-out rows have no say in their encoding."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from dualfit.data.selections import Split
from dualfit.runtime import cluster
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.threads import parallel_map
from dualfit.runtime.warning import silently
from dualfit.selection.folds import RowFolds
from dualfit.selection.grid import Parameters
from dualfit.selection.path_model import Line, LineScorer, PathModel, Scores
from dualfit.selection.scoring import Scoring


class Encode(NamedTuple):
    """`path_model(train, others)` has all the rows, encoded as those in `train` suggest."""

    path_model: Callable[[Array, Parameters], PathModel]
    workers: int  # folds that may be encoded and fitted side by side


class EncodedFolds(LineScorer[RowFolds]):
    """Each fold is encoded afresh for each line, since all their matrices may not fit in memory."""

    def __init__(self, encode: Encode) -> None:
        self._encode = encode

    def score(self, line: Line, folds: RowFolds, scorer: Scoring, budget: Budget) -> Scores:
        # The shortfalls replace the warnings of each fit, which would repeat for every point.
        score = partial(silently, self._score_fold, line, scorer, budget)
        with warnings.catch_warnings(action="ignore"):
            if not cluster.client():
                return Scores.stacked(parallel_map(score, folds.splits, self._encode.workers))
            shared = cluster.constant(score)
            tasks = [cluster.task(partial(_apply, split), shared) for split in folds.splits]
            return Scores.stacked(cluster.compute(tasks))

    def _score_fold(self, line: Line, scorer: Scoring, budget: Budget, split: Split) -> Scores:
        path_model = self._encode.path_model(split[0], line.others)
        return path_model.score(line, path_model.folds([split]), scorer, budget)


def _apply(split: Split, score: Callable[[Split], Scores]) -> Scores:
    return score(split)
