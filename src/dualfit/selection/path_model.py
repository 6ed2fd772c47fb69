"""What a family of models supplies to the search, and what it reports back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from dualfit.data.selections import Split
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status, worst
from dualfit.selection.grid import Grid, Parameters, Place
from dualfit.selection.scoring import Scoring

NO_TIME = "time_limit was reached first."


class HasSplits(Protocol):
    """Folds, together with whatever work a family shares among them."""

    @property
    def splits(self) -> Sequence[object]: ...


FoldsT = TypeVar("FoldsT", bound=HasSplits | None)  # None is leave-one-out
Model = TypeVar("Model", bound=BaseEstimator)


class Line(NamedTuple):
    """Points of the grid that differ only in the penalty, so that their fits can share work."""

    penalties: Array
    others: Parameters
    steps: Array  # the penalties' places on the first axis
    place: Place  # of the `others`

    def take(self, steps: list[int]) -> "Line":
        """Return some of the points, by their step along this line."""
        return self._replace(penalties=self.penalties[steps], steps=self.steps[steps])


class Shortfall(NamedTuple):
    """Why a point's score is missing or in doubt. A fold that cannot be fitted has no `status`."""

    status: Status | None
    note: str

    def or_worse(self, other: "Shortfall") -> "Shortfall":
        if self.status is None:
            return self
        if other.status is not None and worst([self.status, other.status]) is self.status:
            return self
        return other


OUT_OF_TIME = Shortfall(Status.TIME_LIMIT, NO_TIME)


def shortfalls_of(statuses: Iterable[Status], notes: Mapping[Status, str]) -> dict[int, Shortfall]:
    """Return those of a path's fits that fell short, by their step, in the family's own `notes`."""
    return {
        step: OUT_OF_TIME if status is Status.TIME_LIMIT else Shortfall(status, notes[status])
        for step, status in enumerate(statuses)
        if status is not Status.CONVERGED
    }


class Scores(NamedTuple):
    """The held-out scores of a line, on one fold or on several. Higher is better."""

    values: Array  # folds × penalties, and then × targets if each chooses its own penalty
    shortfalls: dict[int, Shortfall]  # by the step along the line
    standard_errors: Array | None = None  # under leave-one-out, which has no spread over folds
    squared_errors: Array | None = None  # folds × penalties, if the grid's growth follows them

    @classmethod
    def missing(cls, line: Line, shortfall: Shortfall) -> "Scores":
        """Return the scores of a fold on which nothing was fitted."""
        length = len(line.penalties)
        return cls(np.full((1, length), np.nan), dict.fromkeys(range(length), shortfall))

    @classmethod
    def stacked(cls, folds: Sequence["Scores"]) -> "Scores":
        """Return the scores of several folds together, with the worst shortfall of each step."""
        if len(folds) == 1:
            return folds[0]
        shortfalls: dict[int, Shortfall] = {}
        for fold in folds:
            for step, shortfall in fold.shortfalls.items():
                shortfalls[step] = shortfalls.get(step, shortfall).or_worse(shortfall)
        errors = [fold.squared_errors for fold in folds if fold.squared_errors is not None]
        values = np.concatenate([fold.values for fold in folds])
        return cls(values, shortfalls, squared_errors=np.concatenate(errors) if errors else None)

    @property
    def is_out_of_time(self) -> bool:
        return any(shortfall.status is Status.TIME_LIMIT for shortfall in self.shortfalls.values())

    def mended(self, steps: list[int], retried: "Scores") -> "Scores":
        """Take the `retried` results of these `steps`, wherever the first try fell short."""
        values = self.values.copy()
        shortfalls = dict(self.shortfalls)
        for retry, step in enumerate(steps):
            if shortfalls.pop(step, None) is not None:
                values[:, step] = retried.values[:, retry]
                if retry in retried.shortfalls:
                    shortfalls[step] = retried.shortfalls[retry]
        return Scores(values, shortfalls)


def steps_with(folds: Iterable[Scores], is_wanted: Callable[[Status], bool]) -> list[int]:
    """Return the steps at which some fold's fit fell short, with a status that `is_wanted`."""
    return sorted(
        {
            step
            for fold in folds
            for step, (status, _) in fold.shortfalls.items()
            if status is not None and is_wanted(status)
        }
    )


class LineScorer(ABC, Generic[FoldsT]):
    """Whatever scores the lines of a grid on folds."""

    @abstractmethod
    def score(self, line: Line, folds: FoldsT, scorer: Scoring, budget: Budget) -> Scores:
        """Fit the line on each fold's training rows, and score it on that fold's test rows."""

    def score_lines(
        self, lines: Sequence[Line], folds: FoldsT, scorer: Scoring, budget: Budget
    ) -> Iterator[Scores]:
        """Yield the scores of one line after another, for as long as there is time."""
        for line in lines:
            if budget.expired():
                return
            scores = self.score(line, folds, scorer, budget.silent())
            yield scores
            if scores.is_out_of_time:
                return


class PathModel(LineScorer[FoldsT]):
    """A family of models on one data set, which it scores for a path of its penalty at a time."""

    n_outputs = 1  # more, if each target chooses its own penalty

    @abstractmethod
    def grid(self, budget: Budget) -> Grid:
        """Return the grid to start from: the user's values, and the family's defaults."""

    @abstractmethod
    def folds(self, splits: Sequence[Split]) -> FoldsT:
        """Prepare these splits for `score`."""


def configured(kind: type[Model], source: BaseEstimator, **parameters: object) -> Model:
    """Return an unfitted model with these `parameters`, and otherwise those of `source`.

    The deadline and the progress bar are the search's own, and are not handed on.
    """
    model = kind()
    shared = (vars(model).keys() & vars(source).keys()) - {"time_limit", "verbose"}
    vars(model).update({name: vars(source)[name] for name in shared}, **parameters)
    return model
