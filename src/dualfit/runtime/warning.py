"""Warnings that point at the user's own line."""

import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import TypeAlias, TypeVar

Result = TypeVar("Result")
Deferred: TypeAlias = tuple[str, type[Warning]]  # a message and its category

_PACKAGE = str(Path(__file__).parents[1])
deferred_warnings: ContextVar[list[Deferred] | None] = ContextVar("deferred_warnings", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line. Only the user's thread can see it, so others defer to that one."""
    if (deferred := deferred_warnings.get()) is not None:
        deferred.append((message, category))
        return
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def silently(function: Callable[..., Result], *arguments: object) -> Result:
    """Call a function, and drop its warnings.

    Unlike `warnings.catch_warnings`, this is safe in threads and on workers.
    """
    context = copy_context()
    context.run(deferred_warnings.set, [])
    return context.run(function, *arguments)
