"""What all records share: their fields' places in a live object, and the checks of arrays.

A record's name and its fields' names are the file format. The attributes that they stand for are
not, and may be renamed here alone.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, dataclass_transform

import numpy as np
from scipy import sparse

from dualfit.runtime.arrays import Array

Kind = TypeVar("Kind", bound=type["Record"])

#: An attribute that is a number for one target, and an array for several.
PerTarget: TypeAlias = float | Array

BY_NAME: dict[str, type["Record"]] = {}


def attribute(name: str, *, may_be_absent: bool = False) -> Any:
    """Declare a field that stands for this attribute. One that `may_be_absent` is never None."""
    return dataclasses.field(default=None, metadata={"name": name, "may_be_absent": may_be_absent})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """The stored form of an object. A field stands for the attribute of its own name by default."""

    record_name: ClassVar[str]
    #: What it stands for: a class, or the names of estimators.
    stands_for: ClassVar[tuple[type | str, ...]]

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:
        """Raise a ValueError if the fields do not fit together. Inner records are sound."""

    @classmethod
    def of(cls, source: object) -> Self:
        """Make the record of a live object."""
        names = cls.attribute_names()
        return cls(**{field: getattr(source, name, None) for field, name in names.items()})

    @classmethod
    def attribute_names(cls) -> dict[str, str]:
        """Map each field to the attribute that it stands for."""
        return {f.name: f.metadata.get("name", f.name) for f in dataclasses.fields(cls)}

    def attributes(self) -> dict[str, Any]:
        """Return the values under their attributes' names, without those that are absent."""
        return {
            field.metadata.get("name", field.name): value
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) is not None
            or not field.metadata.get("may_be_absent")
        }

    def build(self) -> Any:
        """Make the object that this stands for."""
        (kind,) = self.stands_for
        assert isinstance(kind, type)
        return kind(**self.attributes())


@dataclass_transform(kw_only_default=True, frozen_default=True)
def record(name: str, *stands_for: type | str) -> Callable[[Kind], Kind]:
    """Declare a record, under its `name` in the file."""

    def register(kind: Kind) -> Kind:
        dataclasses.dataclass(frozen=True, kw_only=True)(kind)
        kind.record_name = name
        kind.stands_for = stands_for
        BY_NAME[name] = kind
        return kind

    return register


def require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"its {part} cannot be right")


def has_shape(value: object, *shape: int | None, kinds: str = "f") -> bool:
    """Tell whether it is an array of that shape, in which None is any length."""
    return isinstance(value, np.ndarray) and value.dtype.kind in kinds and _fits(value.shape, shape)


def _fits(found: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    if len(found) != len(wanted):
        return False
    return all(length in (None, own) for length, own in zip(wanted, found, strict=True))


def is_table(value: Any, *shape: int | None) -> bool:
    """Tell whether it is a dense or sparse array of that shape, of finite float64 values."""
    values = value.data if sparse.issparse(value) else value
    return (
        isinstance(values, np.ndarray)
        and values.dtype == np.float64
        and _fits(value.shape, shape)
        and bool(np.isfinite(values).all())
    )


def is_vector(value: object, length: int | None = None) -> bool:
    return isinstance(value, np.ndarray) and is_table(value, length)


def are_indices(value: object, count: float, least: int = 0) -> bool:
    """Tell whether it is an array of whole numbers, from `least` to below `count`."""
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "i"):
        return False
    return not value.size or bool(least <= value.min() <= value.max() < count)


def is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and bool(0 <= value < 2**63)


def is_number(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating)


def is_flag(value: object) -> bool:
    return isinstance(value, bool | np.bool_)


def are_texts(values: object) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(text, str) for text in values)
