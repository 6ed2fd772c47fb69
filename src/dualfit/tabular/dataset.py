"""Read a training table: choose its features, learn their categories, and say what was done."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.threads import parallel_map, stream_map, thread_count
from dualfit.tabular import dates, kinds
from dualfit.tabular.categories import Categories
from dualfit.tabular.kinds import CATEGORY, DATE, NUMBER, Reading
from dualfit.tabular.schema import Feature, Parsed, Records, Schema
from dualfit.tabular.table import Column, Table, name_key, quoted
from dualfit.tabular.target import is_present

MOST_COLUMNS = 200_000  # of a table, before and after its categories are encoded
DENSE_SHARE = 0.5  # LIBSVM's text with this share of its values stored is scaled as a table is
SHOWN_REMARKS = 5
TOTALS = {"total", "totals", "grandtotal", "sum", "summe", "gesamt", "合计", "总计", "合計"}
ADVICE = "; for a column of codes, pass --categorical or --ignore"


class Source(Protocol):
    @property
    def blank_rows(self) -> int: ...

    def head(self) -> Table:
        """The first rows: enough to tell the columns' kinds."""

    def batches(self) -> Iterator[Table]: ...


class Roles(NamedTuple):
    """The columns that the user has named."""

    target: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    ignored: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        return [*filter(None, [self.target]), *self.categorical, *self.numeric, *self.ignored]


@dataclass
class Survey:
    """What one pass over the rows has found. Those of several batches add up."""

    rows: int
    without_target: int
    missing: Array  # for each numeric feature, as are the next two
    least: Array
    most: Array
    counts: list[Counter[str]]  # for each categorical feature

    @classmethod
    def of(cls, parsed: Parsed, without_target: int) -> "Survey":
        X = parsed.numbers
        least, most = np.fmin.reduce(X, initial=np.inf), np.fmax.reduce(X, initial=-np.inf)
        counts = [coded.counts() for coded in parsed.texts]
        return cls(len(X), without_target, np.isnan(X).sum(axis=0), least, most, counts)

    def include(self, other: "Survey") -> None:
        self.rows += other.rows
        self.without_target += other.without_target
        self.missing = self.missing + other.missing
        self.least, self.most = (
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
        )
        for counts, more in zip(self.counts, other.counts, strict=True):
            counts.update(more)


class Dataset(NamedTuple):
    schema: Schema
    records: Records
    target: Column | None
    report: dict[str, Any]

    @property
    def sizes(self) -> Array:
        return np.array([len(categories.keys) for _, categories in self.schema.categorical], int)


