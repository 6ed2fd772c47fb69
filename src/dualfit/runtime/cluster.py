"""Tasks on Dask: on the current `distributed.Client` if there is one, and otherwise on threads.

Every task is a pure function of its inputs, and no data are scattered. So whatever a lost worker
held, the scheduler can compute again.
"""

from __future__ import annotations

import contextlib
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from dualfit.runtime import memory, pool
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.extras import extra
from dualfit.runtime.threads import checkpoint, split, thread_count

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client

Task: TypeAlias = "Delayed"
Result = TypeVar("Result")

FAN_IN = 8  # terms that one task adds: the tree is shallow, and yet a worker can hold them all
CONNECT_SECONDS = 10  # so that a wrong address fails soon
HELD_SHARE = 0.4  # of the workers' memory; they start to spill to disk at 0.6


def is_lazy(value: object) -> bool:
    """Tell whether the value is a Dask collection, without importing Dask."""
    return hasattr(type(value), "__dask_graph__")


def client() -> Client:
    """Return the current client, or None if there is none.

    A worker has none either, since its own tasks must not wait for others.
    """
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    if getattr(distributed.worker.thread_state, "key", None):
        return None
    try:
        return distributed.Client.current()
    except ValueError:
        return None


def connected(address: str | None) -> contextlib.AbstractContextManager[object]:
    """Return a context in which the scheduler at `address`, if there is one, runs the tasks."""
    if address is None:
        return contextlib.nullcontext()
    connection = extra("distributed", "dask").Client(address, timeout=CONNECT_SECONDS)
    if not connection.nthreads():
        connection.close()
        raise ValueError(f"{address}: the cluster has no workers. Start one: dask worker {address}")
    return connection


def _workers() -> dict[str, Any]:
    return dict(client().scheduler_info(n_workers=-1)["workers"]) if client() else {}


def places() -> list[str | None]:
    """List a worker's address for each thread that can run a task, or None for a local thread."""
    threads = [
        (number, address)
        for address, worker in _workers().items()
        for number in range(worker["nthreads"])
    ]
    return [address for _, address in sorted(threads)] or [None] * thread_count()


def can_hold(size: float) -> bool:
    """Tell whether so many bytes can stay in memory between passes."""
    limits = [worker["memory_limit"] for worker in _workers().values()]
    if limits and all(limits):
        return size < HELD_SHARE * sum(limits)
    return memory.fits(2 * size)


def _with_serial_blas(function: Callable[..., Result], *arguments: object) -> Result:
    with serial_blas():  # other tasks have the other cores
        return function(*arguments)


def task(function: Callable[..., object], *inputs: Task) -> Task:
    """Make a task that calls `function` on the results of the `inputs`.

    Other arguments belong in a `partial`, where Dask does not search them.
    """
    name = getattr(getattr(function, "func", function), "__name__", "task").strip("_<>")
    delayed = extra("dask", "dask").delayed
    return delayed(partial(_with_serial_blas, function), name=f"dualfit-{name}", pure=False)(
        *inputs
    )


def constant(value: object) -> Task:
    """Wrap a value that many tasks share, so that it travels once to each worker."""
    return task(lambda: value)


def _quietly(call: Callable[..., Result], *arguments: object, **options: object) -> Result:
    # A scattered value would not outlive its worker, so large graphs are intended.
    warnings.filterwarnings("ignore", "Sending large graph", UserWarning)
    return call(*arguments, **options)


def _submit(function: Callable[..., Result], *arguments: object) -> Future[Result]:
    checkpoint()
    return pool.submit(partial(copy_context().run, function, *arguments))


def _locally(action: str, tasks: Sequence[Task]) -> list[Any]:
    """Compute or persist on our threads, unless the user chose a scheduler.

    Dask's own threads would delay an exit.
    """
    dask = extra("dask", "dask")
    threads = thread_count()
    options: dict[str, object] = {"num_workers": threads}
    if dask.base.get_scheduler() is None and dask.config.get("pool", None) is None:
        options = {"scheduler": partial(extra("dask.local", "dask").get_async, _submit, threads)}
    return list(getattr(dask, action)(*tasks, optimize_graph=False, traverse=False, **options))


def compute(tasks: Sequence[Task]) -> list[Any]:
    if client():
        return list(client().gather(_quietly(client().compute, list(tasks), optimize_graph=False)))
    return _locally("compute", tasks)


def in_order(tasks: Sequence[Task]) -> Iterator[Any]:
    """Yield each result from the cluster, as soon as those before it are done."""
    for future in _quietly(client().compute, list(tasks), optimize_graph=False):
        yield future.result()


def total(tasks: Sequence[Task], add: Callable[[Any, Any], object]) -> Any:
    """Add in a fixed tree, so that neither memory nor rounding depends on who finishes first.

    A task with nothing to add returns None.
    """

    def added(*terms: object) -> object:
        present = [term for term in terms if term is not None]
        return reduce(add, present) if present else None

    while len(tasks) > FAN_IN:
        groups = split(len(tasks), math.ceil(len(tasks) / FAN_IN))
        tasks = [task(added, *tasks[group]) for group in groups]
    return added(*compute(tasks))


def hold(tasks: Sequence[Task], *, spread: bool = False) -> list[Task]:
    """Keep the results where they are computed. If `spread`, the workers take them in turn."""
    if not client():
        return _locally("persist", tasks)
    dask = extra("dask", "dask")
    if spread:
        addresses = places()
        tasks = list(tasks)
        for k, one in enumerate(tasks):
            with dask.annotate(workers=addresses[k % len(addresses)], allow_other_workers=True):
                tasks[k] = task(_itself, one)
    return list(_quietly(client().persist, list(tasks), optimize_graph=False))


def is_held(tasks: Sequence[Task]) -> bool:
    """Tell whether these come from a collection that the user has persisted on the cluster."""
    return bool(client() and sys.modules["distributed"].futures_of(tasks[0]))


def _itself(value: Result) -> Result:
    return value


def add_each(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    """Add two tuples, place by place. Arrays are summed, lists are joined, and None is skipped."""
    return tuple(_sum_of_present(a, b) for a, b in zip(first, second, strict=True))


def _sum_of_present(a: Any, b: object) -> object:
    if a is None:
        return b
    return a if b is None else a + b
