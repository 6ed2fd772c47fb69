"""The files that hold machine code: those that a wheel ships, and the user's own cache.

Each file has one signature of one function. It is led by a checksum of its code and of all that
this was made from, so a damaged or stale file is a miss. Numba's own cache would not notice a
change to a callee in another module, and after a failed save its index can name another's code.
"""

import contextlib
import hashlib
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite
import numba

from dualfit.runtime import processor

PACKAGE = Path(__file__).parents[1]
SHIPPED = PACKAGE / "compiled"  # with a folder for each level
# Those with compiled code, or with its constants.
_SOURCES = ("data", "files", "kernels", "linalg", "runtime", "solvers")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def toolchain() -> str:
    """Describe all but the source and the processor that compiled code depends on."""
    python = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"
    checks = " with bounds checks" if numba.config.BOUNDSCHECK else ""
    versions = f"Numba {numba.__version__}{checks}, llvmlite {llvmlite.__version__}"
    return f"{versions}, {python}, {sys.platform}, {platform.machine()}"


@cache
def _source_digest() -> bytes:
    digest = hashlib.sha256()
    for name in _SOURCES:
        for path in sorted((PACKAGE / name).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


class Folder(NamedTuple):
    """Code for one `target`, which is a level or an exact processor."""

    path: Path
    target: str

    def _file(self, function: str, signature: str) -> Path:
        digest = hashlib.sha256(f"{signature} {self.target} {toolchain()}".encode())
        return self.path / f"{function}.{digest.hexdigest()[:16]}.code"

    def _checksum(self, file: Path, code: bytes) -> bytes:
        return hashlib.sha256(_source_digest() + file.name.encode() + code).digest()

    def read(self, function: str, signature: str) -> bytes | None:
        """Return the code, unless it is missing, stale or damaged."""
        file = self._file(function, signature)
        try:
            content = file.read_bytes()
        except OSError:
            return None
        code = content[_CHECKSUM_BYTES:]
        return code if content[:_CHECKSUM_BYTES] == self._checksum(file, code) else None

    def write(self, function: str, signature: str, code: bytes) -> None:
        """Save the code whole or not at all. A failure only means compiling again."""
        file = self._file(function, signature)
        draft = file.with_suffix(f".{os.getpid()}.draft")
        try:
            draft.write_bytes(self._checksum(file, code) + code)
            os.replace(draft, file)
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()


def shipped_folder() -> Folder | None:
    """Return the folder of shipped code that this processor can run, if it has a level."""
    level = processor.level()
    return None if level is None else Folder(SHIPPED / level, level)


def cache_folders() -> Iterator[Folder]:
    """Yield the folders of code that was compiled on demand, in the order of preference."""
    # Several installations may share a user's folder.
    own = f"dualfit-{hashlib.sha256(os.fsencode(PACKAGE)).hexdigest()[:12]}"
    if chosen := numba.config.CACHE_DIR:
        yield Folder(Path(chosen, own), processor.identity())
    else:
        yield Folder(PACKAGE / "__pycache__", processor.identity())
    import platformdirs

    with contextlib.suppress(RuntimeError):  # the user has no home
        yield Folder(platformdirs.user_cache_path("dualfit") / own, processor.identity())


def writable_folder() -> Folder | None:
    """Return the first cache folder that can be written to."""
    for folder in cache_folders():
        with contextlib.suppress(OSError):
            folder.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder.path).close()
            return folder
    return None
