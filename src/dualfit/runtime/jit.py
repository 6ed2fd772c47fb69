"""Compile a function with Numba, and keep the machine code for later processes."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from dualfit.runtime import code_cache
from dualfit.runtime.dispatch import mend_dispatch

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, so that loops vectorise; infinities keep their meaning.
_REORDER = {"reassoc", "contract", "nsz"}


def _compiler(*, entry: bool, **options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        compiled = numba.njit(
            nogil=True,
            error_model="numpy",
            no_cpython_wrapper=not entry,
            no_cfunc_wrapper=True,
            **options,
        )(function)
        if entry:
            code_cache.install(compiled)
            mend_dispatch(compiled)
        return cast(Function, compiled)

    return decorate


#: Makes a literal a plain integer, so that Numba does not compile a callee again for its value.
integer: Callable[[Any], int] = cast(Any, numba.int64)
#: A loop that Python calls. It releases the GIL and allocates nothing.
jit = _compiler(entry=True, fastmath=_REORDER, _nrt=False)
#: Like `jit` and `leaf`, but every operation is rounded exactly as it is written.
strict_jit, strict_leaf = (_compiler(entry=entry, _nrt=False) for entry in (True, False))
#: A loop that only other compiled code calls.
leaf = _compiler(entry=False, fastmath=_REORDER, _nrt=False)
#: A leaf that must be inlined, since a call would pass its records' many fields on the stack.
inlined = _compiler(entry=False, fastmath=_REORDER, _nrt=False, forceinline=True)
