"""How inner loops are compiled. Import this only when a call needs it: numba is slow to load."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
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
        # Its cache is named after the function, and watches only the function's own file.
        function.__qualname__ += f"_{_stamp(sys.modules[function.__module__])}"
        try:
            return jit(cache=True)(function)
        except RuntimeError:  # No folder is writable, so each process compiles for itself.
            return jit(cache=False)(function)

    return decorate


def _stamp(module: ModuleType) -> str:
    """A hash of all that is compiled into a module's loops: source files, and constants.

    It covers our files that the module imports from. Their own imports are followed where a
    compiled function or a whole module is taken, since such code is inlined in turn.
    """
    ours = {"circuits", module.__name__.partition(".")[0]}
    followed, sources, constants = [module], {module}, []
    for importer in followed:  # It grows meanwhile.
        for name, value in vars(importer).items():
            if isinstance(value, int | float):
                constants.append((name, value))
            elif (source := inspect.getmodule(value)) and source.__name__.partition(".")[0] in ours:
                sources.add(source)
                is_code = source is value or type(value).__module__.startswith("numba.")
                if is_code and source not in followed:
                    followed.append(source)
    digest = hashlib.sha256(repr(constants).encode())
    for path in sorted(filter(None, (source.__file__ for source in sources))):
        digest.update(Path(path).read_bytes())
    return digest.hexdigest()[:12]


def _read_shared(typing_context, array):  # type: ignore[no-untyped-def]
    """In a compiled loop: an int64 array's first entry, which another thread may have changed.

    A plain read could be moved out of the loop.
    """

    def generate(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        start = context.make_array(array)(context, builder, arguments[0]).data
        return builder.load_atomic(start, "monotonic", 8)

    return array.dtype(array), generate


read_shared = intrinsic(inspect.unwrap(_read_shared))
