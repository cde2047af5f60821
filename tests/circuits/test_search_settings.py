"""The decompiler obeys and records its settings, and refuses those that make no sense."""

import math

import pytest

from circuits import CircuitsError
from circuits.program import SearchSettings, decompile
from tests import copier


@pytest.mark.slow
def test_changed_settings_are_obeyed_and_recorded():
    model, data = copier.model(), copier.inputs(100)
    usual = decompile(model, data, minutes=math.inf)
    assert usual.settings == SearchSettings() and usual.needed == ("L0H0", "L1H0")
    assert (usual.fitted_on, usual.evidence.method["n"]) == (70, 30)

    settings = SearchSettings(tested_share=0.6, pruning_keeps=0, attempts=1)
    careless = decompile(model, data, minutes=math.inf, settings=settings)
    assert careless.settings == settings and careless.needed == ()
    assert (careless.fitted_on, careless.evidence.method["n"]) == (40, 60)


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("attempts", 0, "a whole number from 1 up, not 0"),
        ("fitted_answers", 100, "a whole number from 512 up"),
        ("pruning_keeps", 97, "a finite number from 0 to 1, not 97"),
        ("pruning_keeps", math.nan, "a finite number from 0 to 1"),
        ("match_slack", -1, "a finite number from 0 to 1"),
    ],
)
def test_a_value_out_of_range_is_refused(name, value, wanted):
    with pytest.raises(CircuitsError, match=f"{name} must be {wanted}"):
        SearchSettings(**{name: value})


@pytest.mark.parametrize(("share", "lacking"), [(0.01, "test"), (0.99, "fit")])
def test_a_split_that_leaves_one_side_empty_is_refused(share, lacking):
    with pytest.raises(CircuitsError, match=f"none of the 20 distinct inputs to {lacking}"):
        decompile(copier.model(), copier.inputs(20), settings=SearchSettings(tested_share=share))
