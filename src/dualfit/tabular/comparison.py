"""Tune several models on the same folds of the training rows, and keep the one that scores best."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer

from dualfit.data.selections import Split
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.warning import silently, warn
from dualfit.selection.scoring import Precomputed, standard_error
from dualfit.tabular.catalogue import Choice
from dualfit.tabular.report import Report
from dualfit.tabular.target import retransformation
from dualfit.tabular.training_rows import TrainingRows
from dualfit.tabular.tuning import tune


class Entry(NamedTuple):
    """A tuned model, with its score on each fold, in the user's units."""

    choice: Choice
    tuning: Report
    scores: Array
    seconds: float

    def summary(self) -> Report:
        kernel = getattr(self.choice.estimator, "kernel", "rbf")
        return {
            "model": self.choice.name,
            "log_target": self.choice.logs_target,
            "compressed": self.choice.compresses,
            "parameters": self.tuning["best"] | ({} if kernel == "rbf" else {"kernel": kernel}),
            "score": float(self.scores.mean()),
            "error": float(standard_error(self.scores)),
            "seconds": self.seconds,
        }


@dataclass
class Comparison:
    """All the models share the `rows`, their `splits`, and one `budget` of time."""

    rows: TrainingRows
    splits: Sequence[Split]
    budget: Budget
    verbose: bool
    entries: list[Entry] = field(default_factory=list)  # best first; of equals, the earlier
    unfinished: list[Choice] = field(default_factory=list)

    def enter(self, choice: Choice) -> None:
        """Tune and score a model, if there is time."""
        started = time.monotonic()
        if self.budget.expired():
            self.unfinished.append(choice)
            return
        seconds = self.budget.seconds_left()
        # A doubtful corner of one model's grid is no news: only its best point competes.
        tuning, scores = silently(tune, choice, self.rows, self.splits, seconds, self.verbose)
        if choice.logs_target and not np.isnan(scores).any():
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                scores = np.array([self._score_in_own_units(choice, *s) for s in self.splits])
        if np.isnan(scores).any():
            self.unfinished.append(choice)
            return
        self.entries.append(Entry(choice, tuning, scores, time.monotonic() - started))
        self.entries.sort(key=lambda entry: -entry.scores.mean())

    def _score_in_own_units(self, choice: Choice, train: Array, test: Array) -> float:
        """Fit the logarithm on one fold, and score the predictions that the user would get."""
        if self.budget.expired():
            return math.nan
        X = self.rows.encoded(choice.scaling(self.rows.scaling), train)
        y = self.rows.y
        model = clone(choice.estimator).set_params(time_limit=self.budget.seconds_left())
        logs = model.fit(X[train], np.log(y[train])).predict(X)
        with np.errstate(over="ignore"):
            predicted = np.exp(logs[test] + retransformation(y[train], logs[train]))
        if not np.isfinite(predicted).all():
            return math.nan
        answers = Precomputed(model, predicted, {"predict": predicted.copy})
        return float(get_scorer(choice.scoring)(answers, predicted, y[test]))

    def winner(self, report: Report) -> Choice:
        """Record the table, and return the best model, or the first if none has a score."""
        if self.budget.expired():
            warn(
                f"time_limit ended the comparison after {len(self.entries)} of "
                f"{len(self.entries) + len(self.unfinished)} models.",
                ConvergenceWarning,
            )
        if not self.entries:
            report["chosen_because"] = "no model was scored, and it is the simplest"
            return self.unfinished[0]
        report["comparison"] = [entry.summary() for entry in self.entries]
        report["tuning"] = self.entries[0].tuning
        report["chosen_because"] = f"it scored best of {len(self.entries)} in cross-validation"
        return self.entries[0].choice
