"""Warnings that point at the user's own line."""

import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import Any

_PACKAGE = str(Path(__file__).parents[1])
deferred_warnings: ContextVar[list[Any] | None] = ContextVar("deferred_warnings", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Only the user's own thread can see that line, so others defer their warnings to it."""
    if (deferred := deferred_warnings.get()) is not None:
        deferred.append((message, category))
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def silently(function: Callable[..., Any], *arguments: Any) -> Any:
    """Unlike `warnings.catch_warnings`, this is safe in threads and on workers."""
    context = copy_context()
    context.run(deferred_warnings.set, [])
    return context.run(function, *arguments)
