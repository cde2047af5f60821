"""Circuits in torch's modes, on models whose edges are not apart, and on models that are large."""

import json

import pytest
import torch

from circuits import CircuitsError, Pairs, ablate, decompose, dense, graph, patch, rules, run
from circuits.graph.trials import Trials
from circuits.model.backend import Backend
from models import Transformer, UniqueCount, logic, save
from tests.lens import OTHER, TOKENS, tiny
from tests.reference import close

pytestmark = pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")


def searches(model):
    pairs = Pairs.of(model, TOKENS, OTHER)
    learned = graph.search(model, pairs, 6, method="mask", steps=2)
    return graph.attribute(model, pairs, steps=1).scores, learned.edges


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_are_taken_in_any_mode(mode):
    options = {"n_heads": 2, "positional_embedding_type": "rotary"}
    scores, edges = searches(tiny(**options))
    with mode():
        model = tiny(**options)  # Its weights and its pairs are made in that mode too.
        inside = searches(model)
        assert not torch.is_grad_enabled()
    for its_scores, its_edges in (inside, searches(model)):
        close(its_scores, scores, 1e-6)
        assert its_edges == edges
    scale = torch.ones((), requires_grad=True)
    dense.logits(model, TOKENS, edit={"L0H0": lambda z: scale * z}).sum().backward()
    assert scale.grad != 0


@pytest.mark.parametrize(
    "analysis",
    [
        lambda model: decompose.logits(model, TOKENS),
        lambda model: decompose.lens(model, TOKENS),
        lambda model: decompose.qk(model, "L0H0", approximate=True),
        lambda model: run(model, TOKENS, patch.path("L0H0", "L1H0.q", OTHER)),
        lambda model: run(model, TOKENS, ablate.zero("L0H0.k")),  # Two heads share this key.
        lambda model: rules.discover(model, TOKENS),
        graph.Graph.of,
    ],
)
def test_autocast_is_named_and_not_the_architecture(analysis):
    model = tiny(n_key_value_heads=2)
    with torch.autocast("cpu"), pytest.raises(CircuitsError, match="outside the autocast block"):
        analysis(model)


def test_a_run_under_autocast_says_so():
    model = tiny()
    with torch.autocast("cpu"):
        out, expected = run(model, TOKENS), model(TOKENS)[:, -1]
    assert out.logits.equal(expected) and out.method["precision"] == "autocast to torch.bfloat16"
    assert "precision" not in run(model, TOKENS).method


def test_no_edge_ends_in_one_query_or_key_under_a_norm_across_heads():
    model = tiny(original_architecture="Olmo2ForCausalLM", normalization_type="RMS")
    whole, pairs = graph.Circuit.whole(model), Pairs.of(model, TOKENS, OTHER)
    for refused in (
        lambda: graph.judge(model, whole.without("L0H1"), pairs),
        lambda: graph.search(model, pairs),
        lambda: run(model, TOKENS, (~graph.Circuit.of(model, "L0H1 -> L1H0.k")).keep(OTHER)),
    ):
        with pytest.raises(CircuitsError, match="across heads"):
            refused()
    close(run(model, TOKENS, (whole - whole).keep(OTHER)).logits, model(OTHER)[:, -1])
    by_values = whole - graph.Circuit.of(model, ["embed -> L0H1.v"])
    expected = run(model, TOKENS, patch.activation("L0H1.v", OTHER)).logits
    close(run(model, TOKENS, by_values.keep(OTHER)).logits, expected)


def test_that_norm_does_no_harm_where_there_are_no_queries():
    built = logic.compile("#a > #b", "ab", 6, normalised=True)
    pairs = Pairs.resampled(built.model, built.task.sample(10))
    without = graph.Circuit.whole(built.model).without("L0H1").keep(pairs.corrupt)
    expected = run(built.model, pairs.clean, patch.activation("L0H1", pairs.corrupt)).logits
    close(run(built.model, pairs.clean, without).logits, expected)


def test_a_mixture_of_experts_is_named():
    model = tiny(num_experts=3, experts_per_token=2, gated_mlp=True, act_fn="silu")
    for cut in (graph.Circuit.of(model).keep(OTHER), patch.path("L0H0", "L1.mlp", OTHER)):
        with pytest.raises(CircuitsError, match=r"L\d\.mlp is a mixture of experts"):
            run(model, TOKENS, cut)


def many_heads(length, d_model):
    model = Transformer(5, length, 1, 256, d_model, 1).create()
    clean, corrupt = torch.randint(5, (2, 40, length), generator=torch.Generator().manual_seed(0))
    return model, Pairs.of(model, clean, corrupt, right=clean[:, 0])


@pytest.fixture
def only_short_passes(monkeypatch):
    call = Backend.call

    def short_call(self, tokens, *others):
        assert tokens.shape[1] <= self.example_length
        return call(self, tokens, *others)

    monkeypatch.setattr(Backend, "call", short_call)


@pytest.mark.usefixtures("only_short_passes")
def test_the_command_refuses_long_inputs_before_it_asks_the_model_for_answers(cli, tmp_path):
    task = UniqueCount(2, 998)
    tokens, outputs = task.sizes
    save(Transformer(tokens, 1000, 1, 256, 2, 1, outputs).create(), task, tmp_path / "wide")
    rows = [json.dumps({"tokens": row}) for row in task.sample(4).tokens.tolist()]
    (tmp_path / "inputs.jsonl").write_text("\n".join(rows))
    done = cli("circuit", "wide", "--data", "inputs.jsonl", "--edges", 10)
    assert done.code == 2 and "the limit is 268,435,456" in " ".join(done.err.split())


@pytest.mark.usefixtures("only_short_passes")
@pytest.mark.parametrize(("length", "d_model"), [(1000, 2), (250, 256)])
def test_too_many_numbers_are_refused_before_any_pass_at_full_length(length, d_model):
    model, pairs = many_heads(length, d_model)
    with pytest.raises(CircuitsError, match=r"256 heads needs .* the limit is 268,435,456"):
        graph.search(model, pairs, 10)


def test_a_batch_is_as_small_as_its_heads_demand():
    """The stream is narrow here, so the patterns are what takes room."""
    trials = Trials(*many_heads(48, 2))
    batches = trials.batches()
    assert sorted(torch.cat(batches).tolist()) == [*range(40)]
    assert 1 < max(map(len, batches)) <= 2**26 // (4 * 256 * 48**2)
