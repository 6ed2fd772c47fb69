"""Fit a linear model, or one on landmarks, to a table that is never all in memory.

The steps are those of `training.py`. Each row is held out by a seeded draw of its own, and what
needs rows side by side, such as tuning, is done on a sample of the others.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from dualfit.data.shards import stacked
from dualfit.runtime import cluster, progress
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.cluster import Task
from dualfit.runtime.extras import extra
from dualfit.tabular.catalogue import Choice
from dualfit.tabular.categories import Coded
from dualfit.tabular.choosing import choose
from dualfit.tabular.encoder import Encoder, Moments
from dualfit.tabular.evaluation import HeldOut, Scores, evaluate, trivial_prediction
from dualfit.tabular.examination import examined
from dualfit.tabular.model import TableModel
from dualfit.tabular.reader import Piece, Reader
from dualfit.tabular.request import Outcome, Request, fitted
from dualfit.tabular.schema import Parsed, Records, Schema
from dualfit.tabular.scores import Errors, Hits
from dualfit.tabular.splits import Splitter
from dualfit.tabular.survey import SHOWN_REMARKS, Survey
from dualfit.tabular.table import Column, Table
from dualfit.tabular.target import MOST_SPELLINGS, Target, as_numbers, require_positive
from dualfit.tabular.training_rows import TrainingRows

SAMPLE_VALUES = 2**23  # 64 MiB: enough rows to tune on, and little for one machine to hold


class _Rows(Enum):
    ALL = auto()
    TRAINING = auto()
    HELD_OUT = auto()


class _Batch(NamedTuple):
    parsed: Parsed
    targets: Column
    survey: Survey
    is_held_out: Array
    draws: Array  # uniform from 0 to 1: a sample has the rows that drew less than its share


@dataclass(frozen=True)
class _Found:
    """What the first pass has found. It adds up over batches and pieces."""

    survey: Survey
    moments: Moments
    training_moments: Moments
    training_counts: list[Counter[str]]  # for each categorical feature
    labels: Counter[str]

    def __add__(self, other: "_Found") -> "_Found":
        has_too_many = len(self.labels) > MOST_SPELLINGS  # these are enough for the refusal
        return _Found(
            self.survey + other.survey,
            self.moments + other.moments,
            self.training_moments + other.training_moments,
            list(map(operator.add, self.training_counts, other.training_counts)),
            self.labels if has_too_many else self.labels + other.labels,
        )


class _Size(NamedTuple):
    """The numbers of one piece's rows."""

    rows: int
    training_rows: int
    blank_rows: int


@dataclass
class _PieceTasks:
    """The work on one piece. The piece's `number` seeds its draws, so every pass draws alike."""

    reader: Reader
    request: Request
    has_labels: bool
    target: Target  # its classes are known only after the survey
    schema: Schema | None = None

    def _batches(self, number: int, tables: Iterator[Table]) -> Iterator[_Batch]:
        generator = np.random.default_rng([self.request.seed, number])
        for parsed, targets, survey in map(self.reader.parse, tables):
            assert targets is not None
            holdout_draws, draws = generator.random((survey.rows, 2)).T
            yield _Batch(parsed, targets, survey, holdout_draws < self.request.holdout, draws)

    def _found_in(self, batch: _Batch) -> _Found:
        X = batch.parsed.numbers
        if self.has_labels:
            labels = Coded.of(batch.targets).counts()
        else:
            labels = Counter()
            y = as_numbers(batch.targets, self.target.unit)  # it refuses what is no number
            if self.request.logs_target:
                require_positive(batch.targets, y)
        is_training = ~batch.is_held_out
        counts = [coded.counts(is_training) for coded in batch.parsed.texts]
        return _Found(batch.survey, Moments.of(X), Moments.of(X[is_training]), counts, labels)

    def survey(self, number: int, piece: Piece) -> tuple[_Found | None, list[_Size]]:
        """Return what the piece holds, if it has any rows, and its size."""
        found = None
        training_rows = 0
        blank_rows = 0

        def tables() -> Iterator[Table]:
            nonlocal blank_rows
            blank_rows = yield from piece()

        for batch in self._batches(number, tables()):
            new = self._found_in(batch)
            found = new if found is None else found + new
            training_rows += int(np.count_nonzero(~batch.is_held_out))
            self.reader.check_width(found.survey)
        rows = 0 if found is None else found.survey.rows
        return found, [_Size(rows, training_rows, blank_rows)]

    def _records(
        self, number: int, piece: Piece, which: _Rows, share: float = 1.0
    ) -> Iterator[tuple[Records, Array]]:
        assert self.schema is not None
        for batch in self._batches(number, piece()):
            chosen = batch.draws < share
            if which is _Rows.TRAINING:
                chosen &= ~batch.is_held_out
            elif which is _Rows.HELD_OUT:
                chosen &= batch.is_held_out
            records = self.schema.records(self.reader.narrowed(batch.parsed, self.schema))
            y, _ = self.target.truth(batch.targets)
            yield records.take(np.flatnonzero(chosen)), y[chosen]

    def sample(self, number: int, piece: Piece, share: float) -> list[tuple[Records, Array]]:
        """Return the records and targets of a share of each batch's training rows."""
        return list(self._records(number, piece, _Rows.TRAINING, share))

    def encoded(
        self, number: int, piece: Piece, which: _Rows, encoder: Encoder
    ) -> tuple[Matrix, Array]:
        parts = [(encoder.encode(records), y) for records, y in self._records(number, piece, which)]
        X, y = map(stacked, zip(*parts, strict=True))
        return X, np.log(y) if self.request.logs_target else y

    def score(
        self,
        number: int,
        piece: Piece,
        encoder: Encoder,
        model: BaseEstimator,
        constant: float,
        share: float,
    ) -> tuple[Errors | Hits, Errors | Hits, list[HeldOut]] | None:
        """Score the model and the trivial `constant`, and return a share of the held-out rows."""
        generator = np.random.default_rng([self.request.seed, number, 1])
        found = []
        for records, y in self._records(number, piece, _Rows.HELD_OUT):
            if len(y):
                rows = HeldOut.of(model, encoder.encode(records), y, self.target)
                sample = rows.take(generator.random(len(y)) < share)
                found.append((*Scores.of(rows, self.target, constant), [sample]))
        return reduce(cluster.add_each, found) if found else None


