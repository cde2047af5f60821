"""How long a new process takes to answer, beside importing what any such tool would need."""

import subprocess
import sys
from functools import partial

from benchmarks.cases import Timing, race


def _python(*arguments: str) -> int:
    return subprocess.run([sys.executable, *arguments], capture_output=True).returncode


def _against_import(work: str, arguments: list[str], package: str, status: int = 0) -> Timing:
    baseline = f"import {package}"
    seconds, statuses = race(partial(_python, *arguments), partial(_python, "-c", baseline))
    assert statuses == [status, 0]
    return Timing(work, seconds[0], seconds[1], f"baseline is `{baseline}`")


class StartUp:
    def help(self) -> Timing:
        return _against_import("`interp --help`", ["-m", "interp", "--help"], "torch")

    def missing_file(self) -> Timing:
        arguments = ["-m", "interp", "explain", "--data", "no-such-file.csv"]
        return _against_import("Refusing a missing `--data`", arguments, "torch", status=2)

    def import_run(self) -> Timing:
        code = "from circuits import ablate, run"
        return _against_import(f"`{code}`", ["-c", code], "torch")

    def predict(self) -> Timing:
        arguments = ["-m", "interp", "predict", "unique-count", "abcabcabca"]
        return _against_import("`interp predict`, of one input", arguments, "transformer_lens")
