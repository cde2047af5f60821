"""Pairs, sweeps, the logit lens and attribution to a difference, against TransformerLens."""

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from circuits import CircuitsError, Data, Pairs, decompose, graph, metrics, patch, run, where
from tests import copier, lens, split_inputs
from tests.lens import OTHER, ROWS, TOKENS

pytestmark = pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")
RIGHT, WRONG = torch.arange(6), torch.arange(6) + 8


@pytest.fixture(scope="module")
def model():
    return lens.tiny(d_mlp=6, **split_inputs.SPLIT)


@pytest.fixture(scope="module")
def pairs(model):
    return Pairs.of(model, TOKENS, OTHER, RIGHT, WRONG)


def difference(logits):
    return float((logits[range(6), -1, RIGHT] - logits[range(6), -1, WRONG]).mean())


def by_hook(model, name, index, denoise):
    base, source = (OTHER, TOKENS) if denoise else (TOKENS, OTHER)
    stored = lens.seen(model, source, name)

    def put(x, hook):
        x[index] = stored[index]

    return model.run_with_hooks(base, fwd_hooks=[(name, put)])


ALL = slice(None)
CELLS = [
    ("stream", {}, ("L1.resid_pre", 3), "blocks.1.hook_resid_pre", (ALL, 3)),
    ("heads", {}, ("L0", 2), "blocks.0.attn.hook_z", (ALL, ALL, 2)),
    ("heads.k", {"at": 4}, ("L1", 1), "blocks.1.attn.hook_k", (ALL, 4, 1)),
    ("heads.pattern", {}, ("L1", 3), "blocks.1.attn.hook_pattern", (ALL, 3)),
    ("mlps", {}, ("L0.mlp", 0), "blocks.0.hook_mlp_out", ALL),
    ("attn", {"by_position": True}, ("L0.attn", 6), "blocks.0.hook_attn_out", (ALL, 6)),
    ("L0.neurons", {}, ("L0N4", 0), "blocks.0.mlp.hook_post", (ALL, ALL, 4)),
    (["L0H1"], {"at": {"x": 1, "end": -1}}, ("L0H1", 1), "blocks.0.attn.hook_z", (ALL, -1, 1)),
]


@pytest.mark.parametrize("denoise", [False, True])
@pytest.mark.parametrize(("over", "options", "cell", "hook", "index"), CELLS)
def test_a_cell_is_what_a_hook_gives(model, pairs, over, options, cell, hook, index, denoise):
    table = patch.sweep(model, pairs, over, denoise=denoise, **options)
    start, end = (difference(model(x)) for x in ((OTHER, TOKENS) if denoise else (TOKENS, OTHER)))
    share = (difference(by_hook(model, hook, index, denoise)) - start) / (end - start)
    assert table.frame.loc[cell[0]].iloc[cell[1]] == pytest.approx(share, abs=1e-4)


@pytest.mark.parametrize("denoise", [False, True])
def test_any_metric_compares_with_the_clean_run(model, pairs, denoise):
    table = patch.sweep(model, pairs, "mlps", metric=metrics.kl, relative=False, denoise=denoise)
    ours = by_hook(model, "blocks.1.hook_mlp_out", ALL, denoise)[:, -1].log_softmax(-1)
    clean = model(TOKENS)[:, -1].log_softmax(-1)
    assert table["L1.mlp", "kl"] == pytest.approx(
        float((clean.exp() * (clean - ours)).sum() / 6), abs=1e-5
    )


@pytest.mark.parametrize(("into", "count"), [("L1H2.q", 6), ("L1.mlp", 10), ("logits", 11)])
def test_every_sender_into_a_receiver(model, pairs, into, count):
    table = patch.sweep(model, pairs, "senders", into=into, relative=False)
    edges, reference = graph.Graph.of(model).edges, split_inputs.sender_outputs(model, OTHER)
    assert table.frame.count().sum() == count
    for sender, cell in {
        "embed": ("embed", "embed"),
        "L0H3": ("L0", "H3"),
        "L0.mlp": ("L0", "mlp"),
    }.items():
        kept = {edge: 1 for edge in edges if edge != (sender, into)}
        theirs = difference(split_inputs.logits(model, TOKENS, reference, kept))
        assert table[cell] == pytest.approx(theirs, abs=1e-4)


def test_positions_are_labelled_with_tokens(counter):
    model, task = counter
    pairs = Pairs.of(model, task.parse("abcdeaaaaa", "abcdfaaaaa"), task.parse(*["abcdaaaaaa"] * 2))
    frame = patch.sweep(model, pairs, "stream").frame
    assert list(frame.columns[[0, 4, 5, 11]]) == ["0:BOS", "4:d", "5:e*", "11:ANS"]
    assert frame.iloc[0].tolist() == pytest.approx([0] * 5 + [1] + [0] * 6, abs=1e-4)


def test_inputs_of_several_lengths_line_up_from_the_end(model):
    pairs = Pairs.of(model, ROWS, [[*row[:-2], 0, row[-1]] for row in ROWS])
    table = patch.sweep(model, pairs, "stream")
    assert [label.split(":")[0] for label in table.frame] == ["-3", "-2", "-1"]
    assert table.frame.iloc[0].tolist() == pytest.approx([0, 1, 0], abs=1e-4)
    assert "since lengths differ" in repr(table)
    with pytest.raises(CircuitsError, match="some pairs differ earlier"):
        patch.sweep(model, Pairs.of(model, ROWS, [[0, *row[1:]] for row in ROWS]), "stream")
    named = patch.sweep(
        model, pairs, "stream", at={"changed": pairs.differing, "end": where.ANSWER}
    )
    assert named.frame.values == pytest.approx(table.frame.values[:, 1:], abs=1e-4)


