import pytest

import models
from circuits import rules, wiring
from tests.reference import relabelled


@pytest.fixture
def built():
    return models.load("unique-count-built")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["released", "built"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_posts_rules_are_found_untold(request, source, shuffle):
    model, task = request.getfixturevalue(source)
    model, name = relabelled(model, task, 5) if shuffle else (model, str)
    found = rules.discover(model, task, 1000)
    for h, (anchor, secondary) in enumerate(zip("ahdg", "ijce", strict=True)):
        from_symbols, *_, from_answer = found[name(f"L0H{h}")]
        assert str(from_symbols.rule).removesuffix(", else BOS") == name(anchor)
        assert str(from_answer.rule).removesuffix(", else BOS") == name(secondary)
        assert from_symbols.fit > 0.99 and min(from_symbols.accuracy, from_answer.accuracy) > 0.99
    aside = ", ".join(sorted(map(name, "bf")))
    assert str(found[name("L0H0")][0].queries) == f"symbols other than {aside}"
    assert str(found[name("L1H0")][0].rule) == f"{name('b')}, else BOS"
    assert str(found[name("L1H2")][0].rule) == f"the last of symbols other than {aside}"
    assert not found[name("L1H3")][0].accepted  # It counts by small shares of its attention.


def test_an_untrained_model_has_no_rules():
    found = rules.discover(models.Transformer(22, 12).create(), models.UniqueCount(), 300)
    assert all(finding.rule is None and finding.even for its in found.values() for finding in its)


def test_forcing_exposes_a_rule_that_fits_but_explains_nothing():
    # A planted counter keeps 99.7% of its attention on BOS, and counts with the rest.
    (finding,) = rules.discover(*models.planted({"L1H0": "abcdefghij"}), 300, of=["L1H0"])["L1H0"]
    assert str(finding.rule) == "BOS" and finding.fit > 0.99
    assert not finding.survives and "the rest of its attention matters" in repr(finding)


def test_wiring_finds_the_built_paths(built):
    model, task = built
    edges = wiring.edges(model, task.sample(200, 0), task.sample(200, 1)).frame.stack()
    expected = {(f"L0H{h}", receiver) for h in range(4) for receiver in ("L1H2.v", "L1H3.q")}
    strong = set(edges[edges > 0.05].index)
    assert expected <= strong and {receiver for _, receiver in strong - expected} <= {"L1H2.k"}
