"""Public modules whose names load on first use, and which say where a missing name is."""

import importlib
import opcode
import sys
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

#: The modules that bear the names of scikit-learn's.
MODULES = ("svm", "linear_model", "kernel_ridge")


def instruction(frame: FrameType) -> str:
    """Return the name of the bytecode instruction that the frame is running."""
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]]


def public_names(module: str) -> list[str]:
    """Return the names that a module offers. `sklearn.kernel_ridge` has no list of them."""
    contents = vars(importlib.import_module(module))
    if "__all__" in contents:
        return list(contents["__all__"])
    return [name for name, value in contents.items() if getattr(value, "__module__", "") == module]


def _home(name: str, packages: tuple[str, ...]) -> str | None:
    modules = (f"{package}.{module}" for package in packages for module in MODULES)
    return next((module for module in modules if name in public_names(module)), None)


def refuse(module: str, name: str, caller: FrameType | None) -> NoReturn:
    """Raise the error for a name that the module lacks, and say where it is to be had."""
    home = None
    if not name.startswith("_"):
        # Python asks a package for a submodule before it imports one. That must stay quick.
        may_be_submodule = module == "dualfit" and name.islower()
        home = _home(name, ("dualfit",) if may_be_submodule else ("dualfit", "sklearn"))
    if home is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    message = f"{module} has no {name}. Use: from {home} import {name}"
    # An import statement would drop an AttributeError's message, and `hasattr` needs that kind.
    if caller is not None and instruction(caller) == "IMPORT_FROM":
        raise ImportError(message, name=module)
    raise AttributeError(message)


def attach(module: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return the `__getattr__` and `__dir__` of a module that shows the names in its `__all__`."""
    contents = vars(sys.modules[module])

    def find(name: str) -> object:
        if name not in contents["__all__"]:
            refuse(module, name, sys._getframe().f_back)
        is_function = name.islower()
        source = "dualfit.estimators.functions" if is_function else "dualfit"
        contents[name] = getattr(importlib.import_module(source), name)
        return contents[name]

    def listed() -> list[str]:
        return sorted({*contents["__all__"], *(name for name in contents if name.startswith("__"))})

    return find, listed
