"""Score a kernel SVM on held-out folds, for a path of C at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from dualfit.data.rows import row_count, take_rows
from dualfit.estimators import inputs
from dualfit.estimators.base import KERNELS_WITH_GAMMA
from dualfit.estimators.classes import Classes, require_several
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.polynomial import PolynomialExpansion
from dualfit.kernels.stored import KernelStore
from dualfit.kernels.training import TrainingSet
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.runtime.threads import split
from dualfit.selection.grid_search import FIRST_GAMMAS, GAMMA_STEP, PENALTY_STEP, Axis
from dualfit.selection.scorer_rows import shown_to_scorer
from dualfit.selection.scoring import HELD_OUT_VALUES, Precomputed, scorer_of
from dualfit.solvers.svm import reductions
from dualfit.solvers.svm.certificate import NOTES
from dualfit.solvers.svm.fallback import Fallback
from dualfit.solvers.svm.grid import Grid, follow
from dualfit.solvers.svm.machines import centre_and_spread
from dualfit.solvers.svm.one_vs_one import PairLayout, by_pair, pair_count, stacked_planes
from dualfit.solvers.svm.problem import Settings
from dualfit.solvers.svm.products import has_time
from dualfit.solvers.svm.smo.block import LARGEST_BLOCK
from dualfit.solvers.svm.smo.path import Path
from dualfit.solvers.svm.solver import Batch
from dualfit.solvers.svm.training import Trainer

FIRST_CS = PENALTY_STEP ** np.arange(-1, 5)
EPSILON_SHARE = 0.1  # of the spread of y
# Multiply-adds in a kernel value, beyond which reading it back is quicker. Blocks keep their rows.
WORTH_STORING, WORTH_STORING_FOR_BLOCKS = 60, 200


class Trials:
    """`unfitted(**parameters)` makes the estimator that is being tuned."""

    y: Array
    _labels: Array
    _weights: Array
    _unit = 1.0  # of C
    # The user's kernel, which is computed and tested once.
    _given: tuple[TrainingSet, Fallback] | None = None

    def __init__(
        self,
        unfitted: Callable[..., Any],
        X: Any,
        y: Any,
        sample_weight: Any,
        scoring: Any,
        budget: Budget,
    ) -> None:
        self._unfitted, self._model, self._budget = unfitted, unfitted(), budget
        self.X = self._model._checked(X, fitting=True, may_stay=False)
        self.shown = shown_to_scorer(X, self.X, scoring)
        self.row_weights = inputs.row_weights(sample_weight, row_count(self.X))
        self._is_weighted = sample_weight is not None
        self._scorer = None if scoring is None else scorer_of(self._model, scoring)
        self._read_targets(y)
        self._settings = self._model._settings()
        self._store = KernelStore(self._settings.cache_bytes, self._settings.threads)
        # With one machine, whose variables take in every row, the residual holds the answers.
        self._reads_residual = (
            len(getattr(self._model, "classes_", ())) <= 2 and self._weights.all()
        )

    def _read_targets(self, y: Any) -> None:
        raise NotImplementedError

    def _fold_weights(self, weights: Array) -> Array:
        return weights

    def _solve(
        self,
        data: TrainingSet,
        bounds: list[Array],
        Cs: Array,
        others: dict[str, float],
        settings: Settings,
    ) -> Grid:
        raise NotImplementedError

    def _batch(
        self, data: TrainingSet, sizes: Array, bounds: list[Array], Cs: Array, settings: Settings
    ) -> Batch:
        kernel = data.matrix
        least = WORTH_STORING if sizes.max() > LARGEST_BLOCK else WORTH_STORING_FOR_BLOCKS
        work = len(data.labels) ** 2 / 2 * kernel.entry_work
        if kernel.entry_work >= least and not kernel.is_linear and has_time(work, self._budget):
            kernel = self._store.hold(kernel)
        largest = Cs[-1] * np.max(bounds)
        return Batch(kernel, sizes, largest, settings, self._budget, len(bounds))

    def _methods(self, values: Array) -> dict[str, Any]:
        """What the model would answer, given its decision values."""
        raise NotImplementedError

    def _default_score(self, predicted: Array, truth: Array, weights: Array) -> float:
        raise NotImplementedError

    def use(self, splits: list[tuple[Array, Array]], first: int = 0) -> None:
        """These are the folds from the `first` on. Each has weight to train on, and to test."""
        self.splits, self._failures, self._folds = splits, {}, []
        for fold, (train, _) in enumerate(splits):
            weights = np.bincount(train, minlength=len(self.y)) * self.row_weights
            try:
                weights = self._fold_weights(weights)
            except ValueError as error:
                self._failures[fold] = f"The fold {first + fold} is unusable: {error}"
                weights = 0 * weights
            self._folds.append(weights)

    def axes(self, given: dict[str, Any]) -> dict[str, Axis]:
        axes = {"C": Axis((self._unit * FIRST_CS).tolist(), PENALTY_STEP)}
        if hasattr(self._model, "epsilon"):
            axes["epsilon"] = Axis([EPSILON_SHARE * self._unit])
        if self._model.kernel in KERNELS_WITH_GAMMA:
            scale = self._training_set(self._model)[0].typical_gamma
            axes["gamma"] = Axis((scale * FIRST_GAMMAS).tolist(), GAMMA_STEP)
        for name, values in given.items():
            if values is not None:
                axes[name] = Axis(np.array(values, float).tolist())
        return axes

    def _training_set(self, model: Any) -> tuple[TrainingSet, Fallback]:
        n_classes = len(getattr(self._model, "classes_", ()))
        trainer = Trainer(model._choice(), self._settings, self._budget, model.C)
        return trainer.training_set(self.X, self._labels, self._weights, n_classes=n_classes)

    def evaluate(self, Cs: Array, others: dict[str, float]) -> tuple[Array, Array]:
        """A C at which a polynomial kernel falls short is tried again on the monomials."""
        data, fallback = self._given or self._training_set(self._unfitted(**others, C=Cs[-1]))
        self._given = (data, fallback) if data.is_given else None
        settings = fallback.first_settings(data, self._settings)
        scores, notes, statuses = self._scored(data, Cs, others, settings)
        again = [
            step
            for step, line in enumerate(statuses)
            if any(fallback.is_due(data, self._settings, status) for status in line)
        ]
        if again:
            second = self._scored(data.on_monomials(), Cs[again], others, self._settings)
            is_sound = notes[again] == ""
            scores[again] = np.where(is_sound, scores[again], second[0])
            notes[again] = np.where(is_sound, notes[again], second[1])
        return scores, notes

    def _scored(
        self, data: TrainingSet, Cs: Array, others: dict[str, float], settings: Settings
    ) -> tuple[Array, Array, Array]:
        bounds = [data.distinct.total(weights) for weights in self._folds]
        grid = self._solve(data, bounds, Cs, others, settings)
        notes = np.array(
            np.frompyfunc((NOTES | {Status.TIME_LIMIT: None}).get, 1, 1)(grid.statuses)
        )
        scores = np.full(notes.shape, np.nan)
        for fold, (train, test) in enumerate(self.splits):
            if fold in self._failures:
                notes[:, fold] = self._failures[fold]
            if not self._reads_residual and not self._has_time_to_score(data, len(test)):
                notes[:, fold] = None
            sound, X = np.flatnonzero(notes[:, fold] == ""), take_rows(self.X, test)
            shown = None if self._scorer is None else self._shown_rows(test, train)
            size = len(sound) * grid.intercepts.shape[2] * len(test)
            for part in split(len(sound), size // HELD_OUT_VALUES):
                for step, values in zip(
                    sound[part], self._held_out(data, grid, sound[part], fold, X), strict=True
                ):
                    scores[step, fold] = self._score(
                        values, shown, train, test, others | {"C": Cs[step]}
                    )
        return scores, notes, grid.statuses

    def _has_time_to_score(self, data: TrainingSet, n_rows: int) -> bool:
        work = n_rows * len(data.labels) * data.matrix.entry_work
        return has_time(work, self._budget) or not self._budget.expired()

    def _held_out(self, data: TrainingSet, grid: Grid, steps: Array, fold: int, X: Any) -> Array:
        """The decision values of several Cs, which share the kernel's."""
        tables, first = grid.tables[steps, fold], data.distinct.first
        if self._reads_residual:
            values = tables[:, None, data.distinct.of(self.splits[fold][1]), 0]
            return np.asarray(values + grid.intercepts[steps, fold, :, None])
        chosen = np.flatnonzero(tables.any(axis=(0, 2)))
        columns = [
            sparse.csr_array(by_pair(table[chosen], data.labels[chosen])) for table in tables
        ]
        outputs = grid.intercepts.shape[2]
        planes = [
            (np.array([k * outputs + output]), w)
            for k, step in enumerate(steps)
            for output, w in grid.w.get((step, fold), {}).items()
        ]
        w = stacked_planes(planes, len(steps) * outputs)
        vectors = None if data.is_given else self.X[first[chosen]].astype(np.float64, copy=False)
        function = data.function(first[chosen], vectors, sparse.hstack(columns, "csr"), w)
        values = function.on_device(self._model.device)(X, np.transpose, self._settings.threads).T
        if isinstance(function, LinearExpansion | PolynomialExpansion):
            values -= function.shift[:, None]
        return np.asarray(
            values.reshape(len(steps), -1, values.shape[1]) + grid.intercepts[steps, fold, :, None]
        )

    def _shown_rows(self, rows: Array, train: Array) -> Any:
        """Return what a model of the `train` rows takes for these, in the user's own form."""
        X = take_rows(self.shown, rows)
        return _safe_indexing(X, train, axis=1) if self._model.kernel == "precomputed" else X

    def _score(
        self, values: Array, X: Any, train: Array, test: Array, parameters: dict[str, float]
    ) -> float:
        methods, truth, weights = self._methods(values), self.y[test], self.row_weights[test]
        if self._scorer is None:
            return self._default_score(methods["predict"](), truth, weights)

        def fit() -> Any:
            rows = self._shown_rows(train, train)
            return self._unfitted(**parameters).fit(rows, self.y[train], self.row_weights[train])

        model = Precomputed(self._model, X, methods, fit)
        return self._scorer(model, X, truth, weights if self._is_weighted else None)


