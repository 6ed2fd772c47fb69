"""One pool of threads for the whole process, which does not hold up the process's exit.

Python joins the threads of a `ThreadPoolExecutor` at exit, so after Ctrl-C it would wait minutes
for a factorisation that nobody wants. These threads are daemons.
"""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

from dualfit.runtime.device import carried

Result = TypeVar("Result")

MOST_THREADS = 256  # they start only as they are needed


class _Pool:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], object]]] = SimpleQueue()
        self._thread_count = 0
        self._unfinished: set[Future[Any]] = set()

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        """Run `work` on a thread of its own, or here and now if no thread can be had."""
        work = carried(work)
        future = Future[Result]()
        future.add_done_callback(self._unfinished.discard)  # for one that is cancelled
        with self._lock:
            if len(self._unfinished) < self._thread_count or self._start_thread():
                self._unfinished.add(future)
                self._queue.put((future, work))
                return future
        self._run(future, work)
        return future

    def unfinished(self) -> list[Future[Any]]:
        return list(self._unfinished)

    def _start_thread(self) -> bool:
        if self._thread_count == MOST_THREADS:
            return False
        name = f"dualfit_{self._thread_count}"
        try:
            threading.Thread(target=self._serve, name=name, daemon=True).start()
        except RuntimeError:  # a resource limit is reached, or Python is shutting down
            return False
        self._thread_count += 1
        return True

    def _serve(self) -> None:
        while True:
            self._run(*self._queue.get())

    def _run(self, future: Future[Result], work: Callable[[], Result]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            try:
                result = work()
            finally:
                self._unfinished.discard(future)  # before the caller wakes and asks for a thread
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)


_pool = _Pool()
submit = _pool.submit
unfinished = _pool.unfinished
if hasattr(os, "register_at_fork"):  # a child inherits the pool, but none of its threads
    os.register_at_fork(after_in_child=_pool.clear)


@atexit.register
def _leave_abandoned_work() -> None:
    """Let Python shut down as usual, but not BLAS, while a call still runs.

    BLAS's destructor joins its threads and unmaps its buffers, which hangs or crashes that call.
    Where the destructor cannot be avoided, the exit waits for the call.
    """
    running = [future for future in unfinished() if not future.cancel()]
    if not running:
        return
    if _skip_library_destructors() or _ends_by_signal():
        _flush_open_files()
    else:
        wait(running)


def _skip_library_destructors() -> bool:
    """Have C's `exit` flush its streams and stop there, with the status that Python gives it.

    Its handlers run in reverse order, and only glibc's `on_exit` passes them the status.
    """
    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "on_exit"):
        return False
    return not (libc.on_exit(libc._exit, None) or libc.__cxa_atexit(libc.fflush, None, None))


def _ends_by_signal() -> bool:
    """Tell whether an uncaught Ctrl-C will end the script by SIGINT, which runs no destructor."""
    is_interrupted = type(getattr(sys, "last_value", None)) is KeyboardInterrupt
    return is_interrupted and os.name == "posix" and not hasattr(sys, "ps1")


def _flush_open_files() -> None:
    """Flush every file, since Python closes none that a running thread can reach."""
    for value in gc.get_objects():
        if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):  # it may be closed, or its disk full
                value.flush()
