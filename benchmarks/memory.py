"""The most memory that this process holds while a block runs."""

import threading

import psutil


class PeakMemory:
    def __enter__(self) -> "PeakMemory":
        self.bytes = self.before = psutil.Process().memory_info().rss
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()
        return self

    def _watch(self) -> None:
        while not self._done.wait(0.01):
            self.bytes = max(self.bytes, psutil.Process().memory_info().rss)

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._watcher.join()
