"""A training table, read into memory."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualfit.runtime import memory
from dualfit.runtime.threads import parallel_map, stream_map, thread_count
from dualfit.tabular.reader import Reader, Roles, Source
from dualfit.tabular.schema import Records, Schema
from dualfit.tabular.table import Column, Table

DENSE_SHARE = 0.5  # LIBSVM's text with this share of its values stored is scaled as a table is


class Dataset(NamedTuple):
    schema: Schema
    records: Records
    target: Column | None
    report: dict[str, Any]


def read(source: Source, head: Table, roles: Roles) -> Dataset:
    threads = thread_count()
    if head.matrix is not None:
        return _read_libsvm(source, roles)
    reader, survey, size = Reader(head, roles), None, 0
    parts: list[Any] = []
    targets: list[Any] = []
    for parsed, target, found in stream_map(reader.parse, source.batches(), threads):
        parts.append(parsed)
        targets.append(target)
        survey = found if survey is None else survey + found
        reader.check_width(survey)
        size += parsed.numbers.nbytes + 4 * found.rows * len(parsed.texts)
        memory.require(
            size,
            "Joining the rows read so far",
            "Use fewer rows, or a linear model on several files, with the dask extra.",
        )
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
