"""What `minutes` bounds, by a clock that only runs of the model move; and what a failure says."""

import json
import math
import runpy
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

import interp.decompile
import models
from circuits import program
from circuits.engine.evaluators.job import RunJob
from circuits.program import TOKEN, Account, Decompiled, Program, checking, decompiler, key, seen
from circuits.program.clock import OutOfTime, deadline
from circuits.program.sample import Sample
from circuits.verify import exhaustive
from interp.decompile import exact
from tests import copier

UNTESTED = "not tested: the time ran out"
DISTINCT = Program(program.name(sum(seen(key(TOKEN).eq(symbol)) for symbol in "abc"), "#"))


@pytest.fixture
def clock(monkeypatch):
    """A run takes `per_token` seconds for each of its tokens, and nothing else takes any."""
    state, running = SimpleNamespace(now=0.0, per_token=0.001), RunJob.running

    def timed(job):
        state.now += state.per_token * job.data.tokens.numel()
        return running(job)

    monkeypatch.setattr(RunJob, "running", timed)
    monkeypatch.setattr(time, "monotonic", lambda: state.now)
    return state


@pytest.fixture
def found(monkeypatch):
    """Sets the program that the search gives, after it has pruned."""

    def give(written):
        monkeypatch.setattr(decompiler.Search, "steps", lambda search: [search.pruning.prune()])
        monkeypatch.setattr(decompiler.naming, "named", lambda best: written)

    return give


def measured(clock, seconds, written=None):
    fitted, tested = Sample.of(copier.model(), copier.inputs(150)).split(0.5, 0)
    return checking.measure(written or copier.program(), tested, fitted, 0, end=clock.now + seconds)


@pytest.mark.slow
def test_a_true_program_is_never_refuted_or_faithful_for_lack_of_time(clock):
    ample = measured(clock, math.inf)
    needed = clock.now
    assert ample.verdict == "faithful" and not ample.omissions
    for share in (0, 0.3, 0.6, 0.9):
        start, short = clock.now, measured(clock, share * needed)
        assert clock.now - start <= share * needed + 1  # A run takes less than a second.
        assert (short.match, short.verdict) == (1, "partial")
        assert not (short.failures or short.failed or short.resisting)
        assert UNTESTED in repr(short) and "fails" not in repr(short)
        assert json.loads(json.dumps(short.to_json(), allow_nan=False))["forcing"] is None
        for outcome, full in zip(short.outcomes, ample.outcomes, strict=True):
            assert outcome == full if outcome.tested else UNTESTED in str(outcome)


@pytest.mark.slow
def test_blame_goes_before_any_test(clock):
    wrong = copier.program(after_at="L1H1")
    ample = measured(clock, math.inf, wrong)
    short = measured(clock, 0.9 * clock.now, wrong)
    assert "L1H0" in ample.resisting and not ample.hurried
    assert short.outcomes == ample.outcomes and short.hurried and "L1H0" not in short.resisting


def test_the_deadline_of_a_search_stops_it_and_is_not_taken_for_an_outcome(clock):
    with pytest.raises(OutOfTime), deadline(2):
        measured(clock, math.inf)


@pytest.mark.slow
def test_a_slow_model_gets_fewer_inputs_and_ends_in_time(clock, found):
    found(copier.program())
    clock.per_token = 0.005  # One pass over the inputs would take twice the budget.
    report = interp.decompile.decompile(copier.model(), copier.inputs(5000), minutes=2)
    assert clock.now <= 120 + 30  # One step, and the report's own runs, of 10 s each.
    assert report["match"] == 1 and report["method"]["n"] < 300
    assert report["cut_short"][0].startswith("For lack of time")
    assert "For lack of time" in report["source"] and report["cut_short"][0] in report["findings"]


@pytest.mark.slow
def test_with_ample_time_the_speed_of_the_machine_changes_nothing(clock, found):
    found(copier.program())
    results = []
    for clock.per_token, minutes in [(1e-6, 4.5), (1e-4, 4.5), (1e3, math.inf)]:
        results.append(program.decompile(copier.model(), copier.inputs(400), minutes=minutes))
    assert results[0] == results[1] == results[2] and not results[0].cut_short


