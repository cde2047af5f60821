"""Eight floats at a time, for numba.

The kernels' loops are only a few vectors long, and at that length the checks around an
automatically vectorised loop cost several times the work. Offsets index an array's flat
contiguous data, and are not checked.
"""

import inspect
import math
from typing import Any

from llvmlite import ir
from numba import extending, types

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_LN2_HIGH = 355 / 512  # so few bits that its multiples are exact
_FAST = ("contract", "reassoc")


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")
extending.register_model(_Lanes)(
    lambda manager, kind: extending.models.PrimitiveModel(manager, kind, _VECTOR)
)


def _intrinsic(function: Any) -> Any:
    return extending.intrinsic(inspect.unwrap(function))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), lanes)
    return builder.shuffle_vector(vector, vector, mask)


def _floats(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@_intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=4)

    return (_lanes(array, types.intp), emit) if _floats(array) else None


@_intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=4)

    return (types.void(array, types.intp, _lanes), emit) if _floats(array) else None


@_intrinsic
def splat(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * LANES)

    return _lanes(types.float32), emit


@_intrinsic
def add(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, _, pair: builder.fadd(*pair, flags=_FAST)


@_intrinsic
def times(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, _, pair: builder.fmul(*pair, flags=_FAST)


@_intrinsic
def total(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        for distance in (4, 2, 1):
            sums = builder.fadd(sums, _shuffle(builder, sums, [i ^ distance for i in range(LANES)]))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(vector), emit


@_intrinsic
def divide(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, _, pair: builder.fdiv(*pair)


@_intrinsic
def where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b, which is false if either is NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return _lanes(a, b, then, otherwise), emit


@_intrinsic
def exp(typing: Any, vector: Any) -> Any:
    """To float32's precision, from −87 to 87: e^x = 2^k e^r, with a series for the small r."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def affine(a: Any, b: Any, c: Any) -> Any:
            a, b, c = (_VECTOR([v] * LANES) if isinstance(v, float) else v for v in (a, b, c))
            return builder.fadd(builder.fmul(a, b, flags=("contract",)), c, flags=("contract",))

        # At this size a float32 is a whole number, and its last bits are 2^k's exponent field.
        (x,), big = arguments, 1.5 * 2**23 + 127
        rounded = affine(x, 1 / math.log(2), big)
        k = affine(rounded, 1.0, -big)
        r = affine(k, _LN2_HIGH - math.log(2), affine(k, -_LN2_HIGH, x))
        series = 1 / math.factorial(7)
        for power in range(6, -1, -1):
            series = affine(series, r, 1 / math.factorial(power))
        exponent = builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS([23] * LANES))
        return builder.fmul(series, builder.bitcast(exponent, _VECTOR))

    return _lanes(vector), emit
