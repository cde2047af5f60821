"""Keeping a circuit, on every evaluator, against TransformerLens's split inputs."""

import random
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from circuits import CircuitsError, Data, Pairs, ablate, edit, graph, patch, run, run_each, where
from circuits.graph import Circuit
from circuits.graph.trials import Trials
from tests import architectures, lens, split_inputs
from tests.architectures import VOCAB

pytestmark = pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")
TOLERANCE = {"atol": 2e-4, "rtol": 2e-4}


def drawn(seed):
    rng = random.Random(seed)
    options = architectures.draw_ordinary(rng) | {"dtype": torch.float32}
    for name in ("use_normalization_before_and_after", "use_attn_in", *split_inputs.SPLIT):
        options.pop(name, None)
    if seed % 8 == 7:
        # Not for the dense evaluator. Causal, since TransformerLens reuses its longest ALiBi table.
        options |= {"positional_embedding_type": "alibi", "attention_dir": "causal"}
    split = options | split_inputs.SPLIT | {"ungroup_grouped_query_attention": True}
    model, oracle = (architectures.build(each, random.Random(seed)) for each in (options, split))

    lengths = [rng.randint(3, 7) if seed % 2 else 6 for _ in range(5)]
    clean = [[rng.randrange(VOCAB) for _ in range(n)] for n in lengths]
    starts = [rng.randrange(n) for n in lengths]
    corrupt = [
        [(t + rng.randint(i == start, 2)) % VOCAB if i >= start else t for i, t in enumerate(row)]
        for row, start in zip(clean, starts, strict=True)
    ]
    answers = [[rng.choice([None, 1]) for _ in row[1:]] + [2] for row in clean]
    data = Data(clean, answers if seed % 3 == 0 else [2] * 5)
    pairs = Pairs.of(model, data, Data(corrupt))
    shape = graph.Graph.of(model)
    circuits = [
        Circuit.of(shape, [edge for edge in shape.edges if rng.random() < share])
        for share in (0.3, 0.8)
    ]
    return SimpleNamespace(**locals())


@pytest.fixture(
    scope="module", params=[pytest.param(s, marks=[pytest.mark.slow] * (s > 1)) for s in range(24)]
)
def case(request):
    return drawn(request.param)


def expected(case, weights, references=None):
    """[answer, output], a row at a time. `weights` is a circuit, or a dict for each row."""
    rows = []
    for row, (clean, corrupt) in enumerate(zip(case.clean, case.corrupt, strict=True)):
        reference = references or split_inputs.sender_outputs(case.oracle, torch.tensor([corrupt]))
        edges = dict.fromkeys(weights, 1) if isinstance(weights, Circuit) else weights[row]
        logits = split_inputs.logits(case.oracle, torch.tensor([clean]), reference, edges)
        rows.append(logits[0, case.pairs.clean.answer_positions[row, : len(clean)]])
    return rows


def answered(out):
    return out.logits[out.data.answered]


def kl(logits, whole):
    return (whole.softmax(-1) * (whole.log_softmax(-1) - logits.log_softmax(-1))).sum(-1).mean()


@pytest.mark.parametrize("fast", [True, False])
def test_all_edges_give_the_clean_run_and_none_the_corrupt(case, fast):
    model, pairs = case.model, case.pairs
    for circuit, like in ((Circuit.whole(model), pairs.clean), (Circuit.of(model), pairs.corrupt)):
        out = run(model, pairs.clean, circuit.keep(pairs.corrupt), fast=fast)
        assert_close(answered(out), answered(run(model, like)), **TOLERANCE)


@torch.no_grad()
def test_random_circuits_equal_split_inputs(case):
    model, pairs = case.model, case.pairs
    whole = expected(case, Circuit.whole(model))
    variants = {i: each.keep(pairs.corrupt) for i, each in enumerate(case.circuits)}
    together = run_each(model, pairs.clean, {"none": [], **variants}, batch_size=3)
    trials = Trials(model, pairs)
    assert (trials.network is None) == (together["none"].method["evaluator"] == "hooks")
    figures = trials.figures([each.mask for each in case.circuits])
    for index, circuit in enumerate(case.circuits):
        theirs = expected(case, circuit)
        for out in (together[index], run(model, pairs.clean, variants[index], fast=False)):
            assert_close(answered(out), torch.cat(theirs), **TOLERANCE)
        assert_close(figures.kl[index].float(), torch.stack([*map(kl, theirs, whole)]), **TOLERANCE)


def test_gradients_of_a_soft_mask_equal_autograd_on_split_inputs(case):
    trials = Trials(case.model, case.pairs)
    if trials.network is None:
        with pytest.raises(CircuitsError, match="Gradients need the dense evaluator.*exact"):
            graph.attribute(case.model, case.pairs)
        return
    weights = torch.rand(5, len(case.shape), generator=torch.Generator().manual_seed(0))
    batch = trials.masked(torch.arange(5))
    ours = batch.gradient(weights, lambda logits: batch.answers.kl(logits, batch.whole))

    weights.requires_grad_()
    by_edge = [dict(zip(case.shape.edges, row, strict=True)) for row in weights]
    whole = [each.detach() for each in expected(case, Circuit.whole(case.shape))]
    losses = torch.stack([*map(kl, expected(case, by_edge), whole)])
    assert_close(ours[0].float(), losses.detach(), **TOLERANCE)
    assert_close(ours[1], torch.autograd.grad(losses.sum(), weights)[0], atol=1e-3, rtol=1e-3)
    assert all(weight.grad is None for weight in case.model.parameters())


