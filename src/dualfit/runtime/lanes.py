"""`Lanes`: a short vector of floats that compiled code keeps in SIMD registers.

LLVM vectorises simple loops, but will not hold a tile of sums in registers or vectorise `exp`.
With this type, compiled code does both in ordinary notation: `+ - * /` and `abs` act lane by lane,
and a scalar operand is broadcast. LLVM maps the vector onto whatever the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from dualfit.runtime import processor
from dualfit.runtime.arrays import Array

# Four vectors of sums must fit in half of the registers.
LANE_BYTES = 256 if processor.level() == "x86-64-v4" else 64
CACHE_LINE = 64
_FUSE = ("contract",)  # an instruction with flags of its own is safe from Numba's reordering
_INT = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any, size: int = LANE_BYTES) -> None:
        self.dtype = dtype
        self.width = size * 8 // dtype.bitwidth
        super().__init__(name=f"Lanes({dtype}, {size})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        scalar = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(scalar, lanes.width))


def lane_count(dtype: Any) -> int:
    return LANE_BYTES // np.dtype(dtype).itemsize


def padded(count: int, dtype: Any) -> int:
    """Round `count` up to whole vectors."""
    return count + -count % lane_count(dtype)


def aligned(rows: int, columns: int, dtype: Any) -> Array:
    """Allocate a matrix that starts on a cache line, since split loads take twice as long."""
    size = rows * columns * np.dtype(dtype).itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(rows, columns)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INT, len(order)), order)
    return builder.shuffle_vector(vector, vector, mask)


def _broadcast(context: Any, builder: Any, lanes: Lanes, kind: Any, value: Any) -> Any:
    if kind == lanes:
        return value
    scalar = context.cast(builder, value, kind, lanes.dtype)
    vector = builder.insert_element(context.get_value_type(lanes)(ir.Undefined), scalar, _INT(0))
    return _shuffle(builder, vector, [0] * lanes.width)


def _lanewise(function: Any, emit: Callable[..., Any], arity: int) -> None:
    """Make `function` act on lanes, as the instructions that `emit` writes."""

    class Typing(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Any, _keywords: Any) -> Any:
            kinds = {kind for kind in arguments if isinstance(kind, Lanes)}
            return kinds.pop()(*arguments) if len(kinds) == 1 else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = signature.return_type
        operands = zip(signature.args, values, strict=True)
        return emit(builder, *(_broadcast(context, builder, lanes, *pair) for pair in operands))

    infer_global(function, types.Function(Typing))
    lower_builtin(function, Lanes, *[types.Any] * (arity - 1))(lower)
    if arity == 2:
        lower_builtin(function, types.Number, Lanes)(lower)


def _define(emit: Callable[..., Any], arity: int) -> Callable[..., Any]:
    def function(*_operands: Any) -> Any:
        raise TypeError("lanes exist only in compiled code")

    _lanewise(function, emit, arity)
    return function


def _constant(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


def _if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return _if_greater(builder, a, b, a, b)


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=_FUSE)


def _subtract(builder: Any, a: Any, b: Any) -> Any:
    return builder.fsub(a, b, flags=_FUSE)


def _as_integers(builder: Any, x: Any) -> Any:
    bits = 32 if x.type.element == ir.FloatType() else 64
    return builder.bitcast(x, ir.VectorType(ir.IntType(bits), x.type.count))


def _abs(builder: Any, x: Any) -> Any:
    bits = _as_integers(builder, x)
    all_but_sign = _constant(bits, 2 ** (bits.type.element.width - 1) - 1)
    return builder.bitcast(builder.and_(bits, all_but_sign), x.type)


def _exp2(builder: Any, x: Any) -> Any:
    """Compute 2ˣ = 2ⁿ · 2ᶠ for x ≤ 100, with n the nearest integer and 2ᶠ a Taylor series."""
    single = x.type.element == ir.FloatType()
    mantissa, bias, degree = (23, 127, 6) if single else (52, 1023, 12)
    x = _maximum(builder, x, _constant(x, -(bias // 2)))  # products must not turn subnormal
    # Adding 1.5 · 2^mantissa rounds to an integer, and leaves it in the low bits.
    rounder = _constant(x, 1.5 * 2**mantissa + bias)
    shifted = _add(builder, x, rounder)
    fraction = _subtract(builder, x, _subtract(builder, shifted, rounder))
    series = [_constant(x, math.log(2) ** k / math.factorial(k)) for k in range(degree + 1)]
    value = series.pop()
    for term in reversed(series):
        value = _add(builder, builder.fmul(value, fraction, flags=_FUSE), term)
    bits = _as_integers(builder, shifted)
    power = builder.bitcast(builder.shl(bits, _constant(bits, mantissa)), x.type)
    return builder.fmul(value, power)


_lanewise(operator.add, _add, 2)
_lanewise(operator.sub, _subtract, 2)
_lanewise(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE), 2)
_lanewise(operator.truediv, lambda builder, a, b: builder.fdiv(a, b), 2)
_lanewise(abs, _abs, 1)
exp2 = _define(_exp2, 1)
#: The larger operand in each lane; the second one where either is NaN.
maximum = _define(_maximum, 2)
#: `if_greater(a, b, then, otherwise)`, lane by lane.
if_greater = _define(_if_greater, 4)


def _address(context: Any, builder: Any, signature: Any, values: Any, lanes: Lanes) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    index = [context.cast(builder, values[k], signature.args[k], types.intp) for k in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, context.get_value_type(lanes).as_pointer())


def _loader(size: int) -> Any:
    @intrinsic
    def load(_typing: Any, matrix: Any, row: Any, column: Any) -> Any:
        lanes = Lanes(matrix.dtype, size)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, signature, values, lanes), align=1)

        return (lanes(matrix, row, column), emit) if matrix.layout == "C" else None

    return load


#: The vector that starts at `matrix[row, column]`: a whole one, two in a row, or one cache line.
load = _loader(LANE_BYTES)
load_two = _loader(2 * LANE_BYTES)
load_line = _loader(CACHE_LINE)


@intrinsic
def store(_typing: Any, matrix: Any, row: Any, column: Any, given: Any) -> Any:
    """Write a vector, or a scalar in every lane, from `matrix[row, column]` on."""
    lanes = given if isinstance(given, Lanes) else Lanes(matrix.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _broadcast(context, builder, lanes, given, values[3])
        builder.store(vector, _address(context, builder, signature, values, lanes), align=1)

    is_fit = matrix.layout == "C" and lanes.dtype == matrix.dtype
    return (types.none(matrix, row, column, given), emit) if is_fit else None


@intrinsic
def prefetch(_typing: Any, vector: Any, index: Any) -> Any:
    """Start to bring `vector[index]` into the cache. Any index is safe."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        data = context.make_array(vector)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])  # read, keep near, data

    return types.none(vector, types.intp), emit


