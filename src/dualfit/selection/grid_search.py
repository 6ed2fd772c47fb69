"""Walk a grid of parameters, extend it where its edge scores best, and tabulate the scores."""

import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.warning import warn

Point = tuple[float, ...]
#: Takes ascending values of the first parameter, and the others by name. Returns scores and notes,
#: each with a line for each value and a column for each fold.
Evaluate = Callable[[Array, dict[str, float]], tuple[Array, Array]]

PENALTY_STEP, GAMMA_STEP = 10**0.5, 3.0
FIRST_GAMMAS = GAMMA_STEP ** np.arange(-3, 2)
MOST_EXTENSIONS = 3  # on each side
LEAST_GAIN = 1e-9
CLEAR_GAIN = 0.01  # of the score: a last step that gained so much deserves a warning
SEARCH_SHARE = 0.75  # of time_limit; the final fit has the rest
NO_TIME = "time_limit was reached first."


class TimeLimit:
    """A search's seconds, and what they leave for the final fit. None is no limit."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._started = time.monotonic()
        self.for_search = seconds and SEARCH_SHARE * seconds

    @property
    def for_final_fit(self) -> float | None:
        if self._seconds is None or self._seconds == np.inf:
            return None
        return max(
            self._seconds - (time.monotonic() - self._started), (1 - SEARCH_SHARE) * self._seconds
        )


class Axis(NamedTuple):
    values: list[float]
    step: float | None = None  # the factor by which it may be extended


class GridSearch:
    """The first axis is solved as a path. A note is "" for a sound score, and None out of time."""

    def __init__(
        self,
        axes: dict[str, Axis],
        evaluate: Evaluate,
        folds: int,
        budget: Budget,
        spread: Any = itertools.starmap,
    ) -> None:
        """`spread(evaluate, requests)` yields the answers in order."""
        self._spread = spread
        self.names, self._axes = list(axes), list(axes.values())
        self._evaluate, self._folds, self._budget = evaluate, folds, budget
        self._scores: dict[Point, Array] = {}
        self._notes: dict[Point, str] = {}

    def _points(self) -> list[Point]:
        return list(itertools.product(*(axis.values for axis in self._axes)))

    def score(self, point: Point) -> float:
        return float(self._scores[point].mean()) if point in self._scores else np.nan

    def best(self) -> Point:
        """The first of the best, as in `GridSearchCV`. Out of time with none, the middle."""
        points = self._points()
        scores = np.array([self.score(point) for point in points])
        if not np.isnan(scores).all():
            return points[int(np.nanargmax(scores))]
        if not self._budget.expired():
            raise ValueError(f"Every point of the grid failed. {self._notes[points[0]]}")
        return tuple(sorted(axis.values)[(len(axis.values) - 1) // 2] for axis in self._axes)

    def run(self) -> None:
        first = [(min(axis.values), max(axis.values)) for axis in self._axes]
        self._fill()
        while not self._budget.expired() and self._extend(first):
            self._fill()

    def _fill(self) -> None:
        """From the middle outwards, since the middle is likeliest if time runs out."""
        lines = list(itertools.product(*(sorted(set(axis.values)) for axis in self._axes[1:])))
        lines = [
            lines[k]
            for k in np.argsort(abs(np.arange(len(lines)) - len(lines) // 2), kind="stable")
        ]
        todo = {
            line: sorted({v for v in self._axes[0].values if (v, *line) not in self._scores})
            for line in lines
        }
        todo = {line: values for line, values in todo.items() if values}
        requests = (
            (np.array(values), dict(zip(self.names[1:], line, strict=True)))
            for line, values in todo.items()
        )
        answers = self._spread(
            self._evaluate, itertools.takewhile(lambda _: not self._budget.expired(), requests)
        )
        for (others, values), (scores, notes) in zip(todo.items(), answers, strict=False):
            for value, line, remarks in zip(values, scores, notes, strict=True):
                remarks = [NO_TIME if remark is None else remark for remark in remarks]
                if not any(remarks) and np.isnan(line).any():
                    remarks = ["The scorer returned NaN."]
                self._scores[value, *others], self._notes[value, *others] = line, max(remarks)
            best = max(
                (score for point in self._scores if (score := self.score(point)) == score),
                default=np.nan,
            )
            self._budget.show(
                len(self._scores) / len(set(self._points())), f"best score {best:.4g}"
            )

    def _leads(self, best: Point, k: int, gain: float) -> bool:
        """Whether no other value of parameter k comes within the `gain`."""
        rivals = (self.score(point) for point in self._scores if point[k] != best[k])
        return not any(score + gain >= self.score(best) for score in rivals)

    def _extend(self, first: list[tuple[float, float]]) -> bool:
        best, has_grown = self.best(), False
        for k, (values, step) in enumerate(self._axes):
            if step is None or not self._leads(best, k, LEAST_GAIN):
                continue
            reach = step ** (MOST_EXTENSIONS - 0.5)
            if best[k] == values[-1] < first[k][1] * reach:
                values.append(best[k] * step)
                has_grown = True
            elif best[k] == values[0] > first[k][0] / reach:
                values.insert(0, best[k] / step)
                has_grown = True
        return has_grown

    def results(self) -> dict[str, Any]:
        from scipy.stats import rankdata

        points, missing = self._points(), np.full(self._folds, np.nan)
        scores = np.array([self._scores.get(point, missing) for point in points])
        means = scores.mean(axis=1)
        return {
            "params": [dict(zip(self.names, point, strict=True)) for point in points],
            **{
                f"param_{name}": values
                for name, values in zip(self.names, np.array(points).T, strict=True)
            },
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": rankdata(np.where(np.isnan(means), np.inf, -means), "min").astype(
                np.int32
            ),
            "note": [self._notes.get(point, NO_TIME) for point in points],
        }

    def report(self) -> None:
        notes = [self._notes.get(point, NO_TIME) for point in self._points()]
        for note in dict.fromkeys(filter(None, notes)):
            kind = FitFailedWarning if note.startswith("The fold") else ConvergenceWarning
            warn(f"{notes.count(note)} of {len(notes)} grid points have no score. {note}", kind)
        best = self.best()
        for k, (values, step) in enumerate([] if self._budget.expired() else self._axes):
            is_on_edge = step is not None and best[k] in (values[0], values[-1])
            if is_on_edge and self._leads(best, k, CLEAR_GAIN * abs(self.score(best))):
                warn(f"The chosen {self.names[k]}, {best[k]:.3g}, is on the edge of the grid.")