@torch.no_grad()
@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (2, 4, 6))])
def test_against_means_and_resampling(seed):
    case = drawn(seed)
    model, pairs, circuit = case.model, case.pairs, case.circuits[0]
    outputs = split_inputs.sender_outputs(case.oracle, pairs.corrupt.tokens)
    theirs = expected(case, circuit, {name: x.mean(0, keepdim=True) for name, x in outputs.items()})
    for fast in (True, False):
        out = run(model, pairs.clean, circuit.keep(pairs.corrupt, "means"), fast=fast)
        assert_close(answered(out), torch.cat(theirs), **TOLERANCE)
    whole = expected(case, Circuit.whole(model))
    judged = graph.judge(model, circuit, pairs, "means", nodes=False)
    assert judged.kl == pytest.approx(float(sum(map(kl, theirs, whole))) / 5, abs=1e-4)

    picks = torch.randint(5, (5,), generator=torch.Generator().manual_seed(3))
    resampled = run(model, pairs.clean, circuit.keep(pairs.corrupt, "resampling", seed=3))
    paired = run(model, pairs.clean, circuit.keep(pairs.corrupt[picks]))
    assert_close(answered(resampled), answered(paired), **TOLERANCE)


def test_a_circuit_of_nodes_is_the_ablation_of_the_others():
    model = lens.tiny()
    circuit = Circuit.of_nodes(model, ["L0H1", "L0.mlp", "L1H2", "L1H3"])
    others = (~circuit).nodes
    assert others == ["L0H0", "L0H2", "L0H3", "L1H0", "L1H1", "L1.mlp"]
    for against, cut in (("pairs", patch.activation), ("means", ablate.mean)):
        kept = run(model, lens.TOKENS, circuit.keep(lens.OTHER, against))
        assert_close(
            kept.logits, run(model, lens.TOKENS, cut(others, lens.OTHER)).logits, **TOLERANCE
        )


def test_keeping_goes_with_positions_and_other_interventions():
    model, (clean, corrupt) = lens.tiny(), (lens.TOKENS, lens.OTHER)
    most = Circuit.whole(model) - Circuit.of(model, ["L0H1 -> L1H2.k", "L0.mlp -> logits"])
    paths = [
        patch.path("L0H1", "L1H2.k", corrupt, [2, 6]),
        patch.path("L0.mlp", "logits", corrupt, [2, 6]),
    ]
    others = [
        ablate.zero("L0H1", at=2),
        ablate.zero("L1.mlp"),
        edit("L0.resid_mid", lambda x, _: -x),
    ]
    ours = run(model, clean, most.keep(corrupt, at=[2, 6]), others)
    assert_close(ours.logits, run(model, clean, paths, others).logits, **TOLERANCE)

    at_answer = run(model, clean, Circuit.of(model).keep(corrupt, at=where.ANSWER))
    assert_close(at_answer.logits, run(model, corrupt).logits, **TOLERANCE)


@pytest.mark.slow
def test_sublayers_that_are_normalised_after_and_bridges():
    gemma = {"normalization_type": "RMS", "use_normalization_before_and_after": True}
    for model in (lens.tiny(**gemma), lens.bridge("Llama")[0], lens.bridge("GPT2")[0]):
        pairs, shape = Pairs.of(model, lens.TOKENS, lens.OTHER), graph.Graph.of(model)
        empty = run(model, lens.TOKENS, Circuit.of(shape).keep(lens.OTHER))
        assert_close(empty.logits, run(model, lens.OTHER).logits, **TOLERANCE)
        circuit = Circuit.of_nodes(shape, ["L0H1", "L0.mlp", "L1H2"])
        out = run(model, lens.TOKENS, patch.activation((~circuit).nodes, lens.OTHER))
        theirs = float(kl(out.logits, run(model, lens.TOKENS).logits))
        assert graph.judge(model, circuit, pairs, nodes=False).kl == pytest.approx(theirs, abs=1e-4)


def test_padding_on_the_left_changes_nothing():
    model, real = lens.tiny(), lens.REAL.flip(1)
    left = Pairs.of(model, Data(lens.TOKENS, mask=real), Data(lens.OTHER, mask=real))
    rows = [
        [row[keep].tolist() for row, keep in zip(x, real, strict=True)]
        for x in (lens.TOKENS, lens.OTHER)
    ]
    mixed = Pairs.of(model, Data(lens.TOKENS, mask=real), rows[1])
    circuit = graph.Ranking.random(graph.Graph.of(model)).top(60)
    found = [
        graph.judge(model, circuit, p, nodes=False).kl
        for p in (Pairs.of(model, *rows), left, mixed)
    ]
    assert found[0] > 1e-3 and found[1:] == pytest.approx([found[0]] * 2, abs=1e-5)


def test_a_circuit_of_another_model_is_refused(counter):
    model = lens.tiny()
    with pytest.raises(CircuitsError, match="circuit of 2 layers of 4 heads, and not of 2 layers"):
        run(model, lens.TOKENS, Circuit.whole(counter[0]).keep(lens.OTHER))
    with pytest.raises(CircuitsError, match="pairs, resampling, means"):
        Circuit.whole(model).keep(lens.OTHER, "zero")
