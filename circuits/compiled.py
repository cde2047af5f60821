"""How inner loops are compiled. Import this only when a call needs it: numba is slow to load."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]


def compiled(fastmath: bool | set[str] = False, helper: bool = False) -> Callable[[Any], Any]:
    """Compile on first use and cache on disk. The loop releases the GIL, so threads scale.

    A `helper` is inlined into other loops. It allocates nothing, so need not count references.
    """
    jit = partial(
        njit,
        nogil=True,
        fastmath=fastmath,
        error_model="numpy",
        _nrt=not helper,
        forceinline=helper,
    )

    def decorate(function: Any) -> Any:
        # Run-time type checkers wrap functions, and numba needs the function itself.
        function = inspect.unwrap(function)
        try:
            return jit(cache=True)(function)
        except RuntimeError:  # No folder is writable, so each process compiles for itself.
            return jit(cache=False)(function)

    return decorate


def _read_shared(typing_context, array):  # type: ignore[no-untyped-def]
    """In a compiled loop: an int64 array's first entry, which another thread may have changed.

    A plain read could be moved out of the loop.
    """

    def generate(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        start = context.make_array(array)(context, builder, arguments[0]).data
        return builder.load_atomic(start, "monotonic", 8)

    return array.dtype(array), generate


read_shared = intrinsic(inspect.unwrap(_read_shared))
