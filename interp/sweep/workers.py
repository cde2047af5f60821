"""Where jobs run. Both ways give drafts as they come, and take up jobs added meanwhile."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from circuits.errors import CircuitsError, cause
from interp.sweep.cell import Draft
from interp.sweep.jobs import Job, Measuring, work

Drafts = Generator[Draft, None, None]
_LIVES = 3  # A job that was running this often when a worker died is taken to be the cause.
_PATIENCE = 10  # seconds, to reach a scheduler
_LEFT = "Finished cells are saved, and the others stay to do."
_MOST_SUBMITTED = 2048  # jobs on a cluster at once, since each may hold a model


class Backlog:
    """Jobs that are made only when taken. Those that are added go first."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._jobs, self._added = iter(jobs), deque[Job]()

    def add(self, job: Job) -> None:
        self._added.append(job)

    def take(self) -> Job | None:
        return self._added.popleft() if self._added else next(self._jobs, None)


def run_locally(backlog: Backlog, processes: int) -> Drafts:
    """On this machine's cores. The work of a process that dies is run again."""
    if processes <= 1:
        while job := backlog.take():
            yield from work(job)
        return
    interrupted: list[tuple[Job, int]] = []  # with the deaths that each has seen
    while True:
        running: dict[Future[list[Draft]], tuple[Job, int]] = {}
        try:
            with _pool(processes) as pool:
                yield from _drain(pool, processes, backlog, interrupted, running)
            return
        except BrokenProcessPool as error:
            for job, deaths in running.values():
                if deaths + 1 < _LIVES:
                    interrupted.append((job, deaths + 1))
                else:
                    _require_workers()
                    yield from job.failed(error)


def _require_workers() -> None:
    """Before a job is blamed for a death, see that a process survives without one."""
    try:
        with _pool(1) as pool:
            pool.submit(os.getpid).result()
    except BrokenProcessPool:
        raise CircuitsError(
            f"Worker processes die as they start. {_LEFT} A script must start its sweep under "
            '`if __name__ == "__main__":`. One worker (--workers 1) needs no other process.'
        ) from None


def _drain(
    pool: ProcessPoolExecutor,
    processes: int,
    backlog: Backlog,
    waiting: list[tuple[Job, int]],
    running: dict[Future[list[Draft]], tuple[Job, int]],
) -> Drafts:
    """If the pool breaks, each unfinished job is in `waiting` or `running`."""
    while True:
        while len(running) < processes:
            if not waiting and (job := backlog.take()):
                waiting.append((job, 0))
            if not waiting:
                break
            # A death breaks the whole pool, so a job on its last life runs alone.
            if running and max(n for _, n in (waiting[0], *running.values())) == _LIVES - 1:
                break
            future = pool.submit(work, waiting[0][0])
            running[future] = waiting.pop(0)
        if not running:
            return
        done = wait(running, return_when=FIRST_COMPLETED).done
        for future in sorted(done, key=lambda each: each.exception() is not None):
            drafts = future.result()
            del running[future]
            yield from drafts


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

    def watch() -> None:
        line.poll(None)
        os._exit(1)

    sys.stdout = sys.stderr  # A user's task may print, and stdout is for the result.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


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
        client = Client(scheduler, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CircuitsError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client


def run_on_dask(client: Any, backlog: Backlog) -> Drafts:
    """Dask reruns the work of a worker that dies, and gives up on a job that kills several.

    `work` reports a cell's own errors. Any other is the cluster's, and leaves the cell to do.
    """
    import distributed

    running: dict[Any, Job] = {}
    finishing = distributed.as_completed(loop=client.loop)
    deaths: list[Exception] = []
    errors: list[Exception] = []
    any_ran = False
    while True:
        while len(running) < _MOST_SUBMITTED and (job := backlog.take()):
            # Analyses go first, so that the table fills while other cells still wait.
            priority = int(isinstance(job, Measuring))
            try:
                future = client.submit(work, job, pure=False, priority=priority)
            except Exception as error:
                if client.status == "running":
                    raise
                raise _lost(error) from None
            running[future] = job
            finishing.add(future)
        if not running:
            break
        future = next(finishing)
        job = running.pop(future)
        try:
            drafts, any_ran = future.result(), True
        except distributed.KilledWorker as error:
            deaths.append(error)
            drafts = job.failed(error)
        except Exception as error:
            if future.status != "error":  # It was cancelled, or its result cannot be fetched.
                raise _lost(error) from None
            errors.append(error)
            continue
        yield from drafts
    if errors or (deaths and not any_ran):
        outcome = f"failed to run {len(errors):,} of its jobs" if any_ran else "ran no cell"
        first = [*errors, *deaths][0]
        raise CircuitsError(
            f"The cluster {outcome} ({cause(first.__cause__ or first)}). The scheduler and every "
            f"worker need this version of interp-circuits. {_LEFT}"
        )


def _lost(error: Exception) -> CircuitsError:
    return CircuitsError(
        f"The Dask scheduler was lost, or dropped the work ({cause(error.__cause__ or error)}). "
        f"{_LEFT} Run the sweep again once it is back."
    )
