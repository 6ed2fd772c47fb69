"""Keep BLAS to one thread while our own threads call it."""

import contextlib
import os
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any


class _Holders:
    """The limit is process-wide, so the first fit to enter sets it and the last restores it."""

    def __init__(self) -> None:
        self.lock, self.count = threading.Lock(), 0
        self.limiter: Any = None

    def forget(self) -> None:
        if self.count:
            self.limiter.restore_original_limits()
        self.lock, self.count = threading.Lock(), 0


_holders = _Holders()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_holders.forget)


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def serial_blas(wanted: bool = True) -> Iterator[None]:
    if not wanted:
        yield
        return
    with _holders.lock:
        if not _holders.count:
            _holders.limiter = _libraries().limit(limits=1)
        _holders.count += 1
    try:
        yield
    finally:
        with _holders.lock:
            _holders.count -= 1
            if not _holders.count:
                _holders.limiter.restore_original_limits()