class ClassifierTrials(Trials):
    def _read_targets(self, y: Any) -> None:
        classes = Classes(self._model, y, self.row_weights, len(self.row_weights))
        self.y, self._labels, self._weights = classes.y, classes.labels, classes.weights
        self._model.classes_ = classes.names
        self._has_several = np.count_nonzero(classes.totals) > 1

    def _fold_weights(self, weights: Array) -> Array:
        classes = Classes(self._model, self.y, weights, len(weights))
        if self._has_several:
            require_several(int(np.count_nonzero(classes.totals)))
        return classes.weights

    def _solve(
        self,
        data: TrainingSet,
        bounds: list[Array],
        Cs: Array,
        others: dict[str, float],
        settings: Settings,
    ) -> Grid:
        n_classes = len(self._model.classes_)
        layout = PairLayout(data.labels, n_classes)
        grid = Grid.empty(
            (len(Cs), len(bounds)), (len(data.labels), n_classes - 1), pair_count(n_classes)
        )
        grid.intercepts[:] = layout.idle_intercepts(data.labels, data.weights)
        if not len(layout.numbers):
            return grid
        batch = self._batch(data, layout.sizes, bounds, Cs, settings)

        def solve(pair: range) -> None:
            if self._budget.expired():
                grid.statuses.fill(Status.TIME_LIMIT)
                return
            rows, columns, y, edges = layout.variables(pair)
            units = [reductions.classification(rows, y, C[rows], edges[::2].copy()) for C in bounds]

            def keep(tables: Array, path: Path) -> None:
                tables[:, rows, columns] = y - path.residual if self._reads_residual else path.beta

            output = int(layout.numbers[pair[0]])
            follow(batch, pair[0], output, units, Cs, 1.0, grid, keep, self._budget)

        batch.map(solve)
        return grid

    def _methods(self, values: Array) -> dict[str, Any]:
        model = self._model
        values = -values if len(model.classes_) == 2 else values
        return {
            "classes_": model.classes_,
            "predict": lambda: model.classes_[model._winners(values)],
            "decision_function": lambda: model._decisions(values),
        }

    def _default_score(self, predicted: Array, truth: Array, weights: Array) -> float:
        return float(np.average(predicted == truth, weights=weights))


