"""A kernel SVM in a search: a path of C at each γ, for all the folds on one kernel matrix."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dualfit.data.rows import row_count, take_rows
from dualfit.data.selections import Split, weighted_splits
from dualfit.data.shards import Chunk
from dualfit.estimators import inputs, landmarks
from dualfit.estimators.base import KERNELS_WITH_GAMMA
from dualfit.estimators.kernel_machine import KernelMachine
from dualfit.kernels.landmarks import Landmarks
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.model import KernelModel
from dualfit.kernels.polynomial import PolynomialExpansion
from dualfit.kernels.stored import KernelStore
from dualfit.kernels.training import TrainingSet
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.runtime.threads import split
from dualfit.selection.grid import (
    PENALTY_STEP,
    Axis,
    Grid,
    GrowingAxis,
    Parameters,
    Requests,
    gamma_axis,
    grid_of,
)
from dualfit.selection.held_out import HeldOut, SearchData
from dualfit.selection.path_model import (
    OUT_OF_TIME,
    Line,
    PathModel,
    Scores,
    Shortfall,
    configured,
    shortfalls_of,
    steps_with,
)
from dualfit.selection.scoring import HELD_OUT_VALUES, Known, Metric, Scoring
from dualfit.solvers.svm.batch import Batch
from dualfit.solvers.svm.certificate import NOTES
from dualfit.solvers.svm.grid import Grid as Solutions
from dualfit.solvers.svm.monomials import Fallback
from dualfit.solvers.svm.on_landmarks import LandmarkTrainer
from dualfit.solvers.svm.one_vs_one import by_pair, stacked_planes
from dualfit.solvers.svm.problem import Settings
from dualfit.solvers.svm.products import has_time
from dualfit.solvers.svm.smo.block import LARGEST_BLOCK
from dualfit.solvers.svm.training import Trained, Trainer

# In the unit of the targets. Larger ones are slow, so they wait until the edge scores best.
FIRST_CS = PENALTY_STEP ** np.arange(-1, 5)
# Multiply-adds in a kernel value, beyond which reading it back is quicker. Blocks keep their rows.
WORTH_STORING = 60
WORTH_STORING_FOR_BLOCKS = 200


class SvmFolds(NamedTuple):
    """A fold's held-out rows stay in its problem with no weight, so all folds share the kernel."""

    splits: Sequence[Split]
    weights: Sequence[Array]
    failures: Sequence[Shortfall | None]

    def take(self, part: slice) -> "SvmFolds":
        return SvmFolds(self.splits[part], self.weights[part], self.failures[part])


class Machines(NamedTuple):
    """The problems of one line: a machine for each C and each fold."""

    training: TrainingSet
    bounds: list[Array]  # for each fold, on the distinct rows, at C = 1
    Cs: Array  # ascending
    settings: Settings
    budget: Budget


