"""Fast least squares and support vector machines, each fit with a duality-gap certificate."""

import sys

import lazy_loader

# The names are those of `__init__.pyi`. Each is imported on first use, so commands start soon.
_find, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        return _find(name)
    if name == "__version__":
        from importlib import metadata

        try:
            return metadata.version(__name__)
        except metadata.PackageNotFoundError:  # a source tree that is not installed
            return "0+unknown"
    from dualfit.interop.names import refuse

    return refuse(__name__, name, sys._getframe().f_back)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