class Reader:
    """Reads the batches of a table by the schema that its `head` suggests."""

    def __init__(self, head: Table, roles: Roles) -> None:
        header = self._header = head.header
        if len(header.names) > MOST_COLUMNS:
            raise ValueError(
                f"{header.source}: it has more than {MOST_COLUMNS:,} columns, the limit."
            )
        self.target = None if roles.target is None else head.column(roles.target).name
        chosen = {
            header.names[header.position(name)]: reading
            for names, reading in [
                (roles.categorical, Reading(CATEGORY)),
                (roles.numeric, Reading(NUMBER)),
                (roles.ignored, Reading(None, "--ignore names it")),
            ]
            for name in names
        }
        names = [name for name in header.names if name != self.target]
        self._readings = {
            name: chosen.get(name) or kinds.read_as(head.column(name), len(names) == 1)
            for name in names
        }
        features = [
            Feature(name, kind, dates.order_shown(head.column(name)) if kind == DATE else None)
            for name, (kind, _) in self._readings.items()
            if kind is not None
        ]
        # Sorted, so that the order of the columns does not change the model.
        features.sort(key=lambda feature: (name_key(feature.name), feature.name))
        self.schema = Schema(features, header.spelling.missing)

    def parse(self, table: Table) -> tuple[Parsed, Column | None, Survey]:
        """The rows that have a target."""
        count = len(table.rows)
        if self.target is not None:
            table = table.filter(is_present(table.column(self.target)))
        parsed = self.schema.parse(table, ADVICE)
        target = None if self.target is None else table.column(self.target)
        return parsed, target, Survey.of(parsed, count - len(table.rows))

    def check_width(self, survey: Survey) -> None:
        if len(survey.missing) + sum(map(len, survey.counts)) > MOST_COLUMNS:
            names = (f.name for f in self.schema.features if f.kind == CATEGORY)
            size, name = max(zip(map(len, survey.counts), names, strict=True))
            raise ValueError(
                f"{self._header.source}: encoding would pass the limit of {MOST_COLUMNS:,} "
                f"columns. {quoted(name)} has {size:,} categories or more; pass --ignore for it."
            )

    def conclude(self, survey: Survey, blank_rows: int) -> tuple[Schema, dict[str, Any]]:
        """The schema without the columns that never vary, and the report."""
        source = self._header.source
        if not survey.rows:
            raise ValueError(f"{source}: no row has a value for {quoted(self.target or '')}.")
        numeric = zip(
            survey.missing.tolist(), survey.least.tolist(), survey.most.tolist(), strict=True
        )
        tallies, features, found = iter(survey.counts), [], {}
        for feature in self.schema.features:
            remarks = list(filter(None, [self._readings[feature.name].remark]))
            if feature.kind == CATEGORY:
                counts = next(tallies)
                categories, missing = Categories.of(counts), counts[""]
                feature, varies = replace(feature, categories=categories), len(categories.keys) > 1
                remarks += categories.remarks(counts)[:SHOWN_REMARKS]
                facts = {"categories": len(categories.keys) - bool(missing)}
            else:
                missing, least, most = next(numeric)
                varies, facts = least < most, {"least": least, "most": most}
            if varies:
                features.append(feature)
                found[feature.name] = {
                    "kind": feature.kind,
                    "missing": missing,
                    **facts,
                    "remarks": remarks,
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
        if not features:
            reasons = "".join(
                f" {quoted(c['name'])} is left out: {c['reason']}." for c in left_out[:3]
            )
            raise ValueError(f"{source}: no column can serve as a feature.{reasons}")
        return replace(self.schema, features=features), {
            "rows": survey.rows,
            "rows_without_target": survey.without_target,
            "blank_rows": blank_rows,
            "columns": [{"name": name, **found[name]} for name in self._readings if name in found],
            "left_out": left_out,
        }

    def narrowed(self, parsed: Parsed, schema: Schema) -> Parsed:
        """Only the features that `conclude` has kept."""
        if len(schema.features) == len(self.schema.features):
            return parsed
        kept = {feature.name for feature in schema.features}
        texts = (f.name in kept for f in self.schema.features if f.kind == CATEGORY)
        return Parsed(
            parsed.numbers[:, [f.name in kept for f in self.schema.numeric]],
            [coded for coded, is_kept in zip(parsed.texts, texts, strict=True) if is_kept],
        )


def read(source: Source, head: Table, roles: Roles) -> Dataset:
    threads = thread_count()
    if head.matrix is not None:
        return _read_libsvm(source, roles)
    reader, survey, size = Reader(head, roles), None, 0
    parts: list[Any] = []
    targets: list[Any] = []
    for parsed, target, found in stream_map(
        reader.parse, _without_totals(source.batches()), threads
    ):
        parts.append(parsed)
        targets.append(target)
        if survey is None:
            survey = found
        else:
            survey.include(found)
        reader.check_width(survey)
        size += parsed.numbers.nbytes + 4 * found.rows * len(parsed.texts)
        memory.require(size, "Joining the rows read so far", "Use fewer rows or columns.")
    assert survey is not None
    schema, report = reader.conclude(survey, source.blank_rows)
    edges = np.cumsum([0, *(len(part.numbers) for part in parts)])
    records = Records(
        np.empty((survey.rows, len(schema.numeric))),
        np.empty((survey.rows, len(schema.categorical)), np.int32),
    )

    def place(k: int) -> None:
        rows, part = slice(*edges[k : k + 2]), schema.records(reader.narrowed(parts[k], schema))
        records.numbers[rows], records.codes[rows], parts[k] = *part, None

    parallel_map(place, range(len(parts)), threads)
    return Dataset(
        schema, records, None if reader.target is None else Column.joined(targets), report
    )


def _without_totals(batches: Iterator[Table]) -> Iterator[Table]:
    """Refuse a last row of totals, which would pass for an observation."""
    last = None
    for last in batches:
        yield last
    for position, cells in enumerate(last.columns[:2] if last else ()):
        assert last is not None
        text = cells[-1].as_py()
        is_total = isinstance(text, str) and name_key(text).rstrip(":") in TOTALS
        if is_total and cells.index(text).as_py() == len(cells) - 1:
            column = Column(last.header, last.header.names[position], cells, last.rows)
            raise column.error("this looks like a row of totals. Remove it.", len(cells) - 1)


def _read_libsvm(source: Source, roles: Roles) -> Dataset:
    tables, size = [], 0.0
    for table in source.batches():
        tables.append(table)
        size += 36 * table.matrix.nnz
        memory.require(size, "Joining the rows read so far", "Use fewer rows.")
    name, rows = tables[0].header.source, sum(len(table.rows) for table in tables)
    if any(roles[1:]) or roles.target not in (None, "label"):
        raise ValueError(f"{name}: LIBSVM text has no named columns. Its target is the label.")
    used = [table.matrix.indices[table.matrix.data != 0] for table in tables]
    indices = np.unique(np.concatenate([np.unique(part) for part in used]))
    if not len(indices):
        raise ValueError(f"{name}: every feature is zero.")
    is_sparse = sum(map(len, used)) < DENSE_SHARE * rows * len(indices)
    schema = Schema([], indices=indices, is_sparse=is_sparse)
    parts = [schema.parse(table).numbers for table in tables]
    X = sparse.vstack(parts, "csr") if is_sparse else np.concatenate(parts)
    target = Column.joined([table.column("label") for table in tables])
    report = {"rows": rows, "features": len(indices), "sparse": is_sparse}
    return Dataset(schema, Records(X, np.empty((rows, 0), np.int32)), target, report)
