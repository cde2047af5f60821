"""`explain` and `decompile` on a model and inputs that were never files."""

import html
import json
from pathlib import Path

import pytest
import torch

import models
from circuits import CircuitsError, Data, Vocab, run, targets
from circuits.model import Adapter
from interp.decompile import decompile
from interp.explain import budget, explain
from interp.report import Report, code, section, table
from models.architectures.transformer import construct
from models.datafile import as_task, own
from models.tasks.unknown import UnknownTask
from tests import copier


def hooked(**options):
    sizes = {"n_layers": 1, "n_heads": 1, "d_model": 8, "d_head": 4, "n_ctx": 8, "d_vocab": 7}
    model, generator = construct(**sizes | options, attn_only=True), torch.Generator()
    for weight in model.parameters():
        weight.data.normal_(generator=generator)
    return model.train()


def tokens(n, width, size):
    return torch.randint(size, (n, width), generator=torch.Generator().manual_seed(0))


def answers_of(report, row):
    scope = {}
    exec(report["source"], scope)
    return scope["answers"]([str(token) for token in row])


@pytest.mark.slow
def test_data_gives_the_planted_mechanism():
    model, data = copier.model(), copier.inputs(120)
    report = explain(model, data, n=40, minutes=0)
    assert (report["accuracy"], report["own_answers"]) == (1, False)
    assert {head for head, share in report["importance"].items() if share} == {"L0H0", "L1H0"}
    assert "previous token" in " ".join(report["mechanism"])
    assert "decompile(model, data)" in report["findings"][-1]
    assert decompile(model, task=data)["verdict"] == "faithful"


@pytest.mark.slow
def test_a_frozen_encoder_in_training_mode_that_classifies_at_its_first_position():
    model = hooked(d_vocab_out=3, attention_dir="bidirectional").requires_grad_(False)
    inputs = tokens(12, 4, 7)
    said = model(inputs)[:, 0].argmax(-1)
    labels = torch.cat([said[:9], (said[9:] + 1) % 3])
    report = explain(
        model, Data(inputs, labels, answer_at=torch.zeros(12, dtype=torch.long)), minutes=0
    )
    assert (report["accuracy"], report["search"]["wrong"]) == (9 / 12, 3)
    assert report["parameters"] == sum(weight.numel() for weight in model.parameters())
    assert report["findings"][0].startswith("The data has only 12 distinct inputs")
    assert all(module.training for module in model.modules())


@pytest.mark.slow
def test_bare_tokens_of_many_evenly_used_symbols_are_decompiled():
    # Only the head writes to the logits: it copies the first token, which its key picks out.
    model = hooked(d_vocab=300, d_model=601, d_head=300, normalization_type=None)
    for weight in model.parameters():
        weight.data.zero_()
    token, output, first = torch.eye(601).split(300)
    attention = model.blocks[0].attn
    model.W_E.data[:], model.W_pos.data[0], model.W_U.data[:] = token, first[0], output.T
    attention.b_Q.data[0, 0], attention.W_K.data[0, -1, 0] = 1000, 1
    attention.W_V.data[0], attention.W_O.data[0] = token.T, output
    inputs = tokens(200, 3, 300)
    assert model(inputs)[:, -1].argmax(-1).equal(inputs[:, 0])
    report = decompile(model, inputs)
    assert report["match"] == 1
    assert answers_of(report, [5, 299, 17]) == ["5"] * 3


@pytest.mark.parametrize("call", [explain, decompile, run])
def test_a_plain_module_is_pointed_to_adopt(call):
    with pytest.raises(CircuitsError, match=r"not Linear.*models\.adopt\(module, tokens\)"):
        call(torch.nn.Linear(2, 2), tokens(30, 4, 7))


@pytest.mark.parametrize("call", [explain, decompile])
def test_also_beside_a_task(call):
    with pytest.raises(CircuitsError, match=r"models\.adopt"):
        call(torch.nn.Linear(2, 2), task=models.UniqueCount())


