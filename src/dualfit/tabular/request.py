"""What the user asks of `dualfit fit`, and what comes of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator, clone

from dualfit.runtime import progress
from dualfit.runtime.arrays import Array, Matrix
from dualfit.tabular.catalogue import (
    BEST,
    KERNEL_MODELS,
    LINEAR_MODELS,
    USUAL_MODELS,
    Choice,
    takes,
)
from dualfit.tabular.encoder import Scaling
from dualfit.tabular.evaluation import HeldOut
from dualfit.tabular.model import TableModel


class Request(NamedTuple):
    """The options of a fit. Without a `model`, the target decides which to use."""

    model: str | None
    parameters: dict[str, Any]
    tunes: bool = False
    holdout: float = 0.2
    seed: int = 0
    scales: bool = True
    verbose: bool = False
    logs_target: bool = False
    time: str | None = None  # the column whose latest rows are held out
    group: str | None = None  # the column whose groups are held out whole
    numeric: Sequence[str] = ()  # the columns that the user says are amounts, and no codes

    @property
    def has_intercept(self) -> bool:
        """Tell whether the model has one, as each does unless the user turns it off."""
        return bool(self.parameters.get("fit_intercept", True))

    @property
    def splits_at_random(self) -> bool:
        return self.time is None and self.group is None

    def choice(self, model: str) -> Choice:
        tunes = self.tunes or self.model == BEST
        choice = Choice.of(model, self.parameters, tunes, is_default=self.model is None)
        choice.search.setdefault("random_state", self.seed)
        choice.logs_target = self.logs_target
        return choice

    def suitable(self, models: list[str]) -> list[str]:
        """Keep the models that have every parameter that the user sets."""
        return [model for model in models if takes(model, self.parameters)]

    def first_choice(self, as_labels: bool) -> Choice:
        """Return the default model, or the first of those that `best` compares."""
        models = USUAL_MODELS[as_labels]
        if self.model == BEST:
            models = LINEAR_MODELS[as_labels] + KERNEL_MODELS[as_labels]
        # If none has the user's parameters, the first one says which it lacks.
        return self.choice((self.suitable(models) or models)[0])

    @property
    def scaling(self) -> Scaling:
        """Say how to scale the numbers. A model through the origin keeps the user's origin."""
        return Scaling(self.scales, self.scales and self.has_intercept)


class Outcome(NamedTuple):
    """The model, with the rows that its pictures show."""

    model: TableModel
    X: Matrix
    y: Array | None
    held_out: HeldOut | None = None  # as the model of the other rows predicted them


def fitted(estimator: BaseEstimator, X: Matrix, y: Array | None, verbose: bool) -> BaseEstimator:
    """Fit a copy of the estimator, which shows its progress only this once."""
    progress.begin("fitting")
    model = clone(estimator).set_params(verbose=verbose).fit(X, y)
    return model.set_params(verbose=False)
