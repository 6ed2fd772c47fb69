"""Kernel SVMs among the functions on some landmarks: linear SVMs in the landmarks' features."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dualfit.data.blocks import AnyRows, block_spans, merged
from dualfit.data.duplicates import row_keys, scrambled
from dualfit.data.examples import Examples
from dualfit.data.mapped_examples import MappedExamples
from dualfit.data.rows import Rows
from dualfit.data.shards import Chunk, Shards
from dualfit.kernels.landmarks import Landmarks
from dualfit.runtime.arrays import Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import combine
from dualfit.runtime.status import Status, worst
from dualfit.runtime.threads import parallel_map
from dualfit.solvers.svm import reductions
from dualfit.solvers.svm.calibration import CERTAIN_SLOPE, fit_sigmoid, short_folds
from dualfit.solvers.svm.calibration_folds import FOLDS
from dualfit.solvers.svm.certificate import idle_certificate
from dualfit.solvers.svm.linear import machines
from dualfit.solvers.svm.linear.fit import LinearProblems
from dualfit.solvers.svm.linear.hyperplane import Hyperplane
from dualfit.solvers.svm.linear.task import Loss
from dualfit.solvers.svm.machines import Machine
from dualfit.solvers.svm.problem import Problem, Settings
from dualfit.solvers.svm.training import Trained

NO_FOLD = -1
FOLD_SEED = 2**31  # no user's seed is likely to be this, so the folds are not tied to the landmarks
CALIBRATED_ROWS = 10_000  # of each class, over all the folds
ENOUGH_HELD_OUT = 1500  # rows of each class fix a sigmoid to a few percent, with no further fold


@dataclass(frozen=True)
class LandmarkTrainer:
    landmarks: Landmarks
    C: float
    settings: Settings
    budget: Budget

    def regressor(self, rows: AnyRows, epsilon: float) -> Trained:
        (count,) = _class_counts(rows, 1, self.settings.threads)
        request = machines.Request(self.C, Loss(), self.settings.tol, self.settings.max_steps)
        plane = machines.regression(self.examples(rows, count), epsilon, request, [], self.budget)
        return self._trained([plane], np.zeros(len(self.landmarks.numbers), np.intp), 1, None)

    def classifier(self, rows: AnyRows, totals: Array, factors: Array, calibrate: bool) -> Trained:
        """Fit each pair of the classes, whose `totals` of weight include their `factors`."""
        rows = _with_folds(rows, len(totals), calibrate, self.settings.threads)
        pairs = _Pairs(self, rows, totals, factors)
        # Of two classes, the second is the positive one.
        sides = (
            [(1, 0)] if len(totals) == 2 else list(itertools.combinations(range(len(totals)), 2))
        )
        with serial_blas():
            found = parallel_map(
                lambda part: pairs.fit(sides[part], part, calibrate),
                range(len(sides)),
                pairs.workers,
            )
        planes, sigmoids = zip(*found, strict=True)
        calibration = np.array(sigmoids) if calibrate else None
        return self._trained(planes, self.landmarks.targets, len(totals), calibration)

    def examples(self, rows: AnyRows, count: int, classes: Array | None = None) -> Examples:
        """Prepare so many rows, of all the `classes` or of some. A few are written out at once."""
        threads = self.settings.threads
        if count > self.landmarks.sample_size:
            return MappedExamples(rows, self.landmarks, threads)
        few = merged(rows, partial(_weighted_rows, classes), Chunk.joined, threads)
        return Examples(few._replace(X=self.landmarks.features(few.X, threads)), True, threads)

    def _trained(
        self, planes: Sequence[Hyperplane], labels: Array, n_classes: int, sigmoids: Array | None
    ) -> Trained:
        """The landmarks take the place of support vectors, in the order of their `labels`."""
        landmarks = self.landmarks
        coefficients = landmarks.coefficients(np.array([plane.w for plane in planes]).T)
        order = np.lexsort((landmarks.numbers, labels))
        proofs = [plane.certificate for plane in planes]
        machine = Machine(
            coefficients=coefficients[order],
            intercepts=np.array([plane.intercept for plane in planes]),
            steps=np.array([proof.iterations for proof in proofs]),
            certificate=replace(combine(proofs), landmarks=len(order)),
            sigmoids=sigmoids,
        )
        function = landmarks.function(machine.coefficients, order)
        counts = np.bincount(labels, minlength=n_classes)
        vectors = landmarks.vectors[order]
        return Trained(
            function, landmarks.numbers[order], vectors, counts, landmarks.gamma, machine
        )


class _Pairs:
    """The machines of a classifier. Each row's y is its class times `FOLDS`, plus its fold."""

    def __init__(
        self, trainer: LandmarkTrainer, rows: AnyRows, totals: Array, factors: Array
    ) -> None:
        self._trainer = trainer
        self._rows = rows
        self._totals = totals
        self._factors = factors
        threads = trainer.settings.threads
        self._counts = _class_counts(rows, len(totals), threads)
        self._all = trainer.examples(rows, self._counts.sum())
        self._is_formed = self._all.matrix.feature_map is None
        self.workers = threads if self._is_formed and len(totals) > 2 else 1

    def fit(
        self, sides: tuple[int, int], part: int, calibrate: bool
    ) -> tuple[Hyperplane, tuple[float, float]]:
        """Return a pair's plane, and its sigmoid if it should `calibrate`."""
        classes = np.array(sides)
        if not self._totals[classes].all():
            return self._idle(classes), (CERTAIN_SLOPE, 0.0)
        examples = self._all
        if part and self._trainer.budget.expired():
            plane = self._idle(classes)
        else:
            count = self._counts[classes].sum()
            if not self._is_formed and count <= self._trainer.landmarks.sample_size:
                examples = self._trainer.examples(self._rows, count, classes)
            plane = self._plane(examples, sides, NO_FOLD, self._trainer.budget, part)
        if not calibrate:
            return plane, (0.0, 0.0)
        sigmoid, status = self._sigmoid(examples, sides)
        return plane._replace(certificate=short_folds(plane.certificate, status)), sigmoid

    def _idle(self, classes: Array) -> Hyperplane:
        """Return w = 0, which votes for the heavier class."""
        trainer = self._trainer
        positive, negative = self._totals[classes]
        proof = idle_certificate(2 * trainer.C * min(positive, negative), trainer.settings)
        w = np.zeros(len(trainer.landmarks.numbers))
        return Hyperplane(w, float(np.sign(positive - negative)), None, proof)

    def _plane(
        self, examples: Examples, sides: tuple[int, int], fold: int, budget: Budget, part: int
    ) -> Hyperplane:
        trainer = self._trainer
        problems = LinearProblems(examples.matrix)
        problems = problems.on_threads(trainer.settings.threads // self.workers)
        pose = partial(_pair_problem, sides, fold, trainer.C)
        return machines.fit_plane(examples, problems, pose, None, trainer.settings, budget, part)

    @cached_property
    def _sample(self) -> Chunk:
        """Return some rows of each class, weighted to its frequency without its factor."""
        strides = self._counts // CALIBRATED_ROWS + 1
        threads = self._trainer.settings.threads
        rows = merged(self._rows, partial(_strided, strides), Chunk.joined, threads)
        classes = rows.y // FOLDS
        sampled = np.bincount(classes, rows.weights, len(self._totals))[classes]
        frequencies = self._totals[classes] / self._factors[classes]
        return rows._replace(weights=rows.row_weights / sampled * frequencies)

    def _sigmoid(
        self, examples: Examples, sides: tuple[int, int]
    ) -> tuple[tuple[float, float], Status]:
        """Fit Platt's sigmoid to held-out values. Return too how its folds ended."""
        trainer = self._trainer
        rows = self._sample.take(np.flatnonzero(np.isin(self._sample.y // FOLDS, sides)))
        signs = np.where(rows.y // FOLDS == sides[0], 1.0, -1.0)
        values = np.zeros(len(signs))
        is_held_out = np.zeros(len(signs), bool)
        statuses = [Status.CONVERGED]
        for fold in range(FOLDS):
            is_tested = rows.y % FOLDS == fold
            if trainer.budget.expired():
                statuses.append(Status.TIME_LIMIT)
                break
            if not is_tested.any() or len(np.unique(signs[~is_tested])) < 2:
                continue
            plane = self._plane(examples, sides, fold, trainer.budget.silent(), 0)
            statuses.append(plane.certificate.status)
            tested = rows.X[np.flatnonzero(is_tested)]
            values[is_tested] = trainer.landmarks.times(tested, plane.w[:, None], 1)[:, 0]
            values[is_tested] += plane.intercept
            is_held_out |= is_tested
            if min(np.count_nonzero(is_held_out & (signs == s)) for s in (1, -1)) > ENOUGH_HELD_OUT:
                break
        if len(np.unique(signs[is_held_out])) < 2:  # only the classes' frequencies are known
            values[:] = 0
            is_held_out[:] = True
        held_out = (array[is_held_out] for array in (values, signs, rows.row_weights))
        return fit_sigmoid(*held_out), worst(statuses)


def _pair_problem(
    sides: tuple[int, int], fold: int, C: float, rows: Array, y: Array, weights: Array
) -> Problem:
    """Pose the first of the `sides` against the second, without the rows of this `fold`."""
    classes, folds = np.divmod(y, FOLDS)
    own = np.flatnonzero(((classes == sides[0]) | (classes == sides[1])) & (folds != fold))
    signs = np.where(classes[own] == sides[0], 1.0, -1.0)
    return reductions.classification(rows[own], signs, C * weights[own], np.array([0, len(own)]))


def _coded(calibrate: bool, dtype: np.dtype, block: Chunk) -> Array:
    """Return class · FOLDS + fold. A hash deals the folds, so that copies stay together."""
    y = block.y.astype(dtype) * FOLDS
    if calibrate:
        keys = row_keys(Rows.of(block.X.astype(np.float64, copy=False)), np.arange(len(y)))
        y += ((scrambled(keys, FOLD_SEED) >> np.uint64(32)) % FOLDS).astype(dtype)
    return np.asarray(y)


def _with_folds(rows: AnyRows, n_classes: int, calibrate: bool, threads: int) -> AnyRows:
    coded = partial(_coded, calibrate, np.min_scalar_type(-FOLDS * n_classes))  # a signed type
    if isinstance(rows, Shards):
        return rows.changed(lambda block: block._replace(y=coded(block)))
    spans = block_spans(len(rows.y))
    parts = parallel_map(lambda span: coded(rows.take(span)), spans, threads)
    return rows._replace(y=np.concatenate(parts))


def _class_counts(rows: AnyRows, n_classes: int, threads: int) -> Array:
    """Count each class's rows that have weight. A regression has one class."""

    def count(_first: int, block: Chunk) -> Array:
        y = block.y[block.row_weights > 0]
        return np.bincount(y // FOLDS, minlength=n_classes) if n_classes > 1 else np.array([len(y)])

    return merged(rows, count, lambda a, b: a + b, threads)


def _weighted_rows(classes: Array | None, _first: int, block: Chunk) -> Chunk:
    is_wanted = block.row_weights > 0
    if classes is not None:
        is_wanted &= np.isin(block.y // FOLDS, classes)
    return block.take(np.flatnonzero(is_wanted))


def _strided(strides: Array, first: int, block: Chunk) -> Chunk:
    """Take about one row in so many of each class, by a hash of its number."""
    numbers = np.arange(first, first + len(block.y), dtype=np.uint64)
    draws = (scrambled(numbers, FOLD_SEED) >> np.uint64(32)).astype(np.int64)
    return block.take(
        np.flatnonzero((draws % strides[block.y // FOLDS] == 0) & (block.row_weights > 0))
    )
