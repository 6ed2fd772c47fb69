"""What a solver keeps for each block of rows, in the place where those rows are."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from dualfit.runtime import cluster
from dualfit.runtime.cluster import Task

State = TypeVar("State")
#: What a block of rows adds to some totals: numbers and arrays are summed, and lists are joined.
Sums: TypeAlias = tuple[Any, ...]


class BlockState(Generic[State]):
    """The state of rows in this process, which are one block.

    A function that changes a state may assign to its attributes. It must not write into their
    arrays, because a lost worker's tasks are run again from the old states.
    """

    #: The state of all the rows, or None if they are in several blocks on other machines.
    whole: State | None

    def __init__(self, state: State) -> None:
        self.whole = state

    def update(self, change: Callable[[State], None]) -> None:
        """Change each block's state, without waiting for it."""
        assert self.whole is not None
        change(self.whole)

    def total(self, function: Callable[[State], Sums]) -> Sums:
        """Add up a `function` that only reads each state, and needs no rows."""
        assert self.whole is not None
        return function(self.whole)


class ShardedState(BlockState[State]):
    """The states of shards, as the results of tasks that their workers hold."""

    def __init__(self, tasks: list[Task]) -> None:
        self.whole = None
        self.tasks = cluster.hold(tasks)

    def update(self, change: Callable[[State], None]) -> None:
        changed = [cluster.task(partial(_changed, change), task) for task in self.tasks]
        self.tasks = cluster.hold(changed)

    def total(self, function: Callable[[State], Sums]) -> Sums:
        terms = [cluster.task(function, task) for task in self.tasks]
        return tuple(cluster.total(terms, cluster.add_each))


def _changed(change: Callable[[State], None], state: State) -> State:
    state = copy.copy(state)
    change(state)
    return state
