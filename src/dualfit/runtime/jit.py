"""Compile a function with Numba, and keep the machine code for later processes."""

import contextlib
import hashlib
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, so that loops vectorise; infinities keep their meaning.
_REORDER = {"reassoc", "contract", "nsz"}
# Those with compiled code, or with its constants.
_PACKAGES = ("data", "files", "kernels", "linalg", "runtime", "solvers")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    root = Path(__file__).parents[1]
    for path in sorted(path for name in _PACKAGES for path in (root / name).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class _CheckedFiles(IndexDataCacheFile):
    """A file for each signature, led by a checksum of its code and of what that was made from.

    So a damaged or stale file is a miss, and the next save replaces it. Numba's own files have
    no checksum, and after a failed or concurrent save their index can name another's code.
    """

    def load(self, key: Any) -> Any:
        content = Path(self._path(key)).read_bytes()
        checksum = content[:_CHECKSUM_BYTES]
        code = content[_CHECKSUM_BYTES:]
        if checksum != self._checksum(code):
            return None
        stored_key, compiled = pickle.loads(code)
        return compiled if stored_key == key else None

    def save(self, key: Any, compiled: Any) -> None:
        code = self._dump((key, compiled))
        with self._open_for_write(self._path(key)) as file:
            file.write(self._checksum(code) + code)

    def _path(self, key: Any) -> str:
        signature, processor, _ = key
        name = repr(([str(kind) for kind in signature], processor))
        digest = hashlib.sha256(name.encode()).hexdigest()[:12]
        return str(self._data_path(self._data_name(int(digest, 16))))

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(f"{self._version} {self._source_stamp} ".encode() + code).digest()


class _PackageCache(FunctionCache):
    """Numba's cache, made stale by a change within `_PACKAGES`, since callees are inlined."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(
            self.cache_path, self._impl.filename_base, _source_digest()
        )

    def _guard_against_spurious_io_errors(self) -> contextlib.suppress:
        """Ignore a file that cannot be read or written, which only means compiling again."""
        return contextlib.suppress(OSError)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load its whole compiler here, which takes longer than most fits.
        from numba.core.runtime import rtsys

        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _compiler(*, entry: bool, **options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        compiled = numba.njit(
            nogil=True,
            error_model="numpy",
            no_cpython_wrapper=not entry,
            no_cfunc_wrapper=True,
            **options,
        )(function)
        if entry:
            with contextlib.suppress(RuntimeError):  # no folder is writable: compile each time
                compiled._cache = _PackageCache(function)
        return cast(Function, compiled)

    return decorate


#: Makes a literal a plain integer, so that Numba does not compile a callee again for its value.
integer: Callable[[Any], int] = cast(Any, numba.int64)
#: A loop that Python calls. It releases the GIL and allocates nothing.
jit = _compiler(entry=True, fastmath=_REORDER, _nrt=False)
#: Like `jit` and `leaf`, but every operation is rounded exactly as it is written.
strict_jit, strict_leaf = (_compiler(entry=entry, _nrt=False) for entry in (True, False))
#: A loop that only other compiled code calls.
leaf = _compiler(entry=False, fastmath=_REORDER, _nrt=False)
#: A leaf that must be inlined, since a call would pass its records' many fields on the stack.
inlined = _compiler(entry=False, fastmath=_REORDER, _nrt=False, forceinline=True)
