import re

import pytest

from circuits import verify
from circuits.verify import lattice, listing
from models import UniqueCount
from tests.reference import random_model

pytestmark = pytest.mark.slow  # The loops must be compiled.


def test_a_very_long_check_gives_an_estimate_shows_progress_and_stops(monkeypatch, capsys):
    """Listing 2⁴⁰ inputs would take days, so this test ends only if the threads obey."""
    task, check, shown = UniqueCount(2, 40), listing.Checker.check, []

    def watched(self, chunks, interesting, report):
        def interrupt(settled):
            report(settled)
            shown.append(settled)
            if len(set(shown)) > 3:
                raise KeyboardInterrupt

        largest = self.tables.orderings.argmax()[None]
        return check(self, [largest], float("inf"), interrupt)

    monkeypatch.setattr(listing.Checker, "check", watched)
    model = random_model(task)
    model.unembed.W_U.data *= 0  # Every margin is a tie, so no bound settles anything.
    with pytest.raises(KeyboardInterrupt):
        verify.exhaustive(model, task, threads=2)
    assert re.search(r"about 1\.1e\+12 inputs to list, .* hours", capsys.readouterr().err)
    assert shown == sorted(shown)


@pytest.mark.parametrize("seed", range(3))
def test_the_way_of_long_checks_gives_the_same_result(seed, monkeypatch):
    task = UniqueCount(5, 6)
    model = random_model(task, seed, dtype="float64")
    usual = verify.exhaustive(model, task)
    monkeypatch.setattr(lattice, "_MANY_IN_ONE", 1)
    monkeypatch.setattr(lattice, "_WAVE_ORDERINGS", 1000)
    monkeypatch.setattr(listing, "_POLL", 1e-5)
    long = verify.exhaustive(model, task)
    assert long.method["enumerated"] < usual.method["enumerated"]
    assert long.to_json() | {"method": None} == usual.to_json() | {"method": None}
