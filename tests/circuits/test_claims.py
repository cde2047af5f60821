import pytest

from circuits import CircuitsError, ablate, claims, run
from circuits.claims import Claim


@pytest.mark.parametrize(
    ("expect", "holds", "fails"),
    [
        (claims.near(1.0, 0.02), [0.98, 1.0], [1.0, 0.979]),
        (claims.near([10, 2], relative=0.1), [10.9, 1.9], [10, 2.3]),
        (claims.at_least(0.9), 0.9, [1.0, 0.8]),
        (claims.at_most(0.1), 0.1, 0.2),
        (claims.monotone("decreasing"), [3, 2, 1], [3, 3, 1]),
        (claims.equals({"L1H0": "b"}), {"L1H0": "b"}, {}),
    ],
)
def test_verdicts(expect, holds, fails):
    verdicts = [Claim("x", "", expect).check(m).verdict for m in (holds, fails, float("nan"), [])]
    assert verdicts == ["holds", "fails", "not-applicable", "not-applicable"]


def test_a_measurement_of_another_shape_is_refused():
    with pytest.raises(CircuitsError, match="cannot be compared"):
        Claim("x", "", claims.near([1, 1])).check(1.0)


def test_a_failure_shows_its_evidence(counter):
    model, task = counter
    out = run(model, task.parse("abcdabcdab"), ablate.zero(["L1H0", "L1H1", "L1H2", "L1H3"]))
    with pytest.raises(AssertionError, match=r"(?s)measured: 0\n.*zero.*wrongly: abcdabcdab"):
        Claim("spare", "layer 1 is not needed", claims.at_least(0.99)).check(out).require()