class RegressorTrials(Trials):
    def _read_targets(self, y: Any) -> None:
        self.y = inputs.targets(self._model, y, len(self.row_weights), several=False)
        self._weights = self.row_weights
        self._labels = np.unique(self.y, return_inverse=True)[1]
        self._centre, self._unit = centre_and_spread(self.y, self._weights)

    def _solve(
        self,
        data: TrainingSet,
        bounds: list[Array],
        Cs: Array,
        others: dict[str, float],
        settings: Settings,
    ) -> Grid:
        y, rows = self.y[data.distinct.first] - self._centre, np.arange(len(data.labels))
        grid = Grid.empty((len(Cs), len(bounds)), (len(y), 1), 1)
        settings = replace(settings, most_aim=others["epsilon"])
        batch = self._batch(data, np.array([2 * len(y)]), bounds, Cs, settings)
        shared = reductions.regression(rows, y, bounds[0], others["epsilon"])
        units = [
            reductions.regression(rows, y, C, 0)._replace(rows=shared.rows, target=shared.target)
            for C in bounds
        ]

        def keep(tables: Array, path: Path) -> None:
            if self._reads_residual:
                tables[:, :, 0] = (shared.target - path.residual)[:, : len(y)]
            else:
                tables[:, :, 0] = path.beta.reshape(len(Cs), 2, -1).sum(axis=1)

        batch.map(lambda _: follow(batch, 0, 0, units, Cs, self._unit, grid, keep, self._budget))
        grid.intercepts[:] += self._centre
        return grid

    def _methods(self, values: Array) -> dict[str, Any]:
        return {"predict": lambda: values[0]}

    def _default_score(self, predicted: Array, truth: Array, weights: Array) -> float:
        """R²."""
        unexplained = weights @ (truth - predicted) ** 2
        spread = weights @ (truth - np.average(truth, weights=weights)) ** 2
        if len(truth) == 1:  # one row has no spread of its own
            spread = weights[0] * self.y.var()
        return float(1 - unexplained / spread if spread else unexplained == 0)