def test_a_sweep_with_many_answers_finds_the_copiers_heads():
    model = copier.model()
    frame = patch.sweep(model, Pairs.resampled(model, copier.inputs(30)), "heads").frame
    assert frame["H1"].abs().max() < 1e-5 and frame["H0"].min() > 0.5


@pytest.mark.parametrize(
    ("over", "options", "message"),
    [
        ("layers", {}, "Cannot sweep over 'layers'"),
        ("senders", {}, "Say whose senders"),
        ("heads", {"into": "L0H0.q"}, "reads none of the heads"),
        ("stream", {"into": "logits"}, "Expected a head"),
        ("heads", {"into": "L1H0"}, "A path ends in"),
        ("heads", {"into": "L5H0.q"}, "has no L5H0.q"),
        ("heads", {"metric": metrics.loss}, "A metric takes two results"),
        ("heads", {"at": 1, "by_position": True}, "not both"),
        ("heads", {"metric": lambda out, _: out.logits[:, 0] * 0}, "no share of a difference"),
    ],
)
def test_a_bad_sweep_is_refused(model, pairs, over, options, message):
    with pytest.raises(CircuitsError, match=message):
        patch.sweep(model, pairs, over, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            (["w3 w4", "w3 w4"], ["w3 w5", "w3"]),
            "Pair 1: The clean input has 3 tokens and the corrupt one 2",
        ),
        (
            (["w3 w4", "w3 w4"], ["w3 w5", "w3 w4"]),
            "Pair 1: The clean and the corrupt input are identical",
        ),
        ((["w3"], ["w4"], [" w5 w6"]), "Pair 0: The answer ' w5 w6' is 2 tokens"),
        ((["w3"], ["w4"], [" w5"], [" w5"]), "Pair 0: The right and the wrong answer are the same"),
        ((["w3", "w5"], ["w4"]), "2 clean inputs, but 1 twins"),
        ((["w3"], ["w4"], [25]), r"an id from 0 to \d+ or None, not 25"),
    ],
)
def test_a_bad_pair_is_named(arguments, message):
    with pytest.raises(CircuitsError, match=message):
        Pairs.of(lens.with_tokenizer(lens.tiny()), *arguments)


def test_resampled_pairs_differ_and_split_apart(model):
    pairs = Pairs.resampled(model, ROWS * 3)
    assert len(pairs) == 6 and pairs.differing.any(1).all()  # Only two rows share a length.
    assert sorted(pairs.clean.tokens.tolist()) == sorted(pairs.corrupt.tokens.tolist())
    searched, held = pairs.split()
    assert len(held) == 3 and not (searched.clean.tokens[:, None] == held.clean.tokens).all(2).any()
    with pytest.raises(CircuitsError, match="none can be paired"):
        Pairs.resampled(model, ROWS[:3])


def test_no_input_is_on_both_sides_of_a_split(counter):
    model, task = counter
    sides = Pairs.resampled(model, task.sample(101)).split()
    searched, held = ({*each.clean.texts(), *each.corrupt.texts()} for each in sides)
    assert not searched & held and len(held) in (20, 21)


def test_a_set_of_right_answers_leaves_the_kl_as_it_is():
    model = lens.with_tokenizer(lens.tiny())
    texts = pd.DataFrame({"clean": ["w3 w4"], "corrupt": ["w3 w5"]})
    found = [
        graph.judge(
            model, graph.Circuit.of(model), Pairs.of(model, texts.clean, texts.corrupt, right)
        ).kl
        for right in ([" w6"], [{" w6", " w7"}], [{6, 7}])
    ]
    assert found[0] > 0.01 and found[1:] == pytest.approx([found[0]] * 2)


def test_shares_of_a_difference_that_may_be_chance_say_so(model):
    both_ways = Pairs.of(model, TOKENS[[0, 1, 0]], TOKENS[[1, 0, 2]], right=1, wrong=2)
    assert "may be chance" in patch.sweep(model, both_ways, "mlps").title
    assert "may be chance" not in patch.sweep(model, both_ways[[0, 0]], "mlps").title


def test_attribution_to_a_logit_difference(model):
    split = decompose.logit_difference(model, TOKENS, RIGHT, WRONG)
    out, cache = model.run_with_cache(TOKENS)
    assert float(split.total.mean()) == pytest.approx(difference(out), abs=1e-5)
    written = cache["result", 1][:, -1, 2]
    normed = (written - written.mean(-1, keepdim=True)) / cache["scale"][:, -1] * model.ln_final.w
    assert_close(split["L1H2"][:, 0], (normed * (model.W_U.T[RIGHT] - model.W_U.T[WRONG])).sum(-1))

    data = Data(TOKENS, torch.where(TOKENS > 12, TOKENS, -100))
    by_position = decompose.logit_difference(model, data, data.answers, 0).total[:, 0]
    assert_close(
        by_position,
        metrics.logit_difference(run(model, data), data.answers, 0)[data.answered].float(),
    )


def test_the_logit_lens(model):
    seen = decompose.lens(model, Data(TOKENS, RIGHT))
    middle = model.unembed(model.ln_final(lens.seen(model, TOKENS, "blocks.0.hook_resid_post")))
    assert_close(seen["L0.resid_post"].logits, middle[:, -1])
    table = seen.measure(lead=lambda out, _: metrics.logit_difference(out, RIGHT, WRONG))
    assert table["lead", "L0.resid_post"] == pytest.approx(difference(middle), abs=1e-5)
    assert seen.table.frame["L1.resid_post"].tolist()[:2] == pytest.approx([0, 1], abs=1e-6)
