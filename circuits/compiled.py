"""How inner loops are compiled. Import this only when a call needs it: numba is slow to load."""

import inspect
from collections.abc import Callable
from typing import Any

from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]


def compiled(fastmath: bool | set[str] = False, helper: bool = False) -> Callable[[Any], Any]:
    """Compile on first use and cache on disk. The loop releases the GIL, so threads scale.

    A `helper` is inlined into other loops. It allocates nothing, so need not count references.
    """
    jit = njit(
        cache=True,
        nogil=True,
        fastmath=fastmath,
        error_model="numpy",
        _nrt=not helper,
        forceinline=helper,
    )
    # Run-time type checkers wrap functions, and numba needs the function itself.
    return lambda function: jit(inspect.unwrap(function))
