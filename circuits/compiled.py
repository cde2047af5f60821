"""How inner loops are compiled. Import this only when a call needs it: numba is slow to load."""

import inspect
from collections.abc import Callable
from typing import Any

from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]


def compiled(fastmath: bool | set[str] = False) -> Callable[[Any], Any]:
    """Compile on first use and cache on disk. The loop releases the GIL, so threads scale."""
    jit = njit(cache=True, nogil=True, fastmath=fastmath, error_model="numpy")
    # Run-time type checkers wrap functions, and numba needs the function itself.
    return lambda function: jit(inspect.unwrap(function))
