"""Read the batches of a training table: choose its features, and say what was found."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from dualfit.runtime.arrays import Array
from dualfit.tabular import kinds, numbers, totals
from dualfit.tabular.kinds import CATEGORY, DATE, NUMBER, TEXT, Reading
from dualfit.tabular.report import Report
from dualfit.tabular.schema import Feature, Parsed, Schema
from dualfit.tabular.survey import Survey
from dualfit.tabular.table import MISSING, MOST_COLUMNS, Column, Table, as_text, name_key, quoted
from dualfit.tabular.target import is_numeric, is_present

SHOWN_REASONS = 3  # for leaving columns out, in a message of one line
ADVICE = "; for a column of codes, pass --categorical or --ignore"


#: Yields some batches, and returns the number of blank rows.
Piece = Callable[[], Generator[Table, None, int]]


class Source(Protocol):
    """A table that can be read more than once, whole or in pieces."""

    name: str
    blank_rows: int

    @property
    def byte_size(self) -> int: ...

    def pieces(self) -> list[Piece]: ...

    def head(self) -> Table:
        """Return the first rows: enough to tell the columns' kinds."""

    def batches(self) -> Iterator[Table]: ...


class Roles(NamedTuple):
    """The columns that the user has named."""

    target: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    ignored: Sequence[str] = ()
    text: Sequence[str] = ()
    keeps_totals: bool = False  # whether rows that look like totals are observations

    @property
    def names(self) -> list[str]:
        features = [*self.categorical, *self.numeric, *self.text]
        return [*filter(None, [self.target]), *features, *self.ignored]


def feature_of(column: Column, kind: str, unit: str) -> Feature:
    if kind == DATE:
        return Feature(column.name, kind, short_years=False).adapted(column)
    return Feature(column.name, kind, unit=unit)


def _named_readings(head: Table, roles: Roles) -> dict[str, Reading]:
    """Read the columns that the user has named as the user says. A later role overrides."""
    readings = {}
    for names, reading in [
        (roles.categorical, Reading(CATEGORY)),
        (roles.numeric, Reading(NUMBER)),
        (roles.text, Reading(TEXT)),
        (roles.ignored, Reading(None, "--ignore names it")),
    ]:
        for name in names:
            readings[head.column(name).name] = reading
    for name, reading in readings.items():
        if reading.kind == NUMBER:  # it may have a unit
            readings[name] = kinds.as_number(numbers.parse(head.column(name)))
    return readings


