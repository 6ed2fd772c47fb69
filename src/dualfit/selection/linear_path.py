"""What the path models of ridge and of the LASSO share: scoring coefficients on held-out rows."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.base import is_classifier

from dualfit.data.folds import Folds
from dualfit.data.regression import Regression
from dualfit.data.rows import take_rows
from dualfit.data.selections import Split
from dualfit.estimators.squares_model import LeastSquaresModel
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.threads import split
from dualfit.selection.grid import Axis, Grid, Requests, grid_of
from dualfit.selection.path_model import PathModel, configured
from dualfit.selection.scoring import (
    HELD_OUT_VALUES,
    Known,
    Metric,
    Precomputed,
    Scorer,
    accuracy,
    r_squared,
)

DEFAULT_ALPHAS = 100  # as in scikit-learn's LassoCV. Along a path, each costs little.

Target = int | slice  # one of the targets, or all of them


class ScoredRows(NamedTuple):
    """What a scorer is told of the data."""

    X: Matrix  # the user's own frame, if there is one
    target_shape: tuple[int, ...]  # of one row of y
    weights: Array | None = None


class LinearPath(PathModel[Folds]):
    """The `estimator` has checked the data, and posed the `problem`."""

    def __init__(
        self,
        estimator: LeastSquaresModel,
        problem: Regression,
        rows: ScoredRows,
        requests: Requests,
    ) -> None:
        self.estimator = estimator
        self.problem = problem
        self._rows = rows
        self._alphas = requests.get("alpha", DEFAULT_ALPHAS)  # the penalties, or how many
        self._requests = requests

    @abstractmethod
    def _alpha_axis(self, budget: Budget) -> Axis:
        """Return the penalties to start from."""

    @abstractmethod
    def _plain_class(self) -> type[LeastSquaresModel]:
        """Return the class of the fitted models that a scorer is given."""

    def grid(self, budget: Budget) -> Grid:
        others = {name: values for name, values in self._requests.items() if name != "alpha"}
        return {"alpha": self._alpha_axis(budget)} | grid_of({}, others)

    def folds(self, splits: Sequence[Split]) -> Folds:
        return Folds(self.problem, splits, share=False)

    @cached_property
    def _truth(self) -> Array:
        """Return y as the user gave it."""
        return self.estimator._truth(self.problem.Y.reshape(-1, *self._rows.target_shape))

    def _targets(self) -> Sequence[Target]:
        """Return the targets that are scored together, for each output of the search."""
        return range(self.n_outputs) if self.n_outputs > 1 else [slice(None)]

    def _metric_scores(
        self, metric: Metric, folds: Folds, fold: int, squared_errors: Array
    ) -> Array:
        """Turn a fold's errors, penalties × targets, into scores, penalties × outputs."""
        if metric is Metric.R2:
            scores = r_squared(squared_errors, folds.variance(fold))
        else:
            scores = -squared_errors
        return scores if scores.shape[1] == self.n_outputs else scores.mean(axis=1, keepdims=True)

    def _scorer_scores(
        self,
        scorer: Scorer,
        folds: Folds,
        fold: int,
        training: Regression,
        alphas: Array,
        H: Array,
    ) -> Array:
        """Score coefficients, penalties × columns × targets. Return penalties × outputs."""
        test = folds.test_rows(fold)
        if not scorer.reads_rows:
            predictions = fold_predictions(folds, fold, training, H)
            return np.array([self._score_values(scorer, values, test) for values in predictions])
        X = take_rows(self._rows.X, test)
        scores = np.empty((len(alphas), self.n_outputs))
        for step, coef in enumerate(H):
            intercept = training.intercept(coef)
            for output, target in enumerate(self._targets()):
                model = configured(self._plain_class(), self.estimator, alpha=alphas[step])
                model._adopt(self.estimator, coef[:, target], intercept[target])
                scores[step, output] = self._score(scorer, model, X, test, target)
        return scores

    def _score_values(self, scorer: Scorer, values: Array, rows: Array | slice) -> list[float]:
        """Score the linear function's `values` on these rows, rows × targets, for each output."""
        scores = []
        for target in self._targets():
            own = values[:, 0] if values.shape[1] == 1 else values[:, target]
            model = Precomputed(self.estimator, own, self._known(own))
            scores.append(self._score(scorer, model, own, rows, target))
        return scores

    def _known(self, values: Array) -> Known:
        estimator = self.estimator
        if not is_classifier(estimator):
            return {"predict": lambda: values}
        return {
            "classes_": estimator.classes_,
            "predict": lambda: estimator._decide(values),
            "decision_function": lambda: values,
        }

    def _score(
        self, scorer: Scorer, model: object, X: Matrix, rows: Array | slice, target: Target
    ) -> float:
        truth = self._truth[rows, target] if self.n_outputs > 1 else self._truth[rows]
        weights = self._rows.weights
        return scorer(model, X, truth, None if weights is None else weights[rows])

    def _accuracies(self, test: Array, predictions: Iterable[Array]) -> Array:
        """Return the accuracy of each penalty's predictions, as penalties × 1."""
        truth = self._truth[test]
        weights = None if self._rows.weights is None else self._rows.weights[test]
        scores = []
        for values in predictions:
            labels = self.estimator._decide(values[:, 0] if values.shape[1] == 1 else values)
            scores.append(accuracy(truth, labels, weights))
        return np.array(scores)[:, None]


def fold_predictions(folds: Folds, fold: int, training: Regression, H: Array) -> Iterator[Array]:
    """Yield each penalty's predictions, rows × targets. Several penalties share a pass."""
    size = folds.problem.design.n_rows * H.shape[2] // len(folds.splits)
    for part in split(len(H), len(H) * size // HELD_OUT_VALUES):
        yield from folds.predictions(fold, training, H[part]).swapaxes(0, 1)
