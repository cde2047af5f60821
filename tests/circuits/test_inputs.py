"""Data as users have it: any container, padding, text, and every kind of answer."""

import os

import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli, kl_divergence

from circuits import (
    CircuitsError,
    Data,
    Vocab,
    ablate,
    attention,
    decompose,
    force,
    metrics,
    patch,
    rules,
    run,
    targets,
    where,
    wiring,
)
from circuits.model import Adapter
from tests.lens import LENGTHS, OTHER, REAL, ROWS, TOKENS, alone, seen, tiny, with_tokenizer
from tests.reference import close

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

FORMS = {
    "list": torch.Tensor.tolist,
    "uint8": torch.Tensor.byte,
    "uint16 array": lambda x: x.numpy().astype(np.uint16),
    "reversed view": lambda x: x.flip(0).numpy()[::-1],
    "list of tensors": list,
}
PROMPTS = ["w3 w4 w5 w6", "w7", "w8 w9"]


@pytest.fixture(scope="module")
def model():
    return tiny()


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_ids_labels_and_positions_come_in_any_container(model, form):
    logits = alone(model)
    data = Data(form(TOKENS), form(logits.argmax(-1)), answer_at=form(LENGTHS - 1))
    out = run(model, data)
    assert out.accuracy == 1
    close(metrics.log_probability(out, form(data.answers)), logits.log_softmax(-1).amax(-1))
    close(run(model, Data(form(TOKENS), lengths=form(LENGTHS))).logits, logits)
    assert where.position(form(LENGTHS - 1)).mask(data).equal(where.ANSWER.mask(data))
    assert where.token(form(TOKENS[0, :2])) == where.token(*TOKENS[0, :2].tolist())
    assert data[form(torch.tensor([2, 0]))].lengths.tolist() == [5, 7]


def test_a_column_of_labels_and_a_numpy_seed(model):
    assert run(model, Data(TOKENS, model(TOKENS)[:, -1:].argmax(-1))).accuracy == 1
    assert "seed 2" in repr(ablate.resample("L0H0", OTHER, seed=np.int64(2)))


def test_many_padded_inputs_run_by_length_and_come_back_in_order(model):
    data = Data(TOKENS.repeat(12, 1), lengths=(LENGTHS - 1).repeat(12))
    other = Data(OTHER.repeat(12, 1), mask=data.mask)
    edits = [
        ablate.mean("L0H0", other),
        ablate.resample("L0H1", other, at=where.position(data.last)),
        patch.path("L0H2", "L1H0.k", other),
        force.attention("L1H1", force.PREVIOUS, fallback=force.SELF),
    ]
    assert not isinstance(next(Adapter(model).batches(data, 64, by_length=True))[0], slice)
    close(run(model, data, edits).logits, run(model, data, edits, fast=False).logits)


def test_a_position_for_each_row_follows_its_row_through_batches(model):
    def silence(z, hook):
        z[torch.arange(6), LENGTHS - 1, 1] = 0

    expected = model.run_with_hooks(TOKENS, fwd_hooks=[("blocks.0.attn.hook_z", silence)])[:, -1]
    marks = torch.arange(7) == LENGTHS[:, None] - 1
    own = where.Where("mine", lambda data: LENGTHS - 1)
    for at in (where.position(LENGTHS - 1), LENGTHS - 1, marks, marks.numpy(), own):
        close(run(model, TOKENS, ablate.zero("L0H1", at), batch_size=4).logits, expected)
    with pytest.raises(CircuitsError, match="3 inputs, but .* for 6"):
        run(model, TOKENS[:3], ablate.zero("L0H1", LENGTHS - 1))
    with pytest.raises(CircuitsError, match="one for each of the 6 inputs, or apply to all"):
        run(model, TOKENS, ablate.zero("L0H1", torch.arange(6)))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("asked", ["left", "right"])
@pytest.mark.parametrize("pad", ["<pad>", "<s>"])
def test_a_tokenizers_padding_is_recognised(side, asked, pad):
    model = with_tokenizer(tiny(), side, pad)
    rows = [model.to_tokens(prompt)[0].tolist() for prompt in PROMPTS]
    batch = model.to_tokens(PROMPTS, padding_side=asked)
    close(run(model, batch).logits, alone(model, rows))
    edits = ablate.zero("L0H0", at=1), force.attention("L1H1", force.uniform(), at=-1)
    each = [run(model, [row], edits).logits for row in rows]
    close(run(model, batch, edits).logits, torch.cat(each))


