"""Keep NumPy's products on one thread. They are small, and its idle threads would spin against
torch's.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

_BLAS = ThreadpoolController().select(user_api="blas")
_lock, _limit = threading.Lock(), ExitStack()
_users: set[object] = set()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting is the whole process's, so the last thread to leave puts it back."""
    user = object()
    try:
        with _lock:
            if not _users:
                _limit.enter_context(_BLAS.limit(limits=1))
            _users.add(user)
        yield
    finally:
        with _lock:
            _users.discard(user)
            if not _users:
                _limit.close()