@intrinsic
def full(_typing: Any, like: Any, scalar: Any) -> Any:
    """Return a vector of the array `like`'s precision, with `scalar` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, signature.return_type, scalar, values[1])

    return Lanes(like.dtype)(like, scalar), emit


@intrinsic
def lane_numbers(_typing: Any, like: Any) -> Any:
    """Return 0, 1, 2, … in the array `like`'s precision."""
    lanes = Lanes(like.dtype)

    def emit(context: Any, *_unused: Any) -> Any:
        return context.get_value_type(lanes)([float(k) for k in range(lanes.width)])

    return lanes(like), emit


@intrinsic
def width(_typing: Any, like: Any) -> Any:
    """Return the number of lanes at the array `like`'s precision, as a constant."""

    def emit(context: Any, *_unused: Any) -> Any:
        return context.get_constant(types.intp, Lanes(like.dtype).width)

    return types.intp(like), emit


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_typing: Any, lanes: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            vector = values[0]
            while half := vector.type.count // 2:
                ends = (_shuffle(builder, vector, list(range(k, k + half))) for k in (0, half))
                vector = combine(builder, *ends)
            return builder.extract_element(vector, _INT(0))

        return lanes.dtype(lanes), emit

    return reduce


total = _reduction(_add)
largest = _reduction(_maximum)
