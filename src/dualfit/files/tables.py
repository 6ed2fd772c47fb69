"""Open a table of any kind: delimited text, Parquet or LIBSVM's text."""

import codecs
import contextlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from dualfit.files import libsvm_data
from dualfit.files.delimited import DelimitedFile, Dialect
from dualfit.files.sources import PathLike, as_plain_file, kind_of
from dualfit.tabular.table import Header, Spelling, Table, plain

HEAD_CELLS, LEAST_HEAD_ROWS, MOST_HEAD_ROWS = 2**21, 200, 100_000
BATCH_CELLS = 2**20


class TableFile:
    """Its batches are never empty, and may be read more than once."""

    def __init__(self, path: Path, name: str, dialect: Dialect, wanted: Collection[str]) -> None:
        self._path, self._name, self._delimited = path, name, None
        self._spelling = Spelling(dialect.decimal or ".", dialect.missing, dialect.day_first)
        self.kind = kind_of(path)
        self._read: Callable[[], Iterator[Table]] = self._parquet
        if self.kind == "libsvm":
            self._read = self._libsvm
        elif self.kind == "delimited":
            self._delimited = DelimitedFile(path, name, dialect, wanted)
            self._read = self._delimited.batches

    @property
    def blank_rows(self) -> int:
        return 0 if self._delimited is None else self._delimited.blank_rows

    def batches(self) -> Iterator[Table]:
        return self._read()

    def head(self) -> Table:
        """The same rows however the file is written."""
        parts, count = [], 0
        for table in self.batches():
            if table.matrix is not None:
                return table
            wanted = min(max(HEAD_CELLS // len(table.columns), LEAST_HEAD_ROWS), MOST_HEAD_ROWS)
            parts.append(table)
            if (count := count + len(table.rows)) >= wanted:
                break
        if not parts:
            raise ValueError(f"{self._name}: the table has no rows.")
        columns = [
            pa.concat_arrays(c)[:wanted] for c in zip(*(p.columns for p in parts), strict=True)
        ]
        return Table(parts[0].header, columns, np.concatenate([p.rows for p in parts])[:wanted])

    def _libsvm(self) -> Iterator[Table]:
        header = Header(self._name, ["label"], self._spelling, "line {}".format)
        with self._path.open("rb") as file:
            for labels, X, lines in libsvm_data.blocks(file, self._name):
                yield Table(header, [pa.array(labels[:, 0])], lines, X)

    def _parquet(self) -> Iterator[Table]:
        from pyarrow import parquet

        try:
            with parquet.ParquetFile(pa.OSFile(bytes(self._path))) as file:
                names, first = file.schema_arrow.names, 1
                header = Header(self._name, names, self._spelling, "row {}".format)
                for batch in file.iter_batches(
                    max(BATCH_CELLS // max(len(names), 1), LEAST_HEAD_ROWS)
                ):
                    if len(batch):
                        yield Table(
                            header, list(map(plain, batch.columns)), first + np.arange(len(batch))
                        )
                    first += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self._name}: the Parquet file is damaged: {error}") from None


@contextlib.contextmanager
def open_table(
    path: PathLike, dialect: Dialect, wanted: Collection[str] = ()
) -> Iterator[TableFile]:
    """`wanted` are names that the header is expected to have."""
    try:
        encoding = codecs.lookup(dialect.encoding).name.removesuffix("-sig")
        b"".decode(encoding), " ".encode(encoding)  # some codecs are not for text
    except LookupError:
        raise ValueError(f"There is no encoding {dialect.encoding!r}.") from None
    with as_plain_file(path) as unpacked:
        yield TableFile(unpacked, str(path), dialect._replace(encoding=encoding), wanted)
