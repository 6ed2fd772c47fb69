"""The one search, which serves the CV classes and `dualfit fit --tune`.

It scores a grid a line at a time, grows the grid where an edge scores best, chooses a point, and
warns of what may make that choice a poor one. A `PathModel` does the fitting.
"""

import math
import time
from collections import Counter
from functools import reduce
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.warning import warn
from dualfit.selection.encoded import Encode, EncodedFolds
from dualfit.selection.grid import Edge, Parameters, Place
from dualfit.selection.path_model import FoldsT, LineScorer, PathModel, Shortfall
from dualfit.selection.scoring import Scoring
from dualfit.selection.table import ScoreTable

SEARCH_SHARE = 0.75  # of time_limit: one fit on all the rows is far less work than the search
DOUBTFUL_CHOICE = "Some cross-validation fits fell short, so the choice may be off."


class SearchBudget(Budget):
    """A CV class's `time_limit`. It expires early enough to leave time for the final fit."""

    stage = "tuning"

    def __init__(self, time_limit: float | None, verbose: bool) -> None:
        self._seconds = math.inf if time_limit is None else time_limit
        self._started = time.monotonic()
        super().__init__(SEARCH_SHARE * self._seconds, verbose)

    def final_time_limit(self) -> float | None:
        """Return the final fit's seconds. It has its share even if the search overran."""
        if self._seconds == math.inf:
            return None
        left = self._seconds - (time.monotonic() - self._started)
        return max(left, (1 - SEARCH_SHARE) * self._seconds)


class SearchResult(NamedTuple):
    """The scores and the choice. The `best_` properties are those of the first output."""

    table: ScoreTable
    chosen: Array  # the number of a point, for each output
    doubt: Shortfall | None  # the worst among the points that have a score all the same

    @property
    def best_index(self) -> int:
        return int(self.chosen[0])

    @property
    def best_place(self) -> Place:
        return self.table.place(self.best_index)

    @property
    def best_params(self) -> Parameters:
        return self.table.parameters(self.best_place)

    @property
    def best_score(self) -> float:
        return float(self.table.means[self.best_place][0])


def search(
    path_model: PathModel[FoldsT],
    folds: FoldsT | None,
    scorer: Scoring,
    budget: Budget,
    encode: Encode | None = None,
    *,
    rule: str = "min",
) -> SearchResult:
    """Choose the parameters that score best on the `folds`, or by leave-one-out if there are none.

    With `encode`, each fold is scored on features of its own, and `path_model` only supplies the
    grid. The `rule` "1se" takes the largest penalty within one standard error of the best score.
    """
    n_folds = 1 if folds is None else len(folds.splits)
    table = ScoreTable(path_model.grid(budget), n_folds, path_model.n_outputs)
    fitter: LineScorer = path_model if encode is None else EncodedFolds(encode)
    while True:
        has_time = _fill(table, fitter, folds, scorer, budget)
        larger = _grown(table) if has_time else table
        if larger is table:
            break
        table = larger

    chosen = table.within_one_standard_error() if rule == "1se" else table.best()
    if np.isnan(table.means).any():
        if np.isnan(table.means).reshape(-1, table.n_outputs).all(axis=0).any():
            if has_time:
                raise ValueError(f"Every point of the grid failed. {table.note(table.place(0))}")
            chosen = table.middle()
        _warn_of_missing_scores(table)
    doubt = _worst_doubt(table)
    if doubt is not None:
        warn(f"{DOUBTFUL_CHOICE} {doubt.note}", ConvergenceWarning)
    if has_time:
        _warn_at_edges(table, chosen)
    return SearchResult(table, chosen, doubt)


def _fill(
    table: ScoreTable, fitter: LineScorer[FoldsT], folds: FoldsT, scorer: Scoring, budget: Budget
) -> bool:
    """Score the points that have not been tried, and tell whether there is time for more."""
    lines = table.untried_lines()
    has_time = True
    for line, scores in zip(lines, fitter.score_lines(lines, folds, scorer, budget), strict=False):
        table.record(line, scores)
        has_time = has_time and not scores.is_out_of_time
        if budget.has_bar:
            best = np.fmax.reduce(table.means, axis=None)
            budget.show(float(table.is_tried.mean()), f"best score {best:.4g}")
    return has_time and not budget.expired()


def _grown(table: ScoreTable) -> ScoreTable:
    """Return a table with room for the values that are worth trying next, or else the same one."""
    larger = table
    for name, axis in table.grid.items():
        if axis.may_grow and (longer := axis.grown(table.curve(name))) is not None:
            larger = larger.with_axis(name, longer)
    return larger


def _worst_doubt(table: ScoreTable) -> Shortfall | None:
    """Return the worst shortfall among the fits that were scored in spite of it."""
    doubts = [shortfall for place, shortfall in table.shortfalls.items() if table.has_score(place)]
    return reduce(Shortfall.or_worse, doubts) if doubts else None


def _warn_of_missing_scores(table: ScoreTable) -> None:
    reasons: Counter[tuple[str, type[Warning]]] = Counter()
    for place in np.ndindex(table.shape):
        if not table.has_score(place):
            shortfall = table.shortfall(place)
            has_failed = shortfall is not None and shortfall.status is None
            reasons[table.note(place), FitFailedWarning if has_failed else ConvergenceWarning] += 1
    for (note, category), count in reasons.items():
        warn(f"{count} of {table.is_tried.size} grid points have no score. {note}", category)


def _warn_at_edges(table: ScoreTable, chosen: Array) -> None:
    points = set(chosen.tolist())
    for k, (name, axis) in enumerate(table.grid.items()):
        indices = {table.place(point)[k] for point in points}
        ends = {Edge.LOWER: axis.values.argmin(), Edge.UPPER: axis.values.argmax()}
        if ends[Edge.LOWER] == ends[Edge.UPPER]:  # a single value is no search
            continue
        for edge, index in ends.items():
            if index not in indices or axis.values[index] == 0:  # nothing is below zero
                continue
            curve = table.curve(name)
            if axis.is_open(edge, curve):
                value = axis.values_at(curve.others)[index]
                advice = "smaller" if edge is Edge.LOWER else "larger"
                warn(
                    f"The chosen {name}, {value:.3g}, is on the {edge} edge of the grid; "
                    f"try {advice} ones."
                )