def _collection(
    encoded: list[Task], heights: list[int], encoder: Encoder, has_labels: bool
) -> tuple[Matrix, Array]:
    """Join the tasks that encode the pieces into X and y, as Dask arrays."""
    array = extra("dask.array", "dask")
    like = np.empty((0, 0)) if encoder.is_dense else sparse.csr_array((0, 0))
    target_type = np.int32 if has_labels else float
    X = []
    y = []
    for task, height in zip(encoded, heights, strict=True):
        if height:
            X.append(array.from_delayed(task[0], (height, encoder.width), meta=like))
            y.append(array.from_delayed(task[1], (height,), target_type))
    return array.concatenate(X), array.concatenate(y)


def _joined_sample(tasks: list[Task]) -> tuple[Records, Array]:
    records, y = zip(*cluster.total(tasks, operator.add), strict=True)
    return Records.joined(records), np.concatenate(y)


def fit_pieces(
    pieces: Sequence[Piece], reader: Reader, first_targets: Column, choice: Choice, request: Request
) -> Outcome:
    """Survey the pieces, tune on a sample, score on the held-out rows, and fit on all the rows."""
    extra("dask.array", "dask")  # if it is missing, say so before the first pass
    has_labels = bool(choice.wants_labels)
    target = Target(first_targets.name)
    if not has_labels:
        target, remarks = Target.of_numbers(first_targets)
    tasks = _PieceTasks(reader, request, has_labels, target)

    def each(method: Callable[..., object], *arguments: object) -> list[Task]:
        return [
            cluster.task(partial(method, number, piece, *arguments))
            for number, piece in enumerate(pieces)
        ]

    def collected(which: _Rows, heights: list[int], encoder: Encoder) -> tuple[Matrix, Array]:
        return _collection(each(tasks.encoded, which, encoder), heights, encoder, has_labels)

    def fitted_on(which: _Rows, heights: list[int], encoder: Encoder) -> BaseEstimator:
        X, y = collected(which, heights, encoder)
        return fitted(choice.estimator, X, y, request.verbose)

    found, sizes = cluster.total(each(tasks.survey), cluster.add_each)
    heights = [size.rows for size in sizes]
    training_heights = [size.training_rows for size in sizes]
    reader.check_width(found.survey)
    schema, report = reader.conclude(found.survey, sum(size.blank_rows for size in sizes))
    if has_labels:
        target, remarks = Target.of_labels(first_targets, found.labels)
    tasks.schema = schema
    tasks.target = target
    report.update(target=target.name, target_remarks=remarks[:SHOWN_REMARKS], pieces=len(pieces))
    scaling = request.scaling

    def encoder_of(moments: Moments, counts: list[Counter[str]]) -> Encoder:
        seen = reader.category_rows(counts, schema) >= schema.fewest_rows
        kept = moments.take(reader.kept_numbers(schema))
        encoder = Encoder.of_moments(kept, schema.sizes, seen, scaling)
        return encoder.with_vocabularies(sample, rows.rows, schema, choice.scaling(scaling))

    values = sum(training_heights) * (len(schema.features) + 1) + found.survey.text_bytes
    share = SAMPLE_VALUES / max(values, 1)
    sample, y = _joined_sample(each(tasks.sample, share))
    if len(y) < 2:
        raise ValueError("A model needs at least two rows.")
    rows = TrainingRows(schema, sample, np.arange(len(y)), y, has_labels, scaling, Splitter())
    choice = choose(choice, target, rows, request, report)

    def target_of(model: BaseEstimator, encoder: Encoder) -> Target:
        if not choice.logs_target:
            return target
        return target.after_logarithm(y, model.predict(encoder.encode(sample)))

    held = None
    if n_held_out := sum(heights) - sum(training_heights):
        encoder = encoder_of(found.training_moments, found.training_counts)
        trial = fitted_on(_Rows.TRAINING, training_heights, encoder)
        progress.begin("scoring")
        n_classes = 0 if target.classes is None else len(target.classes.keys)
        share = SAMPLE_VALUES / (n_held_out * (n_classes + 2))
        tasks.target = target_of(trial, encoder)
        scoring = each(tasks.score, encoder, trial, trivial_prediction(target, y), share)
        *scores, samples = cluster.total(scoring, cluster.add_each)
        held = HeldOut.joined(samples)
        report["held_out"] = evaluate(target, y, held, Scores(*scores))
    encoder = encoder_of(found.moments, found.survey.counts)
    model = fitted_on(_Rows.ALL, heights, encoder)
    table_model = TableModel(schema, encoder, model, target_of(model, encoder), report)
    outcome = Outcome(table_model, encoder.encode(sample), y, held)
    return examined(outcome, sample, request, partial(collected, _Rows.ALL, heights, encoder))
