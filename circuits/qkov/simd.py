"""Eight floats at a time, for numba.

The kernels' loops are only a few vectors long, and at that length the checks around an
automatically vectorised loop cost several times the work. Offsets index an array's flat
contiguous data, and are not checked.
"""

import inspect
from typing import Any

from llvmlite import ir
from numba import extending, types

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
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
