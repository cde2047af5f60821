import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits.table import number, percent


@given(st.integers(1, 13), st.integers(1, 9), st.integers(0, 4))
def test_only_all_or_none_prints_as_all_or_none(power, count, digits):
    for share in (count / 10**power, 1 - count / 10**power):
        assert 0 < float(number(share, digits)) < 1
        assert 0 < float(percent(share, digits).removesuffix("%")) < 100
        assert float(number(share, digits)) == pytest.approx(share, abs=0.51 * 10**-digits)


def test_the_interval_of_100_000_right_of_100_000():
    wilson_low = 1 / (1 + 1.96**2 / 100_000)
    assert (percent(wilson_low, 2), percent(1 - 1e-16, 2)) == ("99.996%", "100.00%")
    assert [number(x) for x in (0, -1e-17, 1, 1234.5)] == ["0.000", "0.000", "1.000", "1,234.500"]
