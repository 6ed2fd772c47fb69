"""Make scikit-learn's modules hand out dualfit's classes and functions.

Nothing in those modules is overwritten. They get a class whose lookup asks who wants the name, so
scikit-learn's own code and its pickles still find the originals, whenever they are loaded.
"""

import importlib
import sys
from collections.abc import Iterable
from types import FrameType, ModuleType

from dualfit.interop.names import MODULES, instruction, public_names

#: Code in these packages relies on the private attributes of scikit-learn's own classes.
NEED_ORIGINALS = frozenset({"sklearn", "skl2onnx", "dualfit"})
#: The instructions by which source code spells a name out. Since Python 3.12, `import *` is an
#: intrinsic call.
SPELLED_OUT = frozenset(
    {"IMPORT_FROM", "IMPORT_STAR", "CALL_INTRINSIC_1", "LOAD_ATTR", "LOAD_METHOD"}
)

#: For each name that is patched: scikit-learn's object, and the module of dualfit's that has ours.
_patched: dict[str, tuple[object, str]] = {}


def _wants_original(caller: FrameType | None, original: object, module: ModuleType) -> bool:
    if caller is None or caller.f_globals.get("__name__", "").split(".")[0] in NEED_ORIGINALS:
        return True
    # A pickle finds a class in the module that defines it, which for KernelRidge is the public one.
    return original.__module__ == module.__name__ and instruction(caller) not in SPELLED_OUT


class _PatchedModule(ModuleType):
    def __getattribute__(self, name: str) -> object:
        value = super().__getattribute__(name)
        if (entry := _patched.get(name)) is None:
            return value
        original, source = entry
        if value is not original or _wants_original(sys._getframe().f_back, original, self):
            return value
        return getattr(importlib.import_module(source), name)


def _chosen(name: str | Iterable[str] | None) -> dict[str, str]:
    """Return the names that are asked for, each with its module, such as "svm"."""
    shared = {
        known: module
        for module in MODULES
        for known in public_names(f"sklearn.{module}")
        if known in public_names(f"dualfit.{module}")
    }
    if name is None:
        return shared
    spellings = {known.lower(): known for known in shared}
    chosen = {}
    for given in [name] if isinstance(name, str) else name:
        if (known := spellings.get(str(given).lower())) is None:
            raise ValueError(f"dualfit cannot patch {given!r}. It has {', '.join(sorted(shared))}.")
        chosen[known] = shared[known]
    return chosen


def patch_sklearn(name: str | Iterable[str] | None = None, verbose: bool = False) -> None:
    """Make scikit-learn's modules give dualfit's classes and functions from now on.

    Call it before the imports that it should affect; a second call changes nothing. scikit-learn's
    own code and its pickles keep the originals. `python -m dualfit.patch script.py` runs a whole
    program in this way.

    Parameters
    ----------
    name : str or list of str, default=None
        The classes and functions, such as 'SVC', in upper or lower case. None is all that dualfit
        has.
    verbose : bool, default=False
        Whether to name on standard error what was patched.

    Examples
    --------
    >>> import dualfit
    >>> dualfit.patch_sklearn()
    >>> from sklearn.svm import SVC
    >>> SVC is dualfit.SVC
    True
    >>> dualfit.unpatch_sklearn()
    """
    chosen = _chosen(name)
    for known, module in chosen.items():
        theirs = sys.modules[f"sklearn.{module}"]
        _patched[known] = (vars(theirs)[known], f"dualfit.{module}")
        theirs.__class__ = _PatchedModule
    if verbose:
        print(f"dualfit stands in for scikit-learn's {', '.join(sorted(chosen))}.", file=sys.stderr)


def unpatch_sklearn(name: str | Iterable[str] | None = None) -> None:
    """Undo `patch_sklearn`. Names that were imported meanwhile stay dualfit's.

    Parameters
    ----------
    name : str or list of str, default=None
        The classes and functions, such as 'SVC', in upper or lower case. None is all that dualfit
        has.

    Examples
    --------
    >>> import dualfit
    >>> dualfit.patch_sklearn()
    >>> dualfit.unpatch_sklearn()
    >>> from sklearn.svm import SVC
    >>> SVC is dualfit.SVC
    False
    """
    for known in _chosen(name):
        _patched.pop(known, None)
    if not _patched:
        for module in MODULES:
            sys.modules[f"sklearn.{module}"].__class__ = ModuleType


def sklearn_is_patched(name: str | Iterable[str] | None = None) -> bool:
    """Tell whether `patch_sklearn` is in force for all of these names.

    Parameters
    ----------
    name : str or list of str, default=None
        The classes and functions, such as 'SVC', in upper or lower case. None is all that dualfit
        has.

    Returns
    -------
    bool
        Whether it is.

    Examples
    --------
    >>> import dualfit
    >>> dualfit.patch_sklearn("SVC")
    >>> dualfit.sklearn_is_patched("SVC"), dualfit.sklearn_is_patched()
    (True, False)
    >>> dualfit.unpatch_sklearn()
    """
    return _chosen(name).keys() <= _patched.keys()