def test_a_final_eos_and_given_lengths_are_not_taken_for_padding():
    model = with_tokenizer(tiny(), pad="<s>")
    close(run(model, [[1, 5, 1], [1, 6, 1]]).logits, alone(model, [[1, 5, 1], [1, 6, 1]]))
    close(run(model, Data([[1, 5, 1, 1]], lengths=[4])).logits, alone(model, [[1, 5, 1, 1]]))


def test_an_encoder_padded_with_another_token_ends_at_its_answer():
    model = with_tokenizer(tiny(attention_dir="bidirectional"))
    close(run(model, Data(TOKENS.where(REAL, 9), answer_at=LENGTHS - 1)).logits, alone(model))


def test_text_with_one_token_several_tokens_or_a_choice():
    model = with_tokenizer(tiny())
    one = Data.from_text(model, PROMPTS, [" w5", " w6", None])
    assert one.answers.tolist() == [5, 6, targets.NO_ANSWER] and one.texts() == PROMPTS
    assert one.containing("w7").lengths.tolist() == [2]
    close(run(model, one).logits, torch.cat([model(prompt)[:, -1] for prompt in PROMPTS]))

    reply = run(model, Data.from_text(model, PROMPTS[1:], [" w5 w6", " w3"]))
    scores = model("w7 w5")[0].log_softmax(-1)
    close(metrics.log_probability(reply).nansum(1)[:1], [scores[1, 5] + scores[2, 6]])

    best = one.vocab.outputs[int(model("w7")[0, -1].argmax())]
    choices = Data.from_text(model, ["w7", "w7"], [{f" {best}", " w3"}, {" w4"}])
    assert run(model, choices).correct.tolist() == [True, best == "w4"]


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("INTERP_GPT2"), reason="set INTERP_GPT2=1 to download GPT-2")
def test_text_on_gpt2():
    from transformer_lens import HookedTransformer

    model = HookedTransformer.from_pretrained("gpt2", device="cpu")
    prompts = ["When Mary and John went to the store, John gave a drink to", "One, two, three,"]
    data = Data.from_text(model, prompts, [" Mary", " four"])
    out = run(model, data)
    assert out.predictions == [" Mary", " four"] and data.texts() == prompts
    assert where.token(" John").mask(data).sum(1).tolist() == [2, 0]
    with pytest.raises(CircuitsError, match="Did you mean ' drink'"):
        data.containing("drink ")


def test_accuracy_by_answer_and_by_input(model):
    answers = model(TOKENS).argmax(-1)
    answers[:, :4], answers[0, 5], answers[1] = -100, (answers[0, 5] + 1) % 20, -100
    out = run(model, Data(TOKENS, answers))
    assert (out.accuracy, out.input_accuracy) == (pytest.approx(14 / 15), pytest.approx(4 / 5))
    assert out.mistakes().tokens.equal(TOKENS[:1])
    divergence = metrics.kl(run(model, out.data, ablate.zero("L0H0")), out)
    assert divergence.isnan().equal(answers == -100)
    close(decompose.logits(model, out.data).total, model(TOKENS)[answers != -100])


def test_sets_of_answers(model):
    logits, names = model(TOKENS)[:, -1], Vocab.numbered(20, 20)
    positive = [set(row.nonzero()[:, 0].tolist()) for row in logits > 0]
    p = logits.softmax(-1)
    likely = [set(row.nonzero()[:, 0].tolist()) for row in p >= p.amax(-1, True) / 2]
    for sets, target in [(positive, None), (likely, targets.LIKELY_SET)]:
        out = run(model, Data(TOKENS, [sets[0] ^ {19}, None, *sets[2:]], names, target=target))
        assert out.correct.tolist() == [False, True, True, True, True]
        assert (metrics.margin(out) >= 0).tolist() == [False] + [True] * 5
        assert out.predictions[2] == [str(i) for i in sorted(sets[2])]
        assert out.by_answer().frame["n"].sum() == 5

    data = Data(TOKENS, [[None] * 6 + [each] for each in positive])
    clean, cut = run(model, data), run(model, data, ablate.zero("L1H0"))
    before, after = (Bernoulli(logits=each.logits[:, -1]) for each in (clean, cut))
    close(metrics.kl(cut, clean)[:, -1], kl_divergence(before, after).sum(-1))
    close(metrics.loss(cut)[:, -1], -after.log_prob((logits > 0).float()).sum(-1))
    assert cut.changed(clean)[:, -1].equal(((cut.logits[:, -1] > 0) != (logits > 0)).any(-1))


