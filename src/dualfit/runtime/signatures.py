"""Numba's signatures as text, so that code can be compiled for them without being run.

`signatures.txt` lists those that ordinary calls need, each after its function's name.
"""

import ast
import importlib
from pathlib import Path
from typing import Any

from numba.core import types
from numba.core.types.containers import BaseNamedTuple, BaseTuple

LIST = Path(__file__).with_suffix(".txt")


def signature_text(signature: tuple[types.Type, ...]) -> str:
    """Write the types as a call would: `array(float64, 1, C)`, or a named tuple by its class."""
    return ", ".join(map(_text, signature))


def _text(kind: types.Type) -> str:
    if isinstance(kind, types.Array) and kind.aligned:
        return (
            f"{'array' if kind.mutable else 'readonly'}({kind.dtype}, {kind.ndim}, {kind.layout})"
        )
    if isinstance(kind, BaseNamedTuple):
        named = kind.instance_class
        module = named.__module__.removeprefix("dualfit.")
        return f"{module}.{named.__name__}({signature_text(kind.types)})"
    if isinstance(kind, BaseTuple):
        return f"tuple({signature_text(kind.types)})"
    return str(kind)


def parsed_signature(text: str) -> tuple[types.Type, ...]:
    """Undo `signature_text`."""
    call = ast.parse(f"tuple({text})", mode="eval").body
    assert isinstance(call, ast.Call)
    return tuple(map(_parsed, call.args))


def _parsed(node: ast.expr) -> types.Type:
    if not isinstance(node, ast.Call):
        name = ast.unparse(node)
        return types.boolean if name == "bool" else getattr(types, name)
    name = ast.unparse(node.func)
    if name in ("array", "readonly"):
        dtype, ndim, layout = node.args
        order: Any = ast.unparse(layout)
        return types.Array(_parsed(dtype), ast.literal_eval(ndim), order, name == "readonly")
    members = list(map(_parsed, node.args))
    return BaseTuple.from_types(members, None if name == "tuple" else named_object(name))


def named_object(name: str) -> object:
    """Return the function or the class that has this dotted name within dualfit."""
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(f"dualfit.{module}"), attribute)


def listed() -> list[tuple[str, str]]:
    """Return each listed function's name, with the text of one of its signatures."""
    lines = LIST.read_text(encoding="utf-8").splitlines()
    return [(name, text) for name, _, text in (line.partition(": ") for line in lines)]
