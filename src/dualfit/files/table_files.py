"""Open a table of any format that dualfit reads, in one file or in many."""

import codecs
import contextlib
import os
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pyarrow as pa

from dualfit.files import libsvm_data
from dualfit.files.delimited import DelimitedFile, Dialect
from dualfit.files.folders import matching, partition_values
from dualfit.files.json_lines import JsonLinesFile
from dualfit.files.sources import STANDARD_INPUT, Kind, as_plain_file, is_parquet, kind_of, shown
from dualfit.runtime.threads import split
from dualfit.tabular.reader import Piece
from dualfit.tabular.table import Header, Table, name_key, plain_columns

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

# The head decides the columns' kinds. It has rows enough for that, and is still quick to study.
HEAD_CELLS = 2**21
LEAST_HEAD_ROWS = 200
MOST_HEAD_ROWS = 100_000
BATCH_CELLS = 2**20  # of Parquet: enough to outweigh the Python for each batch
PIECE_CELLS = 2**22  # of Parquet: enough to outweigh the cost of a Dask task


class TableFiles:
    """The files that match a `pattern`. Batches are never empty, and may be read more than once."""

    def __init__(self, pattern: Path, dialect: Dialect, wanted: Collection[str] = ()) -> None:
        """Find the files. `wanted` are names that the header is expected to have."""
        try:
            encoding = codecs.lookup(dialect.encoding).name.removesuffix("-sig")
            " ".encode(encoding)  # some codecs are not for text
        except LookupError:
            raise ValueError(f"There is no encoding {dialect.encoding!r}.") from None
        self.name = shown(pattern)
        self.paths = matching(pattern)
        self.blank_rows = 0
        dialect = dialect._replace(encoding=encoding)
        keys = set(map(name_key, wanted))
        self._files = [
            _File(
                shown(path),
                dialect,
                wanted,
                partition_values(path, pattern, lambda name: name_key(name) in keys),
            )
            for path in self.paths
        ]
        self._open = contextlib.ExitStack()
        self._unpacked: dict[Path, Path] = {}
        self._first_rows: _Rows | None = None  # kept, since the head is read from it too

    def __enter__(self) -> "TableFiles":
        return self

    def __exit__(self, *_exception: object) -> None:
        self._open.close()

    @property
    def byte_size(self) -> int:
        """Add up the files' sizes. A pipe, which cannot be read in pieces, has size zero."""
        return sum(path.stat().st_size for path in self.paths if str(path) != STANDARD_INPUT)

    def _plain(self, path: Path) -> Path:
        """Unpack a file, and keep it, since a message may need the number of a line in it."""
        if path not in self._unpacked:
            self._unpacked[path] = self._open.enter_context(as_plain_file(path))
        return self._unpacked[path]

    def batches(self) -> Iterator[Table]:
        self.blank_rows = 0
        are_libsvm = set()
        for path, file in zip(self.paths, self._files, strict=True):
            unpacked = self._plain(path)
            kind = file.kind(unpacked)
            are_libsvm.add(kind == "libsvm")
            if len(are_libsvm) > 1:
                raise ValueError(f"{path}: LIBSVM text and tables cannot be read together.")
            if path == self.paths[0] and kind not in ("libsvm", "parquet"):
                self._first_rows = self._first_rows or file.rows(unpacked, kind)
                self.blank_rows += yield from file.batches_of(self._first_rows)
            else:
                self.blank_rows += yield from file.batches(unpacked)

    def head(self) -> Table:
        """Return the first rows, which are the same whatever the format of the first file."""
        parts: list[Table] = []
        count = 0
        for table in self.batches():
            if table.matrix is not None:
                return table
            if parts and not table.is_like(parts[0]):
                break
            wanted = min(max(HEAD_CELLS // len(table.columns), LEAST_HEAD_ROWS), MOST_HEAD_ROWS)
            parts.append(table)
            count += len(table.rows)
            if count >= wanted:
                break
        if not parts:
            raise ValueError(f"{self.name}: the table has no rows.")
        return Table.joined(parts).take(slice(wanted))

    def pieces(self) -> list[Piece]:
        """Cut the table into files or row groups, which any machine with the files can read."""
        return [
            partial(file.piece, Path(os.path.abspath(path)), groups)
            for path, file in zip(self.paths, self._files, strict=True)
            for groups in _row_groups(path)
        ]


#: Yields the batches of a file, and returns the number of its blank rows.
Batches = Generator[Table, None, int]


class _Rows(Protocol):
    """A file whose header has been read, and whose cells arrive as text."""

    blank_rows: int

    def batches(self) -> Iterator[Table]: ...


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

    def kind(self, path: Path) -> Kind:
        kind = kind_of(path, self.name, self.dialect.encoding)
        if self.dialect.sheet is not None and kind != "workbook":
            raise ValueError(f"{self.name}: this is no workbook, so --sheet does not apply.")
        return kind

    def rows(self, path: Path, kind: Kind) -> _Rows:
        """Open the file. A parser is imported only for a file of its format."""
        arguments = (path, self.name, self.dialect, self.wanted)
        if kind == "workbook":
            from dualfit.files.workbooks import Workbook

            return Workbook(*arguments)
        if kind == "arff":
            from dualfit.files.arff import ArffFile

            return ArffFile(*arguments)
        return JsonLinesFile(*arguments) if kind == "json lines" else DelimitedFile(*arguments)

    def batches(self, path: Path, groups: range | None = None) -> Batches:
        kind = self.kind(path)
        if kind == "libsvm":
            yield from self._libsvm_batches(path)
            return 0
        if kind == "parquet":
            yield from self._with_folder_columns(self._parquet_batches(path, groups))
            return 0
        return (yield from self.batches_of(self.rows(path, kind)))

    def batches_of(self, rows: _Rows) -> Batches:
        yield from self._with_folder_columns(rows.batches())
        return rows.blank_rows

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
                    yield Table(header, plain_columns(batch), rows)
                first += len(batch)


@contextlib.contextmanager
def _parquet(path: Path, name: str) -> Iterator["ParquetFile"]:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(pa.OSFile(bytes(path)), pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{name}: the Parquet file is damaged: {error}") from None


def _row_groups(path: Path) -> list[range | None]:
    """List the row groups of each of the file's pieces. None stands for the whole file."""
    if not is_parquet(path):
        return [None]
    with _parquet(path, str(path)) as file:
        n_groups = file.metadata.num_row_groups
        n_cells = file.metadata.num_rows * file.metadata.num_columns
    return [range(n_groups)[part] for part in split(n_groups, n_cells // PIECE_CELLS)]
