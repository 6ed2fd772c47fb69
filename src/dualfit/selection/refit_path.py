"""Any other SVM in a search: each point is an ordinary fit, which shares no work with the rest."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.base import BaseEstimator

from dualfit.data.selections import Split
from dualfit.estimators.base import KERNELS_WITH_GAMMA
from dualfit.kernels.training import KernelChoice, TrainingSet
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.selection.folds import RowFolds
from dualfit.selection.grid import (
    PENALTY_STEP,
    Axis,
    Grid,
    GrowingAxis,
    Requests,
    gamma_axis,
    grid_of,
)
from dualfit.selection.path_model import OUT_OF_TIME, Line, PathModel, Scores, Shortfall, configured
from dualfit.selection.scoring import Metric, Scoring
from dualfit.selection.svm_path import FIRST_CS

# Times the estimator's C. A linear kernel's values grow with the columns, so it needs less.
LINEAR_CS = PENALTY_STEP ** np.arange(-6, 3)
NUS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5])  # more is infeasible unless classes are even


class RefitPath(PathModel[RowFolds]):
    """It serves `NuSVC`, `NuSVR`, `LinearSVC` and `LinearSVR`, which have no CV class."""

    def __init__(self, estimator: BaseEstimator, X: Matrix, y: Array, requests: Requests) -> None:
        self._estimator = estimator
        self._X = X
        self._y = y
        self._requests = requests
        self._penalty = "C" if hasattr(estimator, "C") else "nu"
        self._kernel = getattr(estimator, "kernel", "linear")

    def grid(self, budget: Budget) -> Grid:
        defaults: dict[str, Callable[[], Axis]] = {self._penalty: self._penalty_axis}
        if self._kernel in KERNELS_WITH_GAMMA:
            defaults["gamma"] = self._gamma_axis
        return grid_of(defaults, self._requests)

    def _penalty_axis(self) -> Axis:
        if self._penalty == "nu":
            return Axis(NUS)
        multiples = LINEAR_CS if self._kernel == "linear" else FIRST_CS
        return GrowingAxis(self._estimator.C * multiples, PENALTY_STEP)

    def _gamma_axis(self) -> Axis:
        n = len(self._y)
        choice = KernelChoice(self._kernel, "scale")
        return gamma_axis(TrainingSet(self._X, np.arange(n), np.ones(n), choice, 0).typical_gamma)

    def folds(self, splits: Sequence[Split]) -> RowFolds:
        return RowFolds(splits)

    def score(self, line: Line, folds: RowFolds, scorer: Scoring, budget: Budget) -> Scores:
        return Scores.stacked(
            [self._on_split(line, split, scorer, budget) for split in folds.splits]
        )

    def _on_split(self, line: Line, split: Split, scorer: Scoring, budget: Budget) -> Scores:
        train, test = split
        scores = np.full((1, len(line.penalties)), np.nan)
        shortfalls = {}
        for step, penalty in enumerate(line.penalties.tolist()):
            parameters = line.others | {self._penalty: penalty}
            model = configured(type(self._estimator), self._estimator, **parameters)
            if shortfall := self._fit(model, train, budget):
                shortfalls[step] = shortfall
            elif isinstance(scorer, Metric):
                scores[0, step] = model.score(self._X[test], self._y[test])
            else:
                scores[0, step] = scorer(model, self._X[test], self._y[test], None)
        return Scores(scores, shortfalls)

    def _fit(self, model: BaseEstimator, train: Array, budget: Budget) -> Shortfall | None:
        if budget.expired():
            return OUT_OF_TIME
        try:
            certificate = model.fit(self._X[train], self._y[train]).certificate_
        except ValueError as error:
            return Shortfall(None, f"The fold is unusable: {error}")
        return None if certificate.converged else Shortfall(certificate.status, certificate.note)
