"""The pinned torch is asked for only where it has a wheel."""

from pathlib import Path

import pytest
from packaging.requirements import Requirement

LINES = (Path(__file__).parents[1] / "constraints.txt").read_text().splitlines()
(TORCH,) = [Requirement(line) for line in LINES if line.startswith("torch")]


def mac(machine, release):
    version = f"Darwin Kernel Version {release}: Wed Jul  5 22:21:53 PDT 2023; root:xnu-8796.141.3"
    return "darwin", machine, release, version


@pytest.mark.parametrize(
    ("system", "pinned"),
    [
        (("linux", "x86_64", "6.8.0-1021-azure", "#25~22.04.1-Ubuntu SMP"), True),
        (("linux", "aarch64", "5.15.0", "#1 SMP"), True),
        (("win32", "AMD64", "10", "10.0.22631"), True),
        (mac("arm64", "23.0.0"), True),  # macOS 14
        (mac("arm64", "25.1.0"), True),
        (mac("arm64", "22.6.0"), False),  # macOS 13
        (mac("arm64", "21.6.0"), False),
        (mac("x86_64", "24.1.0"), False),
    ],
)
def test_where_torch_is_pinned(system, pinned):
    names = "sys_platform", "platform_machine", "platform_release", "platform_version"
    assert TORCH.marker.evaluate(dict(zip(names, system, strict=True))) == pinned
