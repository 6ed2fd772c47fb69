"""Find the record for an object, or for a name in a file."""

from dualfit.models import fitted, functions, kernel_machines, linear, tables  # noqa: F401
from dualfit.models.record import BY_NAME, Record

_BY_SOURCE = {source: kind for kind in BY_NAME.values() for source in kind.stands_for}


def named(name: str) -> type[Record] | None:
    return BY_NAME.get(name)


def standing_for(source: type | str) -> type[Record] | None:
    """Find the record for a class, or for an estimator's name."""
    return _BY_SOURCE.get(source)
