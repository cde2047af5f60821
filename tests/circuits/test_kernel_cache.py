"""A loop is taken from the disk only while all that was compiled into it is unchanged."""

import importlib
import sys

import pytest

FILES = {
    "__init__": "",
    "sizes": "FACTOR = 2",
    "inner": """
from circuits.runtime.compiled import compiled
@compiled()
def shift(x): return x + 1
""",
    "middle": """
from circuits.runtime.compiled import compiled
from toy_loops.inner import shift
@compiled(helper=True)
def twice(x): return shift(shift(x))
""",
    "outer": """
from circuits.runtime.compiled import compiled
from toy_loops.middle import twice
from toy_loops.sizes import FACTOR
@compiled()
def loop(x): return FACTOR * twice(x)
""",
}


@pytest.mark.slow
def test_a_change_to_a_helper_or_a_constant_is_compiled(tmp_path, monkeypatch):
    (package := tmp_path / "toy_loops").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def anew(**changed):
        for name, source in changed.items():
            (package / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        try:
            loop = importlib.import_module("toy_loops.outer").loop
            return loop(10), bool(loop.stats.cache_hits)
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "toy_loops"]:
                del sys.modules[name]

    assert anew(**FILES) == (24, False)
    assert anew() == (24, True)
    assert anew(inner=FILES["inner"].replace("+ 1", "+ 5")) == (40, False)
    assert anew(sizes="FACTOR = 3") == (60, False)


@pytest.mark.parametrize(
    ("kernels", "helper"),
    [
        ("circuits.qkov.kernels", "circuits.qkov.simd"),
        ("models.training.mixer_kernel", "circuits.qkov.simd"),
        ("models.training.mixer_kernel", "models.training.lanes"),
    ],
)
def test_our_kernels_follow_their_helpers(kernels, helper, tmp_path, monkeypatch):
    from circuits.runtime.compiled import _stamp

    before = _stamp(module := importlib.import_module(kernels))
    (changed := tmp_path / "changed.py").write_text("")
    monkeypatch.setattr(sys.modules[helper], "__file__", str(changed))
    assert _stamp(module) != before
