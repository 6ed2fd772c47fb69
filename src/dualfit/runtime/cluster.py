"""Tasks on Dask: on the current `distributed.Client` if there is one, and otherwise on threads.

Every task is a pure function of its inputs, and no data are scattered. So whatever a lost worker
held, the scheduler can compute again.
"""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial, reduce
from typing import Any, TypeAlias

from dualfit.runtime import memory, pool
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.extras import extra
from dualfit.runtime.threads import checkpoint, split, thread_count

Task: TypeAlias = Any  # a `dask.delayed.Delayed`

FAN_IN = 8
CONNECT_SECONDS = 10
HELD_SHARE = 0.4  # of the workers' memory; they start to spill to disk at 0.6


def is_lazy(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


def client() -> Any:
    """None on a worker, whose own tasks must not wait for others."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    if getattr(distributed.worker.thread_state, "key", None):
        return None
    try:
        return distributed.Client.current()
    except ValueError:
        return None


def connected(address: str | None) -> Any:
    """A context in which the scheduler at `address`, if there is one, runs the tasks."""
    if address is None:
        return contextlib.nullcontext()
    made = extra("distributed", "dask").Client(address, timeout=CONNECT_SECONDS)
    if not made.nthreads():
        made.close()
        raise ValueError(f"{address}: the cluster has no workers. Start one: dask worker {address}")
    return made


def _workers() -> dict[str, Any]:
    return dict(client().scheduler_info(n_workers=-1)["workers"]) if client() else {}


def places() -> list[str | None]:
    """A worker's address for each thread that can run a task, or None for a local one."""
    threads = [(k, name) for name, w in _workers().items() for k in range(w["nthreads"])]
    return [name for _, name in sorted(threads)] or [None] * thread_count()


def can_hold(size: float) -> bool:
    limits = [worker["memory_limit"] for worker in _workers().values()]
    return size < HELD_SHARE * sum(limits) if limits and all(limits) else memory.fits(2 * size)


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with serial_blas():  # other tasks have the other cores
        return function(*arguments)


def task(function: Callable[..., Any], *inputs: Task) -> Task:
    """Other arguments belong in a `partial`, where Dask does not search them."""
    name = getattr(getattr(function, "func", function), "__name__", "task").strip("_<>")
    delayed = extra("dask", "dask").delayed
    return delayed(partial(_alone, function), name=f"dualfit-{name}", pure=False)(*inputs)


def constant(value: Any) -> Task:
    """A value that many tasks share, so that it travels once to each worker."""
    return task(lambda: value)


def _quietly(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    # A scattered value would not outlive its worker, so large graphs are intended.
    warnings.filterwarnings("ignore", "Sending large graph", UserWarning)
    return call(*arguments, **options)


def _submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    checkpoint()
    return pool.submit(partial(copy_context().run, function, *arguments))


def _locally(action: str, tasks: Sequence[Task]) -> list[Any]:
    """Unless the user chose a scheduler, this uses our threads. Dask's would delay an exit."""
    dask, threads = extra("dask", "dask"), thread_count()
    options: dict[str, Any] = {"num_workers": threads}
    if dask.base.get_scheduler() is None and dask.config.get("pool", None) is None:
        options = {"scheduler": partial(extra("dask.local", "dask").get_async, _submit, threads)}
    return list(getattr(dask, action)(*tasks, optimize_graph=False, traverse=False, **options))


def compute(tasks: Sequence[Task]) -> list[Any]:
    if client():
        return list(client().gather(_quietly(client().compute, list(tasks), optimize_graph=False)))
    return _locally("compute", tasks)


def in_order(tasks: Sequence[Task]) -> Iterator[Any]:
    """On a cluster: each result, as soon as those before it are done."""
    for future in _quietly(client().compute, list(tasks), optimize_graph=False):
        yield future.result()


def total(tasks: Sequence[Task], add: Callable[[Any, Any], Any]) -> Any:
    """Add in a fixed tree, so that neither memory nor rounding depends on who finishes first.

    A task with nothing to add returns None.
    """

    def added(*terms: Any) -> Any:
        present = [term for term in terms if term is not None]
        return reduce(add, present) if present else None

    while len(tasks) > FAN_IN:
        tasks = [task(added, *tasks[part]) for part in split(len(tasks), -(-len(tasks) // FAN_IN))]
    return added(*compute(tasks))


def hold(tasks: Sequence[Task], *, spread: bool = False) -> list[Task]:
    """Keep the results where they are computed. If `spread`, the workers take them in turn."""
    if not client():
        return _locally("persist", tasks)
    dask = extra("dask", "dask")
    if spread:
        addresses, tasks = places(), list(tasks)
        for k, one in enumerate(tasks):
            with dask.annotate(workers=addresses[k % len(addresses)], allow_other_workers=True):
                tasks[k] = task(_itself, one)
    return list(_quietly(client().persist, list(tasks), optimize_graph=False))


def is_held(tasks: Sequence[Task]) -> bool:
    """Whether these come from a collection that the user has persisted on the cluster."""
    return bool(client() and sys.modules["distributed"].futures_of(tasks[0]))


def _itself(value: Any) -> Any:
    return value


def add_each(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    """Arrays are summed and lists joined. None counts for nothing."""
    pairs = zip(first, second, strict=True)
    return tuple(b if a is None else a if b is None else a + b for a, b in pairs)
