"""Fast least squares and support vector machines, each fit with a duality-gap certificate."""

import lazy_loader

# The names are those of `__init__.pyi`. Each is imported on first use, so commands start soon.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
