"""Open a table of any kind: delimited text, Parquet or LIBSVM's text, in one file or in many."""

import codecs
import contextlib
import os
from collections.abc import Collection, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dualfit.files import libsvm_data
from dualfit.files.delimited import DelimitedFile, Dialect
from dualfit.files.sources import as_plain_file, kind_of, matching
from dualfit.runtime.threads import split
from dualfit.tabular.reader import Piece
from dualfit.tabular.table import Header, Table, plain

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
        self._dialect, self._wanted = dialect._replace(encoding=encoding), wanted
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
        for path in self.paths:
            kinds.add(kind_of(unpacked := self._plain(path)) == "libsvm")
            if len(kinds) > 1:
                raise ValueError(f"{path}: LIBSVM text and tables cannot be read together.")
            self.blank_rows += yield from _batches(unpacked, str(path), self._dialect, self._wanted)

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
            partial(
                _piece, Path(os.path.abspath(path)), str(path), self._dialect, self._wanted, groups
            )
            for path in self.paths
            for groups in _row_groups(path)
        ]


def _batches(
    path: Path, name: str, dialect: Dialect, wanted: Collection[str], groups: range | None = None
) -> Generator[Table, None, int]:
    """Returns the number of blank rows."""
    if (kind := kind_of(path)) == "delimited":
        return (yield from DelimitedFile(path, name, dialect, wanted).batches())
    if kind == "libsvm":
        header = Header(name, ["label"], dialect.spelling(), "line {}".format)
        with path.open("rb") as stream:
            for labels, X, lines in libsvm_data.blocks(stream, name):
                yield Table(header, [pa.array(labels[:, 0])], lines, X)
        return 0
    with _parquet(path, name) as file:
        header = Header(name, file.schema_arrow.names, dialect.spelling(), "row {}".format)
        first = 1 + sum(
            file.metadata.row_group(k).num_rows for k in range(groups[0] if groups else 0)
        )
        height = max(BATCH_CELLS // max(len(header.names), 1), LEAST_HEAD_ROWS)
        for batch in file.iter_batches(height, groups):
            if len(batch):
                yield Table(header, list(map(plain, batch.columns)), first + np.arange(len(batch)))
            first += len(batch)
    return 0


def _piece(path: Path, *arguments: Any) -> Generator[Table, None, int]:
    with as_plain_file(path) as unpacked:
        return (yield from _batches(unpacked, *arguments))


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
