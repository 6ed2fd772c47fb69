"""Choose a function's compiled code by its arguments' types, where Numba would choose wrongly.

Numba remembers the type of an argument by a fingerprint. Numba 0.60 loses the first 40 bytes of a
long fingerprint, such as a named tuple has. It may then take a record of float64 for one of
float32, and call the wrong code.
"""

import inspect
from collections.abc import Callable, Hashable
from functools import cache, cached_property
from typing import Any

import numba
from numba.core.registry import CPUDispatcher

LONG_TUPLE = (0.0,) * 100  # its fingerprint is far beyond 40 bytes


@cache
def _short_fingerprints() -> Callable[[Any], bytes] | None:
    """Return Numba's fingerprint function if only its short results are right, or else None."""
    try:
        from numba._dispatcher import compute_fingerprint
    except ImportError:  # the releases with the fault all have it
        return None
    is_whole = compute_fingerprint(0.0) * len(LONG_TUPLE) in compute_fingerprint(LONG_TUPLE)
    return None if is_whole else compute_fingerprint


def _key(value: object, fingerprint: Callable[[Any], bytes]) -> Hashable:
    """Return something that is equal only for values of the same Numba type."""
    if isinstance(value, tuple):
        return (type(value), *[_key(field, fingerprint) for field in value])
    try:
        return fingerprint(value)
    except (NotImplementedError, ValueError):  # this type has no fingerprint
        return numba.typeof(value)


class _FieldwiseDispatcher(CPUDispatcher):
    """It fingerprints each field of a tuple alone, which costs a few microseconds a call."""

    @cached_property
    def _entry_points(self) -> dict[Hashable, Callable[..., Any]]:
        return {}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords or len(arguments) != self.py_func.__code__.co_argcount:
            bound = inspect.signature(self.py_func).bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = bound.args
        fingerprint = _short_fingerprints()
        assert fingerprint is not None
        key = _key(arguments, fingerprint)
        if key not in self._entry_points:
            self._entry_points[key] = self.compile(tuple(map(numba.typeof, arguments)))
        return self._entry_points[key](*arguments)


def mend_dispatch(compiled: object) -> None:
    """Make a compiled function tell its arguments' types apart, if this Numba does not."""
    if type(compiled) is CPUDispatcher and _short_fingerprints() is not None:
        compiled.__class__ = _FieldwiseDispatcher
