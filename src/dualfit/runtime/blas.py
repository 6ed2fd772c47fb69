"""Keep BLAS to one thread while our own threads call it."""

import contextlib
import os
import threading
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import LibController


@cache
def _libraries() -> list["LibController"]:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(counts: list[int]) -> None:
    """Set each library's number of threads.

    A recent threadpoolctl obeys only the first thread that asked. So this asks afresh, and then
    lets go. An older one obeys every thread, and has nothing to clear.
    """
    from threadpoolctl import OpenBLASController

    clear = getattr(OpenBLASController, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)
    clear(force=False)


class _Holders:
    """The limit is process-wide, so the first fit to enter sets it and the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.threads_before: list[int] = []

    def forget(self) -> None:
        """Start afresh in a forked child, which has none of its parent's fits."""
        if self.count:
            _set_threads(self.threads_before)
        self.lock = threading.Lock()
        self.count = 0


_holders = _Holders()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_holders.forget)


@contextlib.contextmanager
def serial_blas(wanted: bool = True) -> Iterator[None]:
    """Hold BLAS to one thread within the block, if that is `wanted`."""
    if not wanted:
        yield
        return
    with _holders.lock:
        if not _holders.count:
            _holders.threads_before = [library.get_num_threads() for library in _libraries()]
            _set_threads([1] * len(_holders.threads_before))
        _holders.count += 1
    try:
        yield
    finally:
        with _holders.lock:
            _holders.count -= 1
            if not _holders.count:
                _set_threads(_holders.threads_before)
