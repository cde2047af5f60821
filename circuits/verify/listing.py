"""Run the compiled check on threads, so that it can be foreseen, watched and interrupted."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from circuits.runtime.compiled import Array
from circuits.verify.paths import BOUNDS_ONLY, LISTED, ORDER, STOP, check_multisets
from circuits.verify.tables import EdgeTables

_POLL = 0.25  # seconds between looks at the threads
_PROBED, _TIMED_ORDERINGS = 200, 10**6  # multisets that an estimate bounds, and the one it lists


@dataclass(frozen=True)
class Checker:
    """Checks multisets against `tables`. Margins within `rounding` of zero are borderline."""

    tables: EdgeTables
    rounding: float
    threads: int
    pool: ThreadPoolExecutor

    @classmethod
    @contextmanager
    def open(cls, tables: EdgeTables, rounding: float, threads: int) -> Iterator["Checker"]:
        """Compiles here first: Ctrl-C would not reach another thread that was compiling."""
        check_multisets(tables, np.zeros(0, np.int64), 0.0, rounding)
        with ThreadPoolExecutor(threads) as pool:
            yield cls(tables, rounding, threads, pool)

    def check(
        self, chunks: list[Array], interesting: float, report: Callable[[int], object]
    ) -> tuple[Array, Array, Array]:
        """As `check_multisets`. `report` is told now and then how many orderings are settled."""
        watches = np.zeros((len(chunks), 2), np.int64)
        try:
            futures = [
                self.pool.submit(
                    check_multisets, self.tables, chunk, interesting, self.rounding, watch
                )
                for chunk, watch in zip(chunks, watches, strict=True)
            ]
            while wait(futures, _POLL).not_done:
                done = np.array([future.done() for future in futures])
                sizes = [self.tables.orderings[chunk].sum() for chunk in chunks]
                report(int(np.where(done, sizes, watches[:, LISTED]).sum()))
        except BaseException:
            watches[:, ORDER] = STOP
            raise
        parts = zip(*(future.result() for future in futures), strict=True)
        counts, margins, words = map(np.concatenate, parts)
        return counts, margins, words

    def forecast(self, multisets: Array, interesting: float) -> tuple[int, float]:
        """About how many orderings the bounds will leave to be listed, and in how many seconds.

        `multisets` are in order of their orderings. Both figures tend to be high, since
        `interesting` falls as the check goes on.
        """
        sizes = self.tables.orderings[multisets]
        ends = sizes.cumsum()
        # Evenly spaced inputs, so that each multiset weighs as much as it has orderings.
        spaced = (np.arange(_PROBED) + 0.5) * ends[-1] / _PROBED
        probed, weights = np.unique(multisets[ends.searchsorted(spaced)], return_counts=True)
        watch = np.array([BOUNDS_ONLY, 0], np.int64)
        counts, _, _ = check_multisets(self.tables, probed, interesting, self.rounding, watch)
        unsettled = counts[:, 2]
        listed = int(ends[-1] * weights[unsettled > 0].sum() / _PROBED)

        small = multisets[sizes <= _TIMED_ORDERINGS][-1:]
        start = time.perf_counter()
        counts, _, _ = check_multisets(self.tables, small, np.inf, self.rounding)
        each = (time.perf_counter() - start) / max(1, counts[:, 2].sum())
        # One multiset is one thread's work, however many threads there are.
        return listed, float(each * max(listed / self.threads, unsettled.max()))