@pytest.mark.parametrize("call", [explain, decompile])
def test_what_has_no_heads_or_no_classes_is_refused(call):
    inputs = tokens(30, 4, 7)
    with pytest.raises(CircuitsError, match="no attention heads"):
        call(hooked(n_layers=0), inputs)
    with pytest.raises(CircuitsError, match="real numbers"):
        call(hooked(d_vocab_out=1), Data(inputs, inputs.float()))


def test_a_single_logit_is_read_by_its_sign_or_not_at_all():
    model, inputs = hooked(d_vocab_out=1), tokens(30, 4, 7)
    with pytest.raises(CircuitsError, match="one output.*POSITIVE_SET"):
        explain(model, inputs, minutes=0)
    rows = as_task(model, Data(inputs, target=targets.POSITIVE_SET)).rows
    assert run(model, rows).accuracy == 1
    assert rows.truth.bool().equal(model(inputs) > 0)


def test_work_counts_only_the_rows_that_an_input_reaches():
    plain = {"normalization_type": None, "d_vocab_out": 2}
    short, long = hooked(n_ctx=12, **plain), hooked(n_ctx=2048, d_vocab=5000, **plain)
    attention, unembedding = 4 * 8 * 4 + 3 * 4 + 8, 8 * 2 + 2
    expected = 12 * (8 + 12 * 8 + attention + unembedding)
    assert Adapter(short).work(12) == Adapter(long).work(12) == expected


@pytest.mark.parametrize(
    ("call", "options", "width", "message"),
    [
        (decompile, {"d_vocab": 2001}, 4, "2,001 tokens in its vocabulary"),
        (decompile, {"d_vocab_out": 10_001}, 4, "10,001 outputs"),
        (decompile, {"n_ctx": 513}, 513, "513 positions"),
        (explain, {"n_heads": 129}, 4, "has 129"),
        (explain, {"d_vocab": 50_000, "n_ctx": 600}, 600, "parameters × positions"),
        (explain, {"d_vocab": 50_000, "n_ctx": 64}, 64, "50,000 outputs at 64 positions"),
    ],
)
def test_a_limit_is_met_before_the_model_answers(
    call, options, width, message, spy, cli, monkeypatch
):
    model, inputs, runs = hooked(**options), tokens(30, width, 7), spy(own, "run")
    with pytest.raises(CircuitsError, match=message):
        call(model, inputs)

    names = UnknownTask(Vocab.numbered(model.cfg.d_vocab, model.cfg.d_vocab_out), width)
    monkeypatch.setattr(models, "load", lambda *_: (model, names))
    Path("rows.jsonl").write_text("\n".join(json.dumps({"input_ids": x}) for x in inputs.tolist()))
    refused = cli(call.__name__, "unique-count", "--data", "rows.jsonl")
    assert refused.code == 2 and message in refused.err
    assert not runs


def test_explain_draws_no_more_inputs_than_their_logits_have_room_for():
    model, inputs = hooked(d_vocab=50_000, n_ctx=64), tokens(5000, 64, 50_000)
    once = as_task(model, Data(inputs, inputs[:, 0]))
    assert 1000 < budget.inputs(once, 10_000) <= budget.MAX_LOGITS / 50_000
    assert budget.inputs(as_task(model, Data(inputs[:9], inputs[:9])), 10_000) == 9
    with pytest.raises(CircuitsError, match="50,000 outputs at 64 positions"):
        budget.inputs(as_task(model, Data(inputs, inputs)), 10_000)


def test_a_notebook_shows_the_findings_as_text():
    texts = [f"<script>{part}</script>" for part in ("title", "how", "finding", "code", "cell")]
    blocks = code(texts[3]), table([{"name": texts[4]}], brief=True), table([{"long": "hidden"}])
    report = Report.of(texts[0], {}, {"mechanism": texts[1:2]}, texts[1:3], [section("", *blocks)])
    shown = report._repr_html_()
    places = [shown.index(html.escape(text)) for text in texts]
    assert places == sorted(places)
    assert "<script" not in shown and "hidden" not in shown