class SvmPath(PathModel[SvmFolds]):
    """The unfitted `estimator` holds the parameters that are not searched."""

    default_metric: Metric
    _labels: Array  # equal rows are merged only if these are equal
    _weights: Array  # with those of the classes
    _n_classes = 0
    _unit = 1.0  # of C

    def __init__(
        self,
        estimator: KernelMachine,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        requests: Requests,
    ) -> None:
        self.estimator = estimator
        self._requests = requests
        check = estimator._features if estimator.landmarks else estimator._checked
        checked = check(X, fitting=True, may_stay=False)
        weights = inputs.row_weights(sample_weight, row_count(checked))
        targets = self._read_targets(y, weights)
        self.data = SearchData(X, checked, targets, weights, sample_weight is not None)
        self._settings = estimator._settings()
        self._store = KernelStore(self._settings.cache_bytes, self._settings.threads)
        # The user's own kernel, which is computed and tested once.
        self._given: tuple[TrainingSet, Fallback] | None = None
        # With one machine, whose variables take in every row, the residual holds the answers.
        self._reads_residual = self._n_classes <= 2 and bool(self._weights.all())

    @abstractmethod
    def _read_targets(self, y: ArrayLike, weights: Array) -> Array:
        """Return the checked y, and note the `_labels` and `_weights`."""

    @abstractmethod
    def _solve(self, machines: Machines, line: Line) -> Solutions:
        """Solve the machines. Their tables hold decision values if it `_reads_residual`."""

    @abstractmethod
    def _on_landmarks(self, trainer: LandmarkTrainer, weights: Array, line: Line) -> Trained:
        """Fit one fold, whose rows have these `weights`."""

    @abstractmethod
    def _known(self, values: Array) -> Known:
        """Return what a model would answer, given its decision values: outputs × rows."""

    @abstractmethod
    def _metric_score(self, metric: Metric, held_out: HeldOut, values: Array) -> float:
        """Return the score of these decision values."""

    def _fold_weights(self, weights: Array) -> Array:
        """Return what a fit would make of these row weights, or raise its ValueError."""
        return weights

    def _oriented(self, values: Array) -> Array:
        """Turn the solver's decision values into the model's, or back.

        Of two classes, the model's is positive for the second, as in scikit-learn.
        """
        return -values if self._n_classes == 2 else values

    def _default_axes(self) -> dict[str, Callable[[], Axis]]:
        return {"C": lambda: GrowingAxis(self._unit * FIRST_CS, PENALTY_STEP)}

    def grid(self, budget: Budget) -> Grid:
        defaults = self._default_axes()
        if self.estimator.kernel in KERNELS_WITH_GAMMA:
            defaults["gamma"] = partial(self._gamma_axis, budget)
        return grid_of(defaults, self._requests)

    def _gamma_axis(self, budget: Budget) -> Axis:
        training, _ = self._training_set(budget.silent(), gamma="scale")
        return gamma_axis(training.typical_gamma)

    def _training_set(self, budget: Budget, **parameters: object) -> tuple[TrainingSet, Fallback]:
        if self._given is not None:
            return self._given
        model = configured(type(self.estimator), self.estimator, **parameters)
        trainer = Trainer(model._choice(), self._settings, budget, model.C)
        training, fallback = trainer.training_set(
            self.data.X, self._labels, self._weights, n_classes=self._n_classes
        )
        if training.is_given:
            self._given = (training, fallback)
        return training, fallback

    def folds(self, splits: Sequence[Split]) -> SvmFolds:
        row_weights = self.data.weights
        splits = weighted_splits(splits, row_weights)
        weights = []
        failures: list[Shortfall | None] = []
        for fold, (train, _) in enumerate(splits):
            counts = np.bincount(train, minlength=len(row_weights))
            try:
                weights.append(self._fold_weights(counts * row_weights))
                failures.append(None)
            except ValueError as error:
                weights.append(np.zeros(len(row_weights)))
                failures.append(Shortfall(None, f"The fold {fold} is unusable: {error}"))
        return SvmFolds(splits, weights, failures)

    def score(self, line: Line, folds: SvmFolds, scorer: Scoring, budget: Budget) -> Scores:
        """A C at which a polynomial kernel falls short is tried again on the monomials."""
        if (chosen := self._landmarks(line, budget)) is not None:
            each_fold = range(len(folds.splits))
            refit = partial(self._refitted, chosen, line, folds, scorer, budget)
            return Scores.stacked(list(map(refit, each_fold)))
        training, fallback = self._training_set(budget, **line.others, C=line.penalties.max())
        settings = fallback.first_settings(training, self._settings)
        first = self._score_folds(training, settings, line, folds, scorer, budget)
        again = steps_with(first, partial(fallback.is_due, training, self._settings))
        if not again:
            return Scores.stacked(first)
        monomials = training.on_monomials()
        second = self._score_folds(
            monomials, self._settings, line.take(again), folds, scorer, budget
        )
        pairs = zip(first, second, strict=True)
        return Scores.stacked([fold.mended(again, retried) for fold, retried in pairs])

    def _landmarks(self, line: Line, budget: Budget) -> Landmarks | None:
        """Choose any landmarks among all the rows. That takes nothing from their targets."""
        if not self.estimator.landmarks:
            return None
        model = configured(type(self.estimator), self.estimator, **line.others)
        rows = Chunk(self.data.X, self._labels, self._weights)
        return landmarks.chosen(model, rows, model._choice(), budget)

    def _refitted(
        self,
        chosen: Landmarks,
        line: Line,
        folds: SvmFolds,
        scorer: Scoring,
        budget: Budget,
        fold: int,
    ) -> Scores:
        """Score one fold on landmarks, with a fit for each C."""
        if failure := folds.failures[fold]:
            return Scores.missing(line, failure)
        train, test = folds.splits[fold]
        held_out = HeldOut(self.estimator, self.data, train, test)
        scores = np.full((1, len(line.penalties)), np.nan)
        statuses = [Status.TIME_LIMIT] * len(line.penalties)
        for step, C in enumerate(line.penalties.tolist()):
            if budget.expired():
                break
            trainer = LandmarkTrainer(chosen, C, self._settings, budget)
            trained = self._on_landmarks(trainer, folds.weights[fold], line)
            statuses[step] = trained.machine.certificate.status
            if trained.machine.certificate.converged:
                model = KernelModel(trained.function, trained.machine.intercepts)
                values = model.evaluate(self.data.X[test], np.transpose, self._settings.threads).T
                values = self._oriented(values)
                scores[0, step] = self._scored(scorer, held_out, values, line.others | {"C": C})
        return Scores(scores, shortfalls_of(statuses, NOTES))

    def _scored(
        self, scorer: Scoring, held_out: HeldOut, values: Array, parameters: Parameters
    ) -> float:
        if isinstance(scorer, Metric):
            return self._metric_score(scorer, held_out, values)
        return held_out.score(scorer, self._known(values), parameters)

    def _batch(self, machines: Machines, sizes: Array) -> Batch:
        """Return what the machines' solves share. `sizes` counts the variables of each output."""
        training, bounds, Cs, settings, budget = machines
        kernel = training.matrix
        least = WORTH_STORING if sizes.max() > LARGEST_BLOCK else WORTH_STORING_FOR_BLOCKS
        work = len(training.labels) ** 2 / 2 * kernel.entry_work
        is_costly = kernel.entry_work >= least and not kernel.is_linear
        skips_values = sizes.max() > LARGEST_BLOCK and kernel.localised is not kernel
        if is_costly and not skips_values and has_time(work, budget):
            kernel = self._store.hold(kernel)
        return Batch(kernel, sizes, Cs[-1] * np.max(bounds), settings, budget, len(bounds))

    def _score_folds(
        self,
        training: TrainingSet,
        settings: Settings,
        line: Line,
        folds: SvmFolds,
        scorer: Scoring,
        budget: Budget,
    ) -> list[Scores]:
        Cs, ranks = np.unique(line.penalties, return_inverse=True)
        bounds = [training.distinct.total(weights) for weights in folds.weights]
        solutions = self._solve(Machines(training, bounds, Cs, settings, budget), line)

        def score_fold(fold: int) -> Scores:
            train, test = folds.splits[fold]
            if failure := folds.failures[fold]:
                return Scores.missing(line, failure)
            if not self._has_time_to_score(training, len(test), budget):
                return Scores.missing(line, OUT_OF_TIME)
            held_out = HeldOut(self.estimator, self.data, train, test)
            shortfalls = shortfalls_of(solutions.statuses[ranks, fold], NOTES)
            sound = np.array([step for step in range(len(ranks)) if step not in shortfalls], int)
            scores = np.full((1, len(ranks)), np.nan)
            size = len(sound) * solutions.intercepts.shape[2] * len(test)
            for part in split(len(sound), size // HELD_OUT_VALUES):
                steps = sound[part]
                decisions = self._decision_values(training, solutions, ranks[steps], fold, test)
                for step, values in zip(steps, decisions, strict=True):
                    parameters = line.others | {"C": line.penalties[step]}
                    scores[0, step] = self._scored(scorer, held_out, values, parameters)
            return Scores(scores, shortfalls)

        return [score_fold(fold) for fold in range(len(bounds))]

    def _has_time_to_score(self, training: TrainingSet, n_rows: int, budget: Budget) -> bool:
        if self._reads_residual:
            return True
        work = n_rows * len(training.labels) * training.matrix.entry_work
        return has_time(work, budget) or not budget.expired()

    def _decision_values(
        self, training: TrainingSet, solutions: Solutions, steps: Array, fold: int, test: Array
    ) -> Array:
        """Return Cs × outputs × test rows. One product with the kernel serves all these Cs."""
        tables = solutions.tables[steps, fold]
        intercepts = solutions.intercepts[steps, fold, :, None]
        if self._reads_residual:
            return np.asarray(tables[:, None, training.distinct.of(test), 0] + intercepts)
        used = np.flatnonzero(tables.any(axis=(0, 2)))
        columns = [
            sparse.csr_array(by_pair(table[used], training.labels[used])) for table in tables
        ]
        n_outputs = intercepts.shape[1]
        planes = [
            (np.array([k * n_outputs + output]), w)
            for k, step in enumerate(steps)
            for output, w in solutions.w.get((step, fold), {}).items()
        ]
        w = stacked_planes(planes, len(steps) * n_outputs)
        X = self.data.X
        support = training.distinct.first[used]
        vectors = None if training.is_given else X[support].astype(np.float64, copy=False)
        function = training.function(support, vectors, sparse.hstack(columns, "csr"), w)
        on_device = function.on_device(self.estimator.device)
        values = on_device(take_rows(X, test), np.transpose, self._settings.threads).T
        if isinstance(function, LinearExpansion | PolynomialExpansion):
            values -= function.shift[:, None]
        return np.asarray(values.reshape(len(steps), n_outputs, -1) + intercepts)
