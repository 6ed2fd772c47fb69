"""Fit a linear model to a table that is read piece by piece, and is never all in memory.

The steps are those of `training.py`. Each row is held out by a seeded draw of its own, and what
needs rows side by side, such as tuning, is done on a sample of the others.
"""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualfit.data.shards import stacked
from dualfit.runtime import cluster
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.extras import extra
from dualfit.tabular.catalogue import Choice
from dualfit.tabular.categories import Coded
from dualfit.tabular.encoder import Encoder, Moments
from dualfit.tabular.model import TableModel
from dualfit.tabular.reader import SHOWN_REMARKS, Piece, Reader, Survey
from dualfit.tabular.request import Outcome, Request, fitted
from dualfit.tabular.schema import Records, Schema
from dualfit.tabular.table import Column
from dualfit.tabular.target import MOST_SPELLINGS, Target, as_numbers
from dualfit.tabular.tuning import tune

SAMPLE_VALUES = 2**23
ALL, REST, HELD = range(3)


class _Found(NamedTuple):
    """What the first pass has found. It adds up over batches and pieces."""

    survey: Survey
    moments: tuple[Moments, Moments]  # of all the rows, and of those not held out
    labels: Counter[str]

    def __add__(self, other: "_Found") -> "_Found":  # type: ignore[override]
        moments = self.moments[0] + other.moments[0], self.moments[1] + other.moments[1]
        labels = self.labels + other.labels if len(self.labels) <= MOST_SPELLINGS else self.labels
        return _Found(self.survey + other.survey, moments, labels)


@dataclass
class _Pieces:
    """The tasks, each on one piece."""

    reader: Reader
    request: Request
    has_labels: bool
    target: Target  # its classes are known only after the survey
    schema: Schema | None = None

    def _batches(
        self, number: int, piece: Piece, blank_rows: list[int]
    ) -> Iterator[tuple[Any, ...]]:
        def tables() -> Any:
            blank_rows.append((yield from piece()))

        draws = np.random.default_rng([self.request.seed, number])
        for parsed, target, survey in map(self.reader.parse, tables()):
            yield parsed, target, survey, draws.random((survey.rows, 2))

    def survey(self, number: int, piece: Piece) -> tuple[_Found | None, Array]:
        """Also the piece's rows, those that are not held out, and its blank rows."""
        found, rest, blank_rows = None, 0, list[int]()
        for parsed, target, survey, draws in self._batches(number, piece, blank_rows):
            stays = draws[:, 0] >= self.request.holdout
            moments = Moments.of(parsed.numbers), Moments.of(parsed.numbers[stays])
            if not self.has_labels:
                as_numbers(target, self.target.unit)
            new = _Found(
                survey, moments, Coded.of(target).counts() if self.has_labels else Counter()
            )
            found, rest = new if found is None else found + new, rest + int(stays.sum())
            self.reader.check_width(found.survey)
        return found, np.array([[found.survey.rows if found else 0, rest, *blank_rows]])

    def records(
        self, number: int, piece: Piece, which: int, share: float = 1.0
    ) -> Iterator[tuple[Records, Array]]:
        assert self.schema is not None
        for parsed, target, _, draws in self._batches(number, piece, []):
            is_held = draws[:, 0] < self.request.holdout
            chosen = (draws[:, 1] < share) & (which == ALL or is_held == (which == HELD))
            numbers, codes = self.schema.records(self.reader.narrowed(parsed, self.schema))
            yield Records(numbers[chosen], codes[chosen]), self.target.truth(target)[0][chosen]

    def sample(self, number: int, piece: Piece, share: float) -> tuple[list[Any]]:
        return ([(*records, y) for records, y in self.records(number, piece, REST, share)],)

    def encoded(
        self, number: int, piece: Piece, which: int, encoder: Encoder
    ) -> tuple[Matrix, Array]:
        parts = [(encoder.encode(records), y) for records, y in self.records(number, piece, which)]
        X, y = map(stacked, zip(*parts, strict=True))
        return X, y

    def score(self, number: int, piece: Piece, encoder: Encoder, model: Any) -> Any:
        parts = (
            (encoder.encode(rows), y) for rows, y in self.records(number, piece, HELD) if len(y)
        )
        scores = [self.target.score(y, model.predict(X)) for X, y in parts]
        return reduce(operator.add, scores) if scores else None


def fit_pieces(
    pieces: Sequence[Piece], reader: Reader, first_targets: Column, choice: Choice, request: Request
) -> Outcome:
    array = extra("dask.array", "dask")
    target, remarks = Target(first_targets.name), list[str]()
    if not choice.wants_labels:
        target, remarks = Target.of_numbers(first_targets)
    tasks = _Pieces(reader, request, bool(choice.wants_labels), target)

    def each(method: Any, *arguments: Any) -> list[Any]:
        return [
            cluster.task(partial(method, k, piece, *arguments)) for k, piece in enumerate(pieces)
        ]

    found, counts = cluster.total(
        each(tasks.survey), lambda a, b: (*cluster.add_each(a[:1], b[:1]), np.vstack([a[1], b[1]]))
    )
    reader.check_width(found.survey)
    schema, report = reader.conclude(found.survey, int(counts[:, 2].sum()))
    if tasks.has_labels:
        target, remarks = Target.of_labels(first_targets, found.labels)
    tasks.schema, tasks.target = schema, target
    report.update(target=target.name, target_remarks=remarks[:SHOWN_REMARKS], pieces=len(pieces))
    scaling, seen = request.scaling, np.ones(schema.sizes.sum(), bool)
    kept = reader.kept_numbers(schema)
    encoders = [
        Encoder.of_moments(m.take(kept), schema.sizes, seen, scaling) for m in found.moments
    ]

    def collection(which: int) -> tuple[Any, Any]:
        encoder = encoders[which]
        like = np.empty((0, 0)) if encoder.is_dense else sparse.csr_array((0, 0))
        parts = [
            (t, n)
            for t, n in zip(
                each(tasks.encoded, which, encoder), counts[:, which].tolist(), strict=True
            )
            if n
        ]
        X = [array.from_delayed(task[0], (n, encoder.width), meta=like) for task, n in parts]
        y = [
            array.from_delayed(task[1], (n,), np.int32 if tasks.has_labels else float)
            for task, n in parts
        ]
        return array.concatenate(X), array.concatenate(y)

    share = SAMPLE_VALUES / max(counts[:, REST].sum() * (len(schema.features) + 1), 1)
    (parts,) = cluster.total(each(tasks.sample, share), cluster.add_each)
    *columns, y = map(np.concatenate, zip(*parts, strict=True))
    sample = Records(*columns)
    del parts, columns
    if len(y) < 2:
        raise ValueError("A model needs at least two rows.")
    choice.adapt(target, y, schema, report)
    if choice.tunes:
        report["tuning"] = tune(
            choice, partial(_encoded_as, sample, schema.sizes, scaling), y, request.verbose
        )
    if counts[:, ALL].sum() > counts[:, REST].sum():
        trial = fitted(choice.estimator, *collection(REST), request.verbose)
        report["held_out"] = cluster.total(
            each(tasks.score, encoders[REST], trial), operator.add
        ).summary()
    model = fitted(choice.estimator, *collection(ALL), request.verbose)
    return Outcome(
        TableModel(schema, encoders[ALL], model, target, report), encoders[ALL].encode(sample), y
    )


def _encoded_as(records: Records, sizes: Array, scaling: Any, rows: Array) -> Matrix:
    return Encoder.learn(records, rows, sizes, scaling).encode(records)
