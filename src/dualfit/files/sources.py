"""Open a user's file, compressed or not, and tell what kind it is."""

import bz2
import codecs
import contextlib
import gzip
import lzma
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_DAMAGE = (EOFError, lzma.LZMAError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)
_LIBSVM_LINE = re.compile(rb"\s*[^\s,;:]+(\s+(\d+|qid):[^\s,;:]+)+\s")
_HEAD_BYTES = 2**16  # enough to get past the comments at the top of a file


@contextlib.contextmanager
def opened(path: PathLike) -> Iterator[IO[bytes]]:
    """Open the file's bytes, unpacked if it is gzip, bzip2, xz or zip."""
    with open(path, "rb") as file, contextlib.ExitStack() as stack:
        start = file.peek(8)
        stream: IO[bytes] = file
        try:
            for magic, decompressor in _DECOMPRESSORS.items():
                if re.match(magic, start):
                    stream = stack.enter_context(decompressor(file))
            if start.startswith(b"PK\x03\x04"):
                stream = stack.enter_context(_only_member(zipfile.ZipFile(file), path))
            yield stream
        except (*_DAMAGE, OSError) as error:
            if (stream is file and not isinstance(error, _DAMAGE)) or getattr(error, "errno", None):
                raise
            raise ValueError(f"{path}: the compressed file is damaged: {error}.") from None


def _only_member(archive: zipfile.ZipFile, path: PathLike) -> IO[bytes]:
    names = [n for n in archive.namelist() if not (n.endswith("/") or n.startswith("__MACOSX"))]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise ValueError(f"{path}: this is a workbook. Save the sheet as CSV.")
    if "model.json" in names:
        raise ValueError(f"{path}: this is a model for dualfit predict and dualfit inspect.")
    if len(names) != 1:
        raise ValueError(f"{path}: the archive must hold one table, but has {len(names)} files.")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # encrypted, or compressed by an unknown method
        raise ValueError(f"{path}: the archive cannot be opened: {error}.") from None


@contextlib.contextmanager
def as_plain_file(path: PathLike) -> Iterator[Path]:
    """Give a file that can be read more than once: `path`, or a temporary, unpacked copy."""
    with contextlib.ExitStack() as stack:
        with opened(path) as stream:
            plain = Path(path)
            if not (hasattr(stream, "raw") and plain.is_file()):
                plain = Path(stack.enter_context(tempfile.TemporaryDirectory()), "unpacked")
                with plain.open("wb") as copy:
                    shutil.copyfileobj(stream, copy, 2**20)
        yield plain


def kind_of(plain: Path) -> Literal["parquet", "libsvm", "delimited"]:
    """Tell the format of an unpacked file from its first bytes."""
    with plain.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"PAR1"):
        return "parquet"
    for line in head.removeprefix(codecs.BOM_UTF8).splitlines():
        data = line.partition(b"#")[0]
        if _LIBSVM_LINE.match(data + b"\n"):
            return "libsvm"
        if not re.fullmatch(rb"\s*([-+.\d][-+.\deE]*)?\s*", data):  # a row may be a bare label
            break
    return "delimited"
