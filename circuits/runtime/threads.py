"""Share work among the threads that torch is given.

The work runs on torch's own OpenMP team. A pool of ours would compete with that team, whose idle
threads spin for milliseconds after every tensor operation. Inside the team, torch's operations
use one thread each, so no setting has to be changed and put back.
"""

import contextvars
import ctypes
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch

Item = TypeVar("Item")
Out = TypeVar("Out")

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_PROCESS = os.getpid()
_SUBNORMAL = 5e-324
_REST, _LONGEST_REST = 20, 1.0  # times what the team lost, and seconds
_resting_until = 0.0

ONE_AT_A_TIME = threading.RLock()
"""Hold it while warning filters, logging or the global random state are set aside. Those are
restored rightly only in the reverse order of their change."""


class SharedSetting:
    """A temporary change to something that all threads see.

    The first thread to need it makes the change, and the last to leave undoes it.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[Any]]) -> None:
        self._change, self._lock, self._undo = change, threading.Lock(), ExitStack()
        self._users: set[object] = set()
        self._value: Any = None

    @contextmanager
    def __call__(self) -> Iterator[Any]:
        """Hold the setting. Every holder is given what the change gave the first."""
        user = object()
        try:
            with self._lock:
                if not self._users:
                    self._value = self._undo.enter_context(self._change())
                self._users.add(user)
            yield self._value
        finally:
            with self._lock:
                self._users.discard(user)
                if not self._users:
                    self._undo.close()


def spans(n: int, size: int) -> list[slice]:
    """Consecutive rows of `n`, at most `size` at a time."""
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def each(function: Callable[[Item], Out], items: Iterable[Item]) -> list[Out]:
    """`[function(item) for item in items]`, for calls that are independent and release the GIL.

    They see the caller's grad mode and floating-point settings. After an error no more of them
    start, and that of the earliest item is raised once the others have ended.
    """
    left = deque(enumerate(items))
    if len(left) < 2 or not _can_share():
        return [function(item) for _, item in left]
    results: list[Any] = [None] * len(left)
    errors: dict[int, BaseException] = {}
    seconds, start = [0.0] * len(left), time.perf_counter()

    def work() -> None:
        while not errors:
            try:
                index, item = left.popleft()
            except IndexError:
                return
            try:
                before = time.thread_time()
                results[index] = function(item)
                seconds[index] = time.thread_time() - before
            except BaseException as error:
                errors[index if isinstance(error, Exception) else -1] = error  # Ctrl-C goes first.

    _on_team(work, stop=left.clear)
    if errors:
        raise errors[min(errors)]
    _rest(lost=time.perf_counter() - start - sum(seconds))
    return results


def _rest(lost: float) -> None:
    """When other programs hold the cores, a team is far slower than one thread: work alone for
    a while. The items are the same, and so are their results.
    """
    global _resting_until
    _resting_until = time.perf_counter() + min(_REST * lost, _LONGEST_REST)


def _can_share() -> bool:
    return (
        torch.get_num_threads() > 1
        and time.perf_counter() >= _resting_until
        # A team does not survive a fork, and the child would wait for it for ever.
        and os.getpid() == _PROCESS
        and (runtime := _openmp()) is not None
        and not runtime.omp_in_parallel()
        # Autocast and torch's modes, such as a default device, belong to the calling thread.
        and not torch.is_autocast_enabled("cpu")
        and not torch.overrides.has_torch_function((None,))
    )


@cache
def _openmp() -> Any:
    """The runtime that torch is linked to, if it has these entries; GNU's and LLVM's do."""
    if not torch.backends.openmp.is_available():
        return None
    try:
        runtime = ctypes.CDLL(torch._C.__file__)
        runtime.GOMP_parallel_start.argtypes = _Callback, ctypes.c_void_p, ctypes.c_uint
        runtime.GOMP_parallel_end.argtypes = runtime.omp_in_parallel.argtypes = ()
    except (OSError, AttributeError):
        return None
    return runtime


def _on_team(work: Callable[[], None], stop: Callable[[], None]) -> None:
    """Call `work` on every thread of the team, this one included, and wait for them all."""
    gradients, inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    context, flush, errors = contextvars.copy_context(), _flushes(), np.geterr()

    def helper(_: int | None) -> None:
        before = _flushes()
        torch.set_flush_denormal(flush)
        try:
            with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
                context.copy().run(np.errstate(**errors)(work))
        finally:
            torch.set_flush_denormal(before)

    # The whole team, even for few items: OpenMP would end the threads that a region leaves out.
    callback, size = _Callback(helper), torch.get_num_threads()
    start, end = _openmp().GOMP_parallel_start, _openmp().GOMP_parallel_end
    try:
        start(callback, None, size)
        work()
    except BaseException:
        stop()
        raise
    finally:
        end()


def _flushes() -> bool:
    """Whether this thread takes subnormal numbers for zero."""
    return not _SUBNORMAL * 1.0