def test_loading_counts_and_the_files_refute_nothing(cli, clock, found, monkeypatch, tmp_path):
    model, task = models.planted({"L1H0": "abc"}, models.UniqueCount(3, 5), 2)
    models.save(model, task, tmp_path / "planted")
    found(Program(program.name(program.variable("n", DISTINCT.answer.parts[0], at="L1H0"), "#")))

    def slowly(source):
        clock.now += 270
        return {}

    monkeypatch.setattr(models, "about", slowly)
    result = cli("decompile", tmp_path / "planted", "--out", "out", "--json").json
    assert (result["minutes"], result["match"], result["verdict"]) == (4.5, 1, "partial")
    assert result["exact"] is None and not result["failures"] and not result["resisting"]
    assert result["program"]["evidence"]["failed"] == {}
    assert result["untested"]["n"] == ["held", "used", "made"]
    for text in (runpy.run_path("out/program.py")["__doc__"], " ".join(result["findings"])):
        assert UNTESTED in " ".join(text.split())
        assert not any(word in text.lower() for word in ("fail", "resist", "pass all"))


@pytest.mark.slow
def test_an_exact_count_that_would_overrun_does_not_start(clock):
    model, task = models.planted({"L1H0": "abc"}, models.UniqueCount(3, 8), 2)
    assert exact.count(model, task, DISTINCT, end=60) == "the time ran out"  # It needs 70 s.
    assert clock.now < 6
    assert exact.count(model, task, DISTINCT, end=100)["disagreements"] == 0 and clock.now < 100


@pytest.mark.parametrize("bounds", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_exhaustive_check_can_be_stopped(bounds):
    def stop():
        raise OutOfTime

    model, task = models.planted({"L1H0": "abc"}, models.UniqueCount(3, 5), 2)
    with pytest.raises(OutOfTime):
        exhaustive(model, task, bounds=bounds, watch=stop)


def test_a_needed_part_without_a_line_resists_in_every_output(found):
    previous = copier.program().variables[0]
    found(Program(previous))
    report = interp.decompile.decompile(copier.model(), copier.inputs(200), minutes=math.inf)
    parts = {part["part"]: part for part in report["parts"]}
    assert list(parts) == ["L0H0", "L1H0"] and parts["L1H0"]["resists"]
    assert parts["L1H0"]["reads"] == ["L0H0"]
    assert parts["L1H0"]["explained"] < 0.3 and parts["L0H0"]["explained"] > 0.9
    assert any(finding.startswith("L1H0 is needed at") for finding in report["findings"])
    assert "\n# L1H0 is needed at" in report["source"]
    (section,) = (s for s in report["sections"] if s["title"] == "What the program leaves out")
    assert [row["part"] for row in section["blocks"][1]["rows"]] == list(parts)


def test_where_no_part_is_named_the_least_explained_resist(clock):
    sites = ["L0H0", "L0H1"], "L1H0"
    shares = zip([*sites[0], sites[1]], (0.9, 0.2, 0.5), strict=True)
    parts = tuple(Account(part, "position 1", (), share, "'\n'", 0.1) for part, share in shares)
    evidence = replace(measured(clock, math.inf, Program(TOKEN)), resisting=())
    needed = tuple(account.part for account in parts)
    decompiled = Decompiled(copier.program(*sites), evidence, needed, 9, False, parts=parts)
    assert [account.part for account in decompiled.resisting] == ["L0H1", "L1H0"]
    assert all(str(account) in repr(decompiled) for account in parts)
    sample = Sample.of(copier.model(), copier.inputs(9))
    source = interp.decompile.sentences.source(decompiled, sample, "Not counted")
    assert "# L0H1 is needed" in source and "# L0H0 is needed" not in source
    compile(source, "program.py", "exec")  # The line break in a token has not ended a comment.


def test_a_graded_output_is_said_to_be_left_out():
    model, data = copier.model(), copier.inputs(60)
    model.blocks[1].attn.W_Q.data *= 0.1  # More keys then take more from the right one.
    model.unembed.W_U.data *= 10
    sample = Sample.of(model, data)
    likeliest = model(sample.data.tokens).softmax(-1).amax(-1)[sample.scored]
    low, high = (round(100 * likeliest.quantile(share).item()) for share in (0.05, 0.95))
    assert f"a probability of {low}% to {high}%" in checking._graded(sample)[0]
    model.unembed.W_U.data *= 100
    assert not checking._graded(sample)
