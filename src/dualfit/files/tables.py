"""Open a table of any kind: delimited text, Parquet or LIBSVM's text, in one file or in many."""

import codecs
import contextlib
import os
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dualfit.files import libsvm_data
from dualfit.files.delimited import DelimitedFile, Dialect
from dualfit.files.folders import matching, partition_values
from dualfit.files.sources import as_plain_file, kind_of
from dualfit.runtime.threads import split
from dualfit.tabular.reader import Piece
from dualfit.tabular.table import Header, Table, name_key, plain

HEAD_CELLS, LEAST_HEAD_ROWS, MOST_HEAD_ROWS = 2**21, 200, 100_000
BATCH_CELLS, PIECE_CELLS = 2**20, 2**22


class TableFiles:
    """The files that match a `pattern`. Batches are never empty, and may be read more than once."""

    def __init__(self, pattern: Path, dialect: Dialect, wanted: Collection[str] = ()) -> None:
        """`wanted` are names that the header is expected to have."""
        try:
            encoding = codecs.lookup(dialect.encoding).name.removesuffix("-sig")
            " ".encode(encoding)  # some codecs are not for text
        except LookupError:
            raise ValueError(f"There is no encoding {dialect.encoding!r}.") from None
        self.name, self.paths, self.blank_rows = str(pattern), matching(pattern), 0
        dialect = dialect._replace(encoding=encoding)
        keys = set(map(name_key, wanted))
        self._files = [
            _File(
                str(path),
                dialect,
                wanted,
                partition_values(path, pattern, lambda name: name_key(name) in keys),
            )
            for path in self.paths
        ]
        self._open, self._unpacked = contextlib.ExitStack(), dict[Path, Path]()

    def __enter__(self) -> "TableFiles":
        return self

    def __exit__(self, *_exception: object) -> None:
        self._open.close()

    @property
    def byte_size(self) -> int:
        """Zero for a pipe, which cannot be read in pieces."""
        return sum(path.stat().st_size for path in self.paths)

    def _plain(self, path: Path) -> Path:
        """It stays until the end, since a message may need the number of a line in it."""
        if path not in self._unpacked:
            self._unpacked[path] = self._open.enter_context(as_plain_file(path))
        return self._unpacked[path]

    def batches(self) -> Iterator[Table]:
        self.blank_rows, kinds = 0, set()
        for path, file in zip(self.paths, self._files, strict=True):
            kinds.add(kind_of(unpacked := self._plain(path)) == "libsvm")
            if len(kinds) > 1:
                raise ValueError(f"{path}: LIBSVM text and tables cannot be read together.")
            self.blank_rows += yield from file.batches(unpacked)

    def head(self) -> Table:
        """The same rows however the first file is written."""
        parts, count = list[Table](), 0
        for table in self.batches():
            if table.matrix is not None:
                return table
            if parts and not table.is_like(parts[0]):
                break
            wanted = min(max(HEAD_CELLS // len(table.columns), LEAST_HEAD_ROWS), MOST_HEAD_ROWS)
            parts.append(table)
            if (count := count + len(table.rows)) >= wanted:
                break
        if not parts:
            raise ValueError(f"{self.name}: the table has no rows.")
        return Table.joined(parts).take(slice(wanted))

    def pieces(self) -> list[Piece]:
        """Each can be read by itself, on any machine that has the files: a file, or row groups."""
        return [
            partial(file.piece, Path(os.path.abspath(path)), groups)
            for path, file in zip(self.paths, self._files, strict=True)
            for groups in _row_groups(path)
        ]


#: Yields the batches of a file, and returns the number of its blank rows.
Batches = Generator[Table, None, int]


@dataclass(frozen=True)
class _File:
    """All that is needed to read one file, besides its path."""

    name: str
    dialect: Dialect
    wanted: Collection[str]
    folder_values: dict[str, str | None]

    def piece(self, path: Path, groups: range | None) -> Batches:
        with as_plain_file(path) as unpacked:
            return (yield from self.batches(unpacked, groups))

    def batches(self, path: Path, groups: range | None = None) -> Batches:
        kind = kind_of(path)
        if kind == "libsvm":
            yield from self._libsvm_batches(path)
            return 0
        if kind == "parquet":
            yield from self._with_folder_columns(self._parquet_batches(path, groups))
            return 0
        text = DelimitedFile(path, self.name, self.dialect, self.wanted)
        yield from self._with_folder_columns(text.batches())
        return text.blank_rows

    def _with_folder_columns(self, tables: Iterator[Table]) -> Iterator[Table]:
        header = None
        for table in tables:
            names = [name for name in self.folder_values if not table.header.positions(name)]
            header = header or table.header.extended(names)
            values = (pa.scalar(self.folder_values[name], pa.string()) for name in names)
            columns = [pa.repeat(value, len(table.rows)) for value in values]
            yield replace(table, header=header, columns=table.columns + columns)

    def _libsvm_batches(self, path: Path) -> Iterator[Table]:
        header = Header(self.name, ["label"], self.dialect.spelling(), "line {}".format)
        header.unread = dict.fromkeys(self.folder_values, "LIBSVM text has no named columns")
        with path.open("rb") as stream:
            if b"qid:" in stream.peek():
                header.unread["qid"] = "it only groups the rows"
            for labels, X, lines in libsvm_data.blocks(stream, self.name):
                yield Table(header, [pa.array(labels[:, 0])], lines, X)

    def _parquet_batches(self, path: Path, groups: range | None) -> Iterator[Table]:
        with _parquet(path, self.name) as file:
            names = file.schema_arrow.names
            header = Header(self.name, names, self.dialect.spelling(), "row {}".format)
            earlier = range(groups[0] if groups else 0)
            first = 1 + sum(file.metadata.row_group(k).num_rows for k in earlier)
            height = max(BATCH_CELLS // max(len(names), 1), LEAST_HEAD_ROWS)
            for batch in file.iter_batches(height, groups):
                if len(batch):
                    rows = first + np.arange(len(batch))
                    yield Table(header, list(map(plain, batch.columns)), rows)
                first += len(batch)


@contextlib.contextmanager
def _parquet(path: Path, name: str) -> Iterator[Any]:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(pa.OSFile(bytes(path)), pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{name}: the Parquet file is damaged: {error}") from None


def _row_groups(path: Path) -> list[Any]:
    if kind_of(path) != "parquet":
        return [None]
    with _parquet(path, str(path)) as file:
        groups, cells = (
            file.metadata.num_row_groups,
            file.metadata.num_rows * file.metadata.num_columns,
        )
    return [range(groups)[part] for part in split(groups, cells // PIECE_CELLS)]
