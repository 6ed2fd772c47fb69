"""Import what only an extra installs."""

import importlib
from types import ModuleType


def extra(module: str, name: str) -> ModuleType:
    """Import a module, or say that the extra of this `name` installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None or error.name.split(".")[0] != module.split(".")[0]:
            raise
        raise ImportError(
            f"This needs {module.split('.')[0]}, which is in dualfit's {name!r} extra. "
            f'In dualfit\'s folder, run: pip install ".[{name}]"'
        ) from None
