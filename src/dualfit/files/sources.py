"""Open a user's file, compressed or not, and tell what kind it is."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias

from dualfit.files import other_formats

PathLike: TypeAlias = str | os.PathLike[str]
Kind: TypeAlias = Literal["parquet", "workbook", "arff", "json lines", "libsvm", "delimited"]

STANDARD_INPUT = "-"

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"  # an .xls file, or a newer workbook that has a password
_WORKBOOK_PART = re.compile(r"xl/workbook\.(xml|bin)|mimetype")
_DAMAGE = (EOFError, lzma.LZMAError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)
_LIBSVM_LINE = re.compile(r"\s*[^\s,;:]+(\s+(\d+|qid):[^\s,;:]+)+\s")
_ARFF_START = re.compile(r"^[ \t]*@relation\s", re.IGNORECASE | re.MULTILINE)
_JSON_START = re.compile(r"""(\s*(#|//|```).*\n)*+\s*\{\s*("[^"\n]*"\s*:|\})""")
_HEAD_BYTES = 2**18  # enough to get past the comments at the top of a file


def shown(path: PathLike) -> str:
    """Return the file's name for a message."""
    return "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)


def _open(path: PathLike) -> io.BufferedReader:
    if os.fspath(path) != STANDARD_INPUT:
        return open(path, "rb")
    if sys.stdin is None or sys.stdin.isatty():
        raise ValueError("The name - stands for standard input, but nothing is piped into it.")
    return open(sys.stdin.fileno(), "rb", closefd=False)


@contextlib.contextmanager
def opened(path: PathLike, name: str | None = None) -> Iterator[IO[bytes]]:
    """Open the file's bytes, unpacked if it is gzip, bzip2, xz or a zip that is no workbook."""
    name = name or shown(path)
    with _open(path) as file, contextlib.ExitStack() as stack:
        start = file.peek(8)
        stream: IO[bytes] = file
        try:
            for magic, decompressor in _DECOMPRESSORS.items():
                if re.match(magic, start):
                    stream = stack.enter_context(decompressor(file))
            if start.startswith(_ZIP):
                archive = zipfile.ZipFile(file)
                if any(map(_WORKBOOK_PART.fullmatch, archive.namelist())):
                    file.seek(0)
                else:
                    stream = stack.enter_context(_only_member(archive, name))
            yield stream
        except (*_DAMAGE, OSError) as error:
            if (stream is file and not isinstance(error, _DAMAGE)) or getattr(error, "errno", None):
                raise
            raise ValueError(f"{name}: the compressed file is damaged: {error}.") from None


def _only_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    members = [n for n in archive.namelist() if not (n.endswith("/") or n.startswith("__MACOSX"))]
    other_formats.refuse_by_members(members, name)
    if len(members) != 1:
        raise ValueError(
            f"{name}: the zip archive must hold one table, but has {len(members)} files. "
            "Unpack it, and name one of them, or their folder if they are parts of one table."
        )
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # encrypted, or compressed by an unknown method
        raise ValueError(f"{name}: the archive cannot be opened: {error}.") from None


@contextlib.contextmanager
def as_plain_file(path: PathLike) -> Iterator[Path]:
    """Give a file that can be read more than once: `path`, or a temporary, unpacked copy."""
    with contextlib.ExitStack() as stack:

        def copied(stream: IO[bytes]) -> Path:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
            with copy.open("wb") as file:
                shutil.copyfileobj(stream, file, 2**20)
            return copy

        plain = Path(path)
        if os.fspath(path) == STANDARD_INPUT or not plain.is_file():
            with _open(path) as pipe:
                plain = copied(pipe)
        with opened(plain, shown(path)) as stream:
            if not hasattr(stream, "raw"):
                plain = copied(stream)
        yield plain


def kind_of(plain: Path, name: str, encoding: str) -> Kind:
    """Tell the format of an unpacked file from its first bytes, or name one that is not read."""
    with plain.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(_PARQUET):
        return "parquet"
    if head.startswith((_ZIP, _OLD_OFFICE)):
        return "workbook"
    other_formats.refuse_by_start(head, name)
    other_formats.refuse_binary(head, name)
    text = head.decode(encoding, "replace").lstrip("\ufeff").replace("\r", "\n")
    if re.match(r"\s*[%@]", text) and _ARFF_START.search(text):
        return "arff"
    if _JSON_START.match(text):
        return "json lines"
    for line in io.StringIO(text):
        data = line.partition("#")[0]
        if _LIBSVM_LINE.match(data + "\n"):
            return "libsvm"
        if not re.fullmatch(r"\s*([-+.\d][-+.\deE]*)?\s*", data):  # a row may be a bare label
            break
    return "delimited"


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET
