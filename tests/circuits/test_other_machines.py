import io
import sys

import numpy as np
import pytest
from numba.core import caching

from circuits.runtime.compiled import compiled
from circuits.runtime.progress import notice, progress


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    def read_only(self):
        raise PermissionError

    def total(values):
        return values.sum()

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    assert compiled()(total)(np.arange(4)) == 6


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_terminal_gets_control_characters(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    with progress("outer", 4) as outer, progress("inner", 2) as inner:
        for bar in (outer, inner):
            bar.start_t = bar.last_print_t = bar.start_t - 5  # as if five seconds had passed
            bar.update()
        notice("a remark")
    text = stream.getvalue()
    assert "outer:  25%" in text and "inner:  50%" in text and "a remark\n" in text
    assert ("\r" in text, "\x1b" in text) == (terminal, terminal)