def test_means_and_resamples_align_on_answers(model):
    answers = torch.full_like(TOKENS, -100)
    rows, starts = torch.arange(6), torch.tensor([0, 3, 5, 1, 2, 4])
    answers[rows, starts] = answers[rows, starts + 1] = 3
    data, z = Data(TOKENS, answers), seen(model, TOKENS, "blocks.1.attn.hook_z")[:, :, 1]
    for step in (0, 1):
        for edit, expected in [
            (ablate.mean("L1H1", data, where.ANSWER), z[rows, starts + step].mean(0)),
            (ablate.resample("L1H1", data[2], where.ANSWER), z[2, 5 + step]),
        ]:
            ours = run(model, data, edit, read="L1H1", batch_size=4).activations["L1H1"]
            close(ours[rows, starts + step], expected.expand(6, -1))


def test_resampling_finds_a_long_enough_input_and_paths_one_of_the_same_length(model):
    data, other = Data(TOKENS, lengths=LENGTHS), Data(OTHER, lengths=LENGTHS.flip(0))
    z = seen(model, OTHER, "blocks.0.attn.hook_z")[:, :, 0]
    ours = run(model, data, ablate.resample("L0H0", other), read="L0H0").activations["L0H0"]
    for row, n in zip(ours, LENGTHS, strict=True):
        assert any(z[i, :n].allclose(row[:n], atol=1e-5) for i in range(6) if other.lengths[i] >= n)
    ours, theirs = wiring.same_lengths(data, other)
    assert ours.lengths.equal(theirs.lengths) and len(ours) == 6


def test_analyses_take_padded_bare_tokens(model):
    data = Data(TOKENS.repeat(10, 1), lengths=LENGTHS.repeat(10))
    assert set(rules.discover(model, data, of=["L0H0"])) == {"L0H0"}
    pattern = attention.patterns(model, data[4])["L0H0"].frame.values
    close(pattern, seen(model, TOKENS[4:5, :3], "blocks.0.attn.hook_pattern")[0, 0])


def test_joining_keeps_each_inputs_answers(model):
    parts = [Data([row], [[None] * (len(row) - 1) + [row[0]]], lengths=len(row)) for row in ROWS]
    joined = Data.concat(parts)
    assert joined.unpadded.equal(REAL) and joined.truth[joined.answered].equal(TOKENS[:, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: Data(["text"]), "Data.from_text"),
        (lambda m: Data.concat([Data(TOKENS), Data(TOKENS[:, :3])]), "any padding in them"),
        (lambda m: Data.concat([Data(TOKENS), Data(ROWS)]), "any padding in them"),
        (lambda m: Data.from_text(m, ["text"]), "no tokenizer"),
        (lambda m: Data(TOKENS, [-1] * 6), "-1 is not an output id"),
        (lambda m: run(m, Data(TOKENS, [20] * 6)), "20 is not one of the model's outputs"),
        (lambda m: run(m, Data(TOKENS, TOKENS.float())), "real numbers, but the model has 20"),
        (lambda m: run(m, Data(TOKENS, [None] * 6)).accuracy, "None of these inputs"),
        (lambda m: Data(TOKENS, lengths=[0] * 6), "length in 1..7"),
        (lambda m: Data([[1, 2, 3]], mask=[[1, 0, 1]]), "padding between"),
        (lambda m: Data(TOKENS, answer_at=LENGTHS - 1, lengths=[2] * 6), "in its padding"),
        (lambda m: run(m, Data(ROWS), ablate.mean("L0H0", Data(ROWS[4:]))), "no mean for some"),
        (lambda m: run(m, Data(ROWS), patch.activation("L0H0", Data(ROWS[::-1]))), "same length"),
        (lambda m: run(m, Data(ROWS), patch.activation("L0H0", OTHER, where.ANSWER)), "declared"),
        (lambda m: run(m, Data(ROWS), ablate.zero("L0H0", where.position([6] * 6))), "padding"),
        (lambda m: run(m, Data(ROWS), ablate.mean("L0H0.pattern", Data(ROWS), -1)), "line up"),
    ],
)
def test_misleading_inputs_are_refused(model, call, message):
    with pytest.raises(CircuitsError, match=message):
        call(model)
