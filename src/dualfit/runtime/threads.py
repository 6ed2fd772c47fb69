"""Spread work over the pool's threads, on which compiled loops run without the GIL."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, TypeVar

from dualfit.runtime import pool
from dualfit.runtime.pool import MOST_THREADS
from dualfit.runtime.warning import Deferred, deferred_warnings, warn

Item = TypeVar("Item")
Result = TypeVar("Result")

# One LAPACK call on a matrix with both sides this long, or one side far longer, may outlast the
# time in which Ctrl-C should be answered.
LARGE_SHORT_SIDE = 1000
LARGE_LONG_SIDE = 100_000
WAKE_SECONDS = 0.1  # a person does not notice so short a delay after Ctrl-C
GRACE_SECONDS = 0.2  # abandoned work usually meets a checkpoint within this
ITEMS_AHEAD = 4  # for each thread: enough to even out their times, and few enough to hold

_abandoned: ContextVar[tuple[threading.Event, ...]] = ContextVar("abandoned", default=())


class _AbandonedError(Exception):
    """Unwinds a task whose result nobody waits for any more."""


def thread_count(n_jobs: int | None = None) -> int:
    """Turn `n_jobs` into a number of threads.

    None is every core that the process may use, -1 is all cores, and -2 is all but one.
    """
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, MOST_THREADS)
    cores = _usable_cores()
    if n_jobs is not None:
        return max(1, cores + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores


def thread_share(threads: int) -> float:
    """Return the share of the usable cores that so many threads take."""
    return min(threads / _usable_cores(), 1.0)


@cache
def _usable_cores() -> int:
    from joblib import cpu_count  # honours affinity and container quotas

    return int(cpu_count())


def checkpoint() -> None:
    """Leave the current task if its caller was interrupted, or another task failed."""
    for event in _abandoned.get():
        if event.is_set():
            raise _AbandonedError


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """Return `[function(item) for item in items]`. The calling thread is one of the workers."""
    results: list[Any] = [None] * len(items)
    queue = iter(range(len(items)))

    def drain() -> None:
        for index in queue:
            checkpoint()
            results[index] = function(items[index])

    if threads == 1 or len(items) <= 1:
        drain()
        return results

    failed = threading.Event()
    events = (*_abandoned.get(), failed)
    errors: list[BaseException] = []

    def work() -> None:
        token = _abandoned.set(events)
        try:
            drain()
        except BaseException as error:
            errors.append(error)
            failed.set()
        finally:
            _abandoned.reset(token)

    try:
        others = [pool.submit(work) for _ in range(min(threads, len(items)) - 1)]
        work()
        for other in others:
            if not other.cancel():
                other.result()
    finally:
        failed.set()  # Ctrl-C while we wait must stop the other threads too
    if errors:
        raise errors[0]
    return results


def is_large(rows: int, columns: int) -> bool:
    """Tell whether a single call on a matrix of this shape may take long."""
    return min(rows, columns) >= LARGE_SHORT_SIDE or max(rows, columns) >= LARGE_LONG_SIDE


def interruptibly(work: Callable[[], Result], may_be_long: bool) -> Result:
    """Run `work` so that Ctrl-C is answered at once.

    Python answers it only between calls, and one LAPACK call can take minutes. So for work whose
    calls `may_be_long`, the main thread only waits. Work that is abandoned ends at its next
    `checkpoint`, and must have no effects but its result.
    """
    if not may_be_long or threading.current_thread() is not threading.main_thread():
        return work()
    abandoned = threading.Event()
    context = copy_context()
    context.run(_abandoned.set, (abandoned,))
    warnings: list[Deferred] = []
    context.run(deferred_warnings.set, warnings)
    outcome = None
    try:
        outcome = pool.submit(partial(context.run, work))
        while not wait([outcome], WAKE_SECONDS).done:  # on some systems, a signal wakes no wait
            pass
    except BaseException:
        abandoned.set()
        if outcome is not None:
            wait([outcome], GRACE_SECONDS)
        raise
    for warning in warnings:
        warn(*warning)
    return outcome.result()


def stream_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Yield `map(function, items)`, a few items ahead. One thread draws while others work."""
    lock = threading.Lock()
    numbered = enumerate(items)
    ahead = ITEMS_AHEAD * threads

    def take(_: int) -> tuple[int, Result] | None:
        with lock:
            drawn = next(numbered, None)
        if drawn is None:
            return None
        number, item = drawn
        return number, function(item)

    while True:
        results = dict(filter(None, parallel_map(take, range(ahead), threads)))
        is_last = len(results) < ahead
        yield from map(results.pop, sorted(results))
        if is_last:
            return


def split(count: int, parts: int, multiple: int = 1) -> list[slice]:
    """Cut `range(count)` into about `parts` equal slices, each a multiple of `multiple` long."""
    size = -(-count // max(parts, 1))
    size = max(size + -size % multiple, multiple)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
