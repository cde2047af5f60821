"""Where groups of cells run. Both ways give each group with its files, as they finish."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from circuits import CircuitsError
from interp.sweep.cell import Cell, Files, work

Results = Generator[tuple[Sequence[Cell], list[Files]], None, None]
_LIVES = 3  # A group that was running this often when a worker died is taken to be the cause.


def locally(groups: Sequence[Sequence[Cell]], processes: int) -> Results:
    """On this machine's cores. The work of a process that dies is run again."""
    if min(processes, len(groups)) <= 1:
        yield from ((group, work(group)) for group in groups)
        return
    left, deaths = dict(enumerate(groups)), [0] * len(groups)
    while left:
        # A death breaks the whole pool, so those that keep being there at one then run alone.
        suspects = [index for index in left if deaths[index] >= _LIVES - 1]
        try:
            with _pool(processes) as pool:
                futures = {pool.submit(work, left[i]): i for i in suspects[:1] or left}
                for future in as_completed(futures):
                    contents = future.result()
                    yield left.pop(futures[future]), contents
        except BrokenProcessPool as error:
            for index in suspects[:1] or list(left)[:processes]:
                deaths[index] += 1
                if deaths[index] == _LIVES:
                    group = left.pop(index)
                    yield group, [cell.failed(error) for cell in group]


@contextmanager
def _pool(processes: int) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("spawn")
    line, client_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(processes, context, initializer=_follow_client, initargs=(line,))
    try:
        yield pool
    except BaseException:
        client_end.close()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        client_end.close()
        line.close()


def _follow_client(line: Any) -> None:
    """End this worker when the client hangs up, or is killed."""

    def wait() -> None:
        line.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def connect(scheduler: str | None) -> Iterator[Any]:
    """A Dask client, or None if there is no scheduler."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise CircuitsError("--scheduler needs Dask: pip install '.[dask]' in a clone.") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CircuitsError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client


def on_dask(client: Any, groups: Sequence[Sequence[Cell]]) -> Results:
    """Dask reruns the work of a worker that dies, and gives up on a group that kills several."""
    import distributed

    futures = {client.submit(work, group, pure=False): group for group in groups}
    # `work` reports a cell's own errors, so whatever is raised here is the cluster's.
    errors = []
    for future in distributed.as_completed(list(futures), loop=client.loop):
        group = futures.pop(future)
        try:
            contents = future.result()
        except Exception as error:
            errors.append(error)
            contents = [cell.failed(error) for cell in group]
        yield group, contents
    if errors and len(errors) == len(groups):
        cause = errors[0].__cause__ or errors[0]
        raise CircuitsError(
            f"The cluster ran no cell ({type(cause).__name__}: {' '.join(str(cause).split())}). "
            "The scheduler and every worker need this version of interp-circuits."
        )