class Reader:
    """A reader of a table's batches, by the schema that its `head` suggests."""

    def __init__(self, head: Table, roles: Roles, has_intercept: bool) -> None:
        header = self._header = head.header
        self._has_intercept = has_intercept
        self._refuses_totals = not roles.keeps_totals
        if len(header.names) > MOST_COLUMNS:
            raise ValueError(
                f"{header.source}: it has more than {MOST_COLUMNS:,} columns, the limit."
            )
        self.target = None if roles.target is None else head.column(roles.target).name
        chosen = self._chosen = _named_readings(head, roles)
        names = [name for name in header.names if name != self.target]
        self._readings = {
            name: chosen.get(name) or kinds.read_as(head.column(name), len(names) == 1)
            for name in names
        }
        features = [
            feature_of(head.column(name), reading.kind, reading.unit)
            for name, reading in self._readings.items()
            if reading.kind is not None
        ]
        # Sorted, so that the order of the columns does not change the model.
        features.sort(key=lambda feature: (name_key(feature.name), feature.name))
        markers = set(header.spelling.missing)
        added = tuple(sorted(markers - set(MISSING)))
        dropped = tuple(sorted(set(MISSING) - markers))
        self.schema = Schema(features, added, decimal=header.spelling.decimal, not_missing=dropped)
        self.has_numeric_target = self.target is not None and is_numeric(head.column(self.target))

    def parse(self, table: Table) -> tuple[Parsed, Column | None, Survey]:
        """Parse the rows that have a target, and return them with their targets and survey."""
        if self._refuses_totals:
            totals.refuse_by_name(table)
        markers: Counter[str] = Counter()
        if self.target is not None:
            column = table.column(self.target)
            is_kept = is_present(column, self.has_numeric_target)
            absent = as_text(column.cells.filter(pa.array(~is_kept))).fill_null("")
            markers.update(map(str.strip, absent.to_pylist()))
            table = table.filter(is_kept)
        parsed = self.schema.parse(table, ADVICE)
        target = None if self.target is None else table.column(self.target)
        y = numbers.parse(target).values if target and self.has_numeric_target else None
        if self._refuses_totals:
            totals.refuse_by_sums(table, self.schema, parsed, y)
        survey = Survey.of(parsed, markers, totals.Footer() if y is None else totals.Footer.of(y))
        if table.header.names != self._header.names:
            late = (name for name in table.header.names if not self._header.positions(name))
            survey.late_columns = frozenset(late) - table.header.unnamed
        return parsed, target, survey

    def check_width(self, survey: Survey) -> None:
        if len(survey.missing) + sum(map(len, survey.counts)) > MOST_COLUMNS:
            names = (f.name for f in self.schema.features if f.kind == CATEGORY)
            size, name = max(zip(map(len, survey.counts), names, strict=True))
            raise ValueError(
                f"{self._header.source}: encoding would pass the limit of {MOST_COLUMNS:,} "
                f"columns. {quoted(name)} has {size:,} categories or more; pass --ignore for it."
            )

    def _check_target(self, survey: Survey) -> None:
        source = self._header.source
        if not survey.rows:
            raise ValueError(f"{source}: no row has a value for {quoted(self.target or '')}.")
        if self._refuses_totals and (total := survey.footer.sum_of_earlier_rows()) is not None:
            raise ValueError(
                f"{source}: near its end, {quoted(self.target or '')} is {total:.12g}, the sum of "
                f"the rows above. This looks like a row of totals. {totals.FIX}"
            )

    def conclude(self, survey: Survey, blank_rows: int) -> tuple[Schema, Report]:
        """Return the schema without the columns that can play no part, and the report."""
        self._check_target(survey)
        features = []
        found = {}
        for finding in survey.findings(self.schema.features, unpooled=self._chosen):
            feature = finding.feature
            missing = finding.missing
            if finding.why_useless:
                self._readings[feature.name] = Reading(None, finding.why_useless)
            # An intercept does all that a constant column could.
            elif finding.varies or not (self._has_intercept or finding.is_zero):
                features.append(feature)
                remark = self._readings[feature.name].remark
                found[feature.name] = {
                    "kind": feature.kind,
                    "missing": missing,
                    **finding.facts,
                    "remarks": [remark, *finding.remarks] if remark else finding.remarks,
                }
            else:
                why = "it is empty" if missing == survey.rows else "it has only one value"
                self._readings[feature.name] = Reading(None, why)
        left_out = [
            {"name": name, "reason": reading.remark}
            for name, reading in self._readings.items()
            if name not in found
            and not (name in self._header.unnamed and reading.remark == "it is empty")
        ]
        left_out += [
            {"name": name, "reason": "the first file lacks it"}
            for name in sorted(survey.late_columns)
        ]
        if not features:
            reasons = "".join(
                f" {quoted(column['name'])} is left out: {column['reason']}."
                for column in left_out[:SHOWN_REASONS]
            )
            raise ValueError(f"{self._header.source}: no column can serve as a feature.{reasons}")
        return replace(self.schema, features=features), {
            "rows": survey.rows,
            "rows_without_target": survey.without_target.total(),
            "target_markers": sorted(survey.without_target.keys() - {""}),
            "blank_rows": blank_rows,
            "columns": [{"name": name, **found[name]} for name in self._readings if name in found],
            "left_out": left_out,
        }

    def kept_numbers(self, schema: Schema) -> list[bool]:
        """Flag the numeric features that `conclude` has kept in its `schema`."""
        kept = {feature.name for feature in schema.features}
        return [feature.name in kept for feature in self.schema.numeric]

    def category_rows(self, counts: list[Counter[str]], schema: Schema) -> Array:
        """Count the rows of each category of `conclude`'s schema, from `counts` as a survey's."""
        names = (f.name for f in self.schema.features if f.kind == CATEGORY)
        by_name = dict(zip(names, counts, strict=True))
        rows = (categories.rows(by_name[name]) for name, categories in schema.categorical)
        return np.concatenate([[], *rows])

    def narrowed(self, parsed: Parsed, schema: Schema) -> Parsed:
        """Drop the features that `conclude` has left out of its `schema`."""
        if len(schema.features) == len(self.schema.features):
            return parsed
        kept = {feature.name for feature in schema.features}
        texts = (f.name in kept for f in self.schema.features if f.kind == CATEGORY)
        documents = (name in kept for name in self.schema.textual)
        return Parsed(
            parsed.numbers[:, self.kept_numbers(schema)],
            list(compress(parsed.texts, texts)),
            list(compress(parsed.documents, documents)),
        )
