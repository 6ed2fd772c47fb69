"""The scores of a search, for every point of its grid, and the choice among them."""

import itertools
import math
from typing import TypeAlias

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.selection.grid import Axis, Curve, Grid, Parameters, Place
from dualfit.selection.path_model import OUT_OF_TIME, Line, Scores, Shortfall
from dualfit.selection.scoring import standard_error

Index: TypeAlias = tuple[int | slice, ...]

NAN_SCORE = "The scorer returned NaN. Use larger folds or another scoring."


class ScoreTable:
    """Each array is indexed first by the grid's axes. Points are numbered as in `GridSearchCV`."""

    def __init__(self, grid: Grid, n_folds: int, n_outputs: int) -> None:
        self.grid = grid
        self.shape = tuple(len(axis.values) for axis in grid.values())
        self.n_folds = n_folds
        self.n_outputs = n_outputs
        self.by_fold = np.full((*self.shape, n_folds, n_outputs), np.nan)
        self.means = np.full((*self.shape, n_outputs), np.nan)
        self.standard_errors = self.means.copy()
        self.squared_errors = self.by_fold[..., 0].copy()
        self.is_tried = np.zeros(self.shape, bool)
        self.shortfalls: dict[Place, Shortfall] = {}

    def with_axis(self, name: str, axis: Axis) -> "ScoreTable":
        """Return the same scores, in a table whose axis has grown at one end."""
        table = ScoreTable(self.grid | {name: axis}, self.n_folds, self.n_outputs)
        known = self.grid[name].values
        start = axis.values.tolist().index(known[0])
        old = slice(start, start + len(known))
        part = tuple(old if other == name else slice(None) for other in self.grid)
        for field, array in vars(self).items():
            if isinstance(array, np.ndarray):
                getattr(table, field)[part] = array
        k = list(self.grid).index(name)
        for place, shortfall in self.shortfalls.items():
            table.shortfalls[(*place[:k], place[k] + start, *place[k + 1 :])] = shortfall
        return table

    def _others(self, place: Place) -> Parameters:
        """Return the parameters after the first, at this place on their axes."""
        names = list(self.grid)[1:]
        pairs = zip(names, place, strict=True)
        return {name: self.grid[name].values[index].item() for name, index in pairs}

    def penalties(self, place: Place) -> Array:
        """Return the values of the first parameter, when the others are at this place."""
        return next(iter(self.grid.values())).values_at(self._others(place))

    def parameters(self, place: Place) -> Parameters:
        """Return all the parameters of a point."""
        penalty = self.penalties(place[1:])[place[0]].item()
        return {next(iter(self.grid)): penalty} | self._others(place[1:])

    def untried_lines(self) -> list[Line]:
        """List them from the middle outwards, since the middle is likeliest if time runs out."""
        others = list(self.grid.values())[1:]
        places = list(itertools.product(*(axis.values.argsort().tolist() for axis in others)))
        middle = len(places) // 2
        lines = []
        for number in sorted(range(len(places)), key=lambda number: abs(number - middle)):
            place = places[number]
            (steps,) = (~self.is_tried[:, *place]).nonzero()
            if len(steps):
                lines.append(Line(self.penalties(place)[steps], self._others(place), steps, place))
        return lines

    def record(self, line: Line, scores: Scores) -> None:
        """Enter a line's scores, and average them over the folds."""
        # An axis grows at one end at a time, so a line's steps are consecutive.
        points: Index = (slice(line.steps[0], line.steps[-1] + 1), *line.place)
        values = scores.values.reshape(self.n_folds, -1, self.n_outputs)
        self.is_tried[points] = True
        self.by_fold[points] = values.swapaxes(0, 1)
        if scores.standard_errors is None:
            self.means[points] = values.mean(axis=0)
            self.standard_errors[points] = standard_error(values)
        else:
            self.means[points] = values[0]
            self.standard_errors[points] = scores.standard_errors
        if scores.squared_errors is not None:
            self.squared_errors[points] = scores.squared_errors.T
        for step, shortfall in scores.shortfalls.items():
            self.shortfalls[(int(line.steps[step]), *line.place)] = shortfall

    def shortfall(self, place: Place) -> Shortfall | None:
        """Return a point's, if it has one. One that was never tried ran out of time."""
        return self.shortfalls.get(place) if self.is_tried[place] else OUT_OF_TIME

    def has_score(self, place: Place) -> bool:
        return not np.isnan(self.means[place]).any()

    def note(self, place: Place) -> str:
        """Return why a point's score is missing or in doubt. A sound one has no text."""
        if (shortfall := self.shortfall(place)) is not None:
            return shortfall.note
        return "" if self.has_score(place) else NAN_SCORE

    def place(self, point: int) -> Place:
        """Return a point's index on each axis, from its number."""
        place: Place = ()
        for length in reversed(self.shape):
            point, index = divmod(point, length)
            place = (index, *place)
        return place

    def best(self) -> Array:
        """Return, for each output, the first of the points with the best score."""
        return np.fmax(self.means.reshape(-1, self.n_outputs), -np.inf).argmax(axis=0)

    def within_one_standard_error(self) -> Array:
        """Return, for each output, the largest penalty within a standard error of the best score.

        This is the one-standard-error rule of Breiman et al. The other parameters stay.
        """
        best = self.best()
        outputs = np.arange(self.n_outputs)
        n_lines = math.prod(self.shape[1:])
        lines = best % n_lines
        bars = self.means - np.nan_to_num(self.standard_errors)
        curves = self.means.reshape(-1, n_lines, self.n_outputs)[:, lines, outputs]
        is_close = curves >= bars.reshape(-1, self.n_outputs)[best, outputs]
        penalties = next(iter(self.grid.values())).values
        steps = np.where(is_close, penalties[:, None], -np.inf).argmax(axis=0)
        return np.asarray(steps * n_lines + lines)

    def middle(self) -> Array:
        """Return, for each output, the point with the median value of every parameter."""
        place = [axis.values.argsort()[(len(axis.values) - 1) // 2] for axis in self.grid.values()]
        return np.full(self.n_outputs, np.ravel_multi_index(place, self.shape))

    def curve(self, name: str) -> Curve:
        """Return the first output's scores along one axis, through its best point."""
        k = list(self.grid).index(name)
        best = self.place(int(self.best()[0]))
        along: Index = (*best[:k], slice(None), *best[k + 1 :])
        means = self.means[..., 0]
        runner_up = np.fmax.reduce(np.delete(means, best[k], k), axis=None, initial=-np.inf)
        others = self.parameters(best)
        del others[name]
        place = best[:k] + best[k + 1 :]
        return Curve(means[along], self.squared_errors[along], best[k], runner_up, others, place)

    def cv_results(self) -> dict[str, list | Array]:
        """Tabulate the first output as `GridSearchCV` does, with a note for each point."""
        from scipy.stats import rankdata

        points = [self.parameters(place) for place in np.ndindex(self.shape)]
        by_fold = self.by_fold[..., 0].reshape(-1, self.n_folds)
        means = self.means[..., 0].ravel()
        ranks = rankdata(np.where(np.isnan(means), np.inf, -means), "min")
        return {
            "params": points,
            **{f"param_{name}": np.array([p[name] for p in points]) for name in self.grid},
            **{f"split{fold}_test_score": scores for fold, scores in enumerate(by_fold.T)},
            "mean_test_score": means,
            "std_test_score": by_fold.std(axis=1),
            "rank_test_score": ranks.astype(np.int32),
            "note": [self.note(place) for place in np.ndindex(self.shape)],
        }
