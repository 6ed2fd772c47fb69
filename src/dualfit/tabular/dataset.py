"""A training table, read into memory."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from dualfit.runtime import memory, progress
from dualfit.runtime.threads import parallel_map, stream_map, thread_count
from dualfit.tabular.reader import Reader, Roles, Source
from dualfit.tabular.report import Report
from dualfit.tabular.schema import Parsed, Records, Schema, joined_documents
from dualfit.tabular.table import Column, Table
from dualfit.tabular.text import Documents

DENSE_SHARE = 0.5  # LIBSVM's text with this share of its values stored is scaled as a table is
CODE_BYTES = 4  # for each cell of a category
LIBSVM_ENTRY_BYTES = 36  # a value and an index, in each of the three copies that joining makes


class Dataset(NamedTuple):
    schema: Schema
    records: Records
    target: Column | None
    report: Report


def read(source: Source, head: Table, roles: Roles, has_intercept: bool = True) -> Dataset:
    threads = thread_count()
    if head.matrix is not None:
        return _read_libsvm(source, roles)
    reader = Reader(head, roles, has_intercept)
    survey = None
    size = 0
    parts: dict[int, Parsed] = {}  # by number, so that each can be freed once it has been copied
    targets: list[Column] = []
    for parsed, target, found in stream_map(reader.parse, source.batches(), threads):
        parts[len(parts)] = parsed
        if target is not None:
            targets.append(target)
        survey = found if survey is None else survey + found
        progress.note(f"{survey.rows:,} rows")
        reader.check_width(survey)
        size += (
            parsed.numbers.nbytes + found.text_bytes + CODE_BYTES * found.rows * len(parsed.texts)
        )
        memory.require(
            size,
            "Joining the rows read so far",
            "Use fewer rows, or a linear model on several files, with the dask extra.",
        )
    assert survey is not None
    schema, report = reader.conclude(survey, source.blank_rows)
    edges = np.cumsum([0, *(len(part.numbers) for part in parts.values())])
    records = Records(
        np.empty((survey.rows, len(schema.numeric))),
        np.empty((survey.rows, len(schema.categorical)), np.int32),
    )

    def place(k: int) -> Sequence[Documents]:
        rows = slice(edges[k], edges[k + 1])
        part = schema.records(reader.narrowed(parts.pop(k), schema))
        records.numbers[rows] = part.numbers
        records.codes[rows] = part.codes
        return part.documents

    documents = joined_documents(parallel_map(place, range(len(parts)), threads))
    records = records._replace(documents=documents)
    if reader.target is None:
        return Dataset(schema, records, None, report)
    if reader.has_numeric_target and len({part.header.spelling for part in targets}) > 1:
        targets = list(map(_with_decimal_points, targets))
    return Dataset(schema, records, Column.joined(targets), report)


def _with_decimal_points(column: Column) -> Column:
    """Write the column with points, so that files with different marks can be joined."""
    if column.header.spelling.decimal != "," or column.is_numeric:
        return column
    header = copy.copy(column.header)
    header.spelling = replace(header.spelling, decimal=".")
    swap = str.maketrans(".,", ",.")
    cells = [cell and cell.translate(swap) for cell in column.text().to_pylist()]
    return replace(column, header=header, cells=pa.array(cells, pa.string()))


def _read_libsvm(source: Source, roles: Roles) -> Dataset:
    tables = []
    size = 0.0
    for table in source.batches():
        tables.append(table)
        size += LIBSVM_ENTRY_BYTES * table.matrix.nnz
        memory.require(size, "Joining the rows read so far", "Use fewer rows.")
    name = tables[0].header.source
    rows = sum(len(table.rows) for table in tables)
    if roles.names and (roles.target != "label" or len(roles.names) > 1):
        raise ValueError(f"{name}: LIBSVM text has no named columns. Its target is the label.")
    used = [table.matrix.indices[table.matrix.data != 0] for table in tables]
    indices = np.unique(np.concatenate([np.unique(part) for part in used]))
    if not len(indices):
        raise ValueError(f"{name}: every feature is zero.")
    if any((table.matrix.indices == 0).any() for table in tables):
        indices = np.union1d(indices, [0])  # even a 0:0 shows where the count starts
    is_sparse = sum(map(len, used)) < DENSE_SHARE * rows * len(indices)
    schema = Schema([], indices=indices, is_sparse=is_sparse)
    parts = [schema.parse(table).numbers for table in tables]
    X = sparse.vstack(parts, "csr") if is_sparse else np.concatenate(parts)
    target = Column.joined([table.column("label") for table in tables])
    report: Report = {"rows": rows, "features": len(indices), "sparse": is_sparse}
    unread = {name: why for table in tables for name, why in table.header.unread.items()}
    report["left_out"] = [{"name": name, "reason": why} for name, why in unread.items()]
    return Dataset(schema, Records(X, np.empty((rows, 0), np.int32)), target, report)
