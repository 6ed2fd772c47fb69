"""Let a Numba function load its machine code from files, and compile only what is missing.

This takes the place of Numba's cache, through parts of Numba that are private. If those have
changed, the function is left as it is, and compiles in each process.
"""

import contextlib
import itertools
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from numba.core import compiler_lock, types
from numba.core.dispatcher import Dispatcher

from dualfit.runtime import code_files, processor
from dualfit.runtime.code_files import Folder
from dualfit.runtime.signatures import signature_text
from dualfit.runtime.threads import checkpoint

if TYPE_CHECKING:
    from filelock import BaseFileLock

Signature = tuple[types.Type, ...]

WAKE_SECONDS = 0.1  # a process that waits for another's code looks so often for an interrupt
LONGEST_WAIT = 120  # seconds. The other process may have been stopped, and hold its lock for ever.
_ANNOTATION = 6  # the place of the source listing, with its paths, in what Numba serialises


class _Session:
    """What all functions share in this process."""

    def __init__(self) -> None:
        self.destination: Folder | None = None  # if it is not the user's cache
        self.is_exclusive = True  # whether other processes must wait while this one compiles
        self.is_announced = False
        self.compiling = threading.local()


session = _Session()


@cache
def _has_private_parts() -> bool:
    try:
        from numba.core.compiler import CompileResult
        from numba.core.runtime import rtsys
        from numba.core.serialize import dumps  # noqa: F401
    except ImportError:
        return False
    needed = [(CompileResult, "_reduce"), (CompileResult, "_rebuild"), (rtsys, "initialize")]
    return all(itertools.starmap(hasattr, needed))


def install(function: Any) -> None:
    """Give a Numba dispatcher this cache, if Numba allows it."""
    if hasattr(getattr(function, "_cache", None), "load_overload") and _has_private_parts():
        own = CodeCache(function)
        function._cache = own
        function.compile = own.compile


class CodeCache:
    """The cache of one function. Numba calls `load_overload` and `save_overload`."""

    cache_path = None  # for the function's `stats`

    def __init__(self, function: Dispatcher) -> None:
        module = function.py_func.__module__.removeprefix("dualfit.")
        self._name = f"{module}.{function.py_func.__name__}"
        self._function = function
        self._compile: Callable[[Signature], object] = function.compile
        self._loaded: tuple[Signature, object] | None = None

    def compile(self, signature: Signature) -> object:
        """Load or compile. Of several processes, one compiles while the others wait."""
        with compiler_lock.global_compiler_lock:
            if signature in self._function.overloads:
                return self._compile(signature)
            if (found := self._load(signature, self._function.targetctx)) is not None:
                self._loaded = signature, found
                return self._compile(signature)
            _announce()
            with _only_compiler():
                return self._compile(signature)

    def load_overload(self, signature: Signature, context: Any) -> object:
        loaded, self._loaded = self._loaded, None
        if loaded is not None and loaded[0] is signature:
            return loaded[1]
        return self._load(signature, context)

    def _load(self, signature: Signature, context: Any) -> object:
        # Numba would first load its whole compiler, which takes longer than most fits.
        from numba.core.compiler import CompileResult
        from numba.core.runtime import rtsys

        text = signature_text(signature)
        for folder in _sources():
            if (code := folder.read(self._name, text)) is not None:
                with contextlib.suppress(Exception):  # Numba's private parts have changed
                    rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Signature, result: Any) -> None:
        from numba.core.serialize import dumps

        if (folder := session.destination or code_files.writable_folder()) is None:
            return
        with contextlib.suppress(Exception):  # Numba's private parts have changed
            if not result.library.has_dynamic_globals:
                parts = list(result._reduce())
                if isinstance(parts[_ANNOTATION], str):
                    parts[_ANNOTATION] = ""
                folder.write(self._name, signature_text(signature), dumps(parts))


def _sources() -> Iterator[Folder]:
    if session.destination is not None:
        yield session.destination
        return
    if (shipped := code_files.shipped_folder()) is not None:
        yield shipped
    yield from code_files.cache_folders()


@contextlib.contextmanager
def _only_compiler() -> Iterator[None]:
    """Hold the lock of the cache folder, unless this thread holds it for a caller."""
    if getattr(session.compiling, "is_inside", False) or not session.is_exclusive:
        yield
        return
    lock = _acquired_lock()
    session.compiling.is_inside = True
    try:
        yield
    finally:
        session.compiling.is_inside = False
        if lock is not None:
            lock.release()


def _acquired_lock() -> "BaseFileLock | None":
    """Wait for the lock. Without one, the only harm is that the work is done twice."""
    import filelock

    if (folder := code_files.writable_folder()) is None:
        return None
    lock = filelock.FileLock(folder.path / "compiling.lock")
    for _ in range(round(LONGEST_WAIT / WAKE_SECONDS)):
        try:
            lock.acquire(timeout=WAKE_SECONDS)
        except filelock.Timeout:
            checkpoint()
        except (OSError, NotImplementedError):  # the file system has no locks
            return None
        else:
            return lock
    return None


def _announce() -> None:
    """Tell a person, once, why the wait is about to be long."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if is_watched and not session.is_announced:
        session.is_announced = True
        print(
            f"dualfit is compiling, which takes some seconds, since {_reason()}. "
            "The code is kept for later runs; `dualfit compile` prepares all of it.",
            file=sys.stderr,
            flush=True,
        )


def _reason() -> str:
    if not code_files.SHIPPED.is_dir():
        return "this installation came without compiled code"
    if processor.level() is None:
        return "no code is shipped for this processor"
    try:
        built_with = (code_files.SHIPPED / "toolchain.txt").read_text(encoding="utf-8")
    except OSError:
        return "the shipped code is incomplete"
    if built_with != code_files.toolchain():
        return f"the shipped code is for {built_with}"
    return "this call needs code that is not shipped"
