"""Post-norm models, and pre-norm ones that lack some norms, against a pass written edge by edge."""

import copy
import random
from functools import partial

import pytest
import torch

from circuits import (
    CircuitsError,
    Data,
    Pairs,
    ablate,
    decompose,
    dense,
    graph,
    patch,
    run,
)
from circuits.graph.trials import Trials
from circuits.model import Adapter
from circuits.model.sites import Site
from circuits.routes.patching import LastLayer, Patcher, patcher
from circuits.routes.twins import every_edge, paired
from models import PostNorm, Transformer, logic
from tests.edge_by_edge import CONTEXT, VOCAB, Forward, build, draw
from tests.lens import tiny
from tests.reference import close

CLEAN, CORRUPT = torch.randint(VOCAB, (2, 5, CONTEXT), generator=torch.Generator().manual_seed(0))
CORRUPT[:, :2] = CLEAN[:, :2]
DRAWS = [(PostNorm, seed) for seed in (0, 1, 3, 5, 6)] + [(Transformer, seed) for seed in range(2)]


class Case:
    def __init__(self, kind, seed):
        self.spec = draw(random.Random(seed), kind)
        self.model = build(self.spec, seed)
        self.forward = partial(Forward, self.spec, self.model)
        self.clean, self.corrupt = self.forward(CLEAN), self.forward(CORRUPT)
        self.graph = graph.Graph.of(self.model)

    def mixed(self, weights, reference=None, tokens=CLEAN):
        """Each edge carries its weight of the sender's own output, and by default all of it."""
        theirs = reference or self.corrupt.outputs

        def sent(sender, receiver, output):
            return theirs[sender] + weights.get((sender, receiver), 1) * (output - theirs[sender])

        return self.forward(tokens, sent).logits

    def without(self, sender):
        """A pass with every output and scale held, in which this sender's output is left out."""

        def sent(name, receiver, output):
            return self.clean.outputs[name] * (name != sender)

        return self.forward(CLEAN, sent, self.clean.scales)

    def logits(self, *interventions, **options):
        return run(self.model, CLEAN, *interventions, **options).logits


@pytest.fixture(scope="module", params=DRAWS, ids=lambda drawn: f"{drawn[0].kind}-{drawn[1]}")
def case(request):
    return Case(*request.param)


@pytest.fixture
def rng(request):
    return random.Random(request.node.name)


def test_the_draws_cover_every_setting():
    specs = [draw(random.Random(seed), kind) for kind, seed in DRAWS if kind is PostNorm]
    for name in ("d_mlp", "normalization", "final_norm", "causal", "answer_at", "activation"):
        assert len({getattr(spec, name) for spec in specs}) > 1, name


def test_the_dense_evaluator_takes_it(case):
    for fast, evaluator in ((True, "dense"), (False, "hooks")):
        out = run(case.model, CLEAN, patch.activation("L0H1", CORRUPT), fast=fast)
        assert out.method["evaluator"] == evaluator
        close(out.logits, case.mixed({e: 0 for e in case.graph.edges if e.sender == "L0H1"}))
    close(dense.logits(case.model, CLEAN).detach(), case.clean.logits)


def test_each_part_of_a_split_is_what_is_lost_without_it_at_held_scales(case):
    head, at = f"L{case.spec.n_layers - 1}H1", case.clean.at
    logits = decompose.logits(case.model, CLEAN)
    keys = decompose.inputs(case.model, CLEAN, f"{head}.k")
    scores = decompose.scores(case.model, CLEAN, head)
    close(logits.total, case.clean.logits)
    close(keys.total, case.clean.inputs[f"{head}.k"][:, at])
    close(scores.total.nan_to_num(-torch.inf).softmax(1), case.clean.scores[head][:, at].softmax(1))
    for sender in case.clean.outputs:
        without = case.without(sender)
        close(logits[sender], case.clean.logits - without.logits)
        if sender in keys.parts:
            lost = case.clean.inputs[f"{head}.k"] - without.inputs[f"{head}.k"]
            close(keys[sender], lost[:, at])
    by_source = decompose.sources(case.model, CLEAN, "L0H0")
    close(by_source.total - by_source["rest"], logits["L0H0"])


def test_the_lens_unembeds_each_layers_stream(case):
    seen = decompose.lens(case.model, CLEAN)
    for name, stream in {"embed": case.clean.outputs["embed"], **case.clean.streams}.items():
        unscaled = copy.copy(case.clean)
        unscaled.scales = {}
        close(seen[name].logits, unscaled.unembed(stream))


def test_token_tables_follow_the_embeddings_through_the_norms(case):
    """Each token is at a position without a code, and no sublayer adds anything to its stream."""
    model = copy.deepcopy(case.model)
    for name, weight in model.named_parameters():
        if name.endswith(("W_pos", "b_O")):
            weight.data.zero_()
    tokens = torch.arange(VOCAB)[:, None].expand(-1, CONTEXT)
    forward = partial(Forward, case.spec, model, tokens)
    bare = forward(lambda sender, _, output: output * (sender == "embed"))
    q, k = (bare.inputs[f"L1H0.{part}"][:, 0] for part in "qk")
    table = decompose.qk(model, "L1H0", approximate=True).factored.AB
    close(table, q @ k.T / (case.spec.attn_scale or 2))

    def sending(share):
        unit = dict.fromkeys(bare.scales, 1.0)
        return forward(lambda s, r, _: bare.outputs[s] * share * (s == "L1H0"), unit).logits

    close(decompose.ov(model, "L1H0", approximate=True).factored.AB, sending(1) - sending(0))
    if isinstance(case.spec, PostNorm):
        for table, cause in ((decompose.qk, "earlier layers"), (decompose.ov, "each later norm")):
            with pytest.raises(CircuitsError, match=cause):
                table(model, "L1H0")


def test_a_path_is_the_receivers_stream_made_anew(case, rng):
    for receiver in (rng.choice(case.graph.edges).receiver, "logits"):
        senders = [edge.sender for edge in case.graph.edges if edge.receiver == receiver]
        senders = rng.sample(senders, min(2, len(senders)))
        expected = case.mixed({(sender, receiver): 0 for sender in senders})
        for fast in (True, False):
            close(case.logits(patch.path(senders, receiver, CORRUPT), fast=fast), expected)


def test_all_edges_are_the_clean_run_none_the_corrupt_and_a_heads_its_patch(case):
    whole = graph.Circuit.whole(case.model)
    close(case.logits(whole.keep(CORRUPT)), case.clean.logits)
    close(case.logits((whole - whole).keep(CORRUPT)), case.corrupt.logits)
    patched = case.logits(patch.activation("L0H1", CORRUPT))
    close(case.logits(whole.without("L0H1").keep(CORRUPT)), patched)


def test_a_circuit_is_kept_alike_by_every_evaluator(case, rng):
    weights = {edge: float(rng.random() < 0.5) for edge in case.graph.edges}
    circuit = graph.Circuit.of(case.graph, [edge for edge in weights if weights[edge]])
    expected = case.mixed(weights)
    for fast in (True, False):
        close(case.logits(circuit.keep(CORRUPT), fast=fast), expected)
    means = {name: output.mean(0) for name, output in case.corrupt.outputs.items()}
    close(case.logits(circuit.keep(CORRUPT, "means")), case.mixed(weights, means))
    masked = Trials(case.model, Pairs.of(case.model, CLEAN, CORRUPT)).masked(torch.arange(5))
    close(next(masked.each([circuit.mask]))[:, 0], expected)


def test_the_gradient_of_every_edge(case):
    masked = Trials(case.model, Pairs.of(case.model, CLEAN, CORRUPT)).masked(torch.arange(5))
    weights = torch.rand(5, len(case.graph), generator=torch.Generator().manual_seed(0))
    exact = weights.double().requires_grad_()
    by_edge = dict(zip(case.graph.edges, exact.T[..., None, None], strict=True))
    (expected,) = torch.autograd.grad(case.mixed(by_edge).square().sum(), exact)
    assert masked.records
    for masked.records in (True, False):
        close(masked.gradient(weights, lambda logits: logits.square().sum((1, 2)))[1], expected)


def test_routes_are_patched_by_arithmetic_as_by_runs(case, rng):
    adapter = Adapter(case.model)
    data, twins = paired(adapter, CLEAN, CORRUPT)
    edges = every_edge(adapter, data, [Site(case.spec.n_layers - 1, 0)])
    quick, some = patcher(adapter, data, twins, edges), rng.sample(edges, len(edges) // 2)
    assert isinstance(quick, LastLayer)
    close(quick.logits(some), Patcher(adapter, data, twins, edges).logits(some))


def test_padded_inputs_are_each_as_if_alone(case):
    lengths, cut = torch.tensor([6, 6, 6, 4, 4]), {("L0H0", "L1H1.k"): 0, ("embed", "logits"): 0}
    clean, corrupt = (Data(tokens, lengths=lengths) for tokens in (CLEAN, CORRUPT))
    circuit = ~graph.Circuit.of(case.graph, cut)
    short = case.mixed(cut, case.forward(CORRUPT[3:, :4]).outputs, CLEAN[3:, :4])
    expected = torch.cat([case.mixed(cut)[:3], short])
    for fast in (True, False):
        close(run(case.model, clean, circuit.keep(corrupt), fast=fast).logits, expected)
    masked = Trials(case.model, Pairs.of(case.model, clean, corrupt)).masked(torch.arange(5))
    close(next(masked.each([circuit.mask]))[:, 0], expected)


def test_a_path_beside_an_ablation_is_a_path_of_the_ablated_model():
    case = Case(PostNorm, 0)

    def sent(sender, receiver, output):
        if (sender, receiver) == ("embed", "L1H0.v"):
            return case.corrupt.outputs[sender]
        return output * (sender != "L0H1")

    ours = case.logits(ablate.zero("L0H1"), patch.path("embed", "L1H0.v", CORRUPT))
    close(ours, case.forward(CLEAN, sent).logits)


def test_a_norm_is_found_on_a_stream_that_is_of_unit_size_anyway():
    """Silent sublayers leave normalised embeddings as they are, but not the mean of those."""
    spec = PostNorm(VOCAB, CONTEXT, 1, 2, 8, 4, d_mlp=4, eps=0.0, dtype="float64")
    model, generator = spec.build(), torch.Generator().manual_seed(0)
    codes = torch.randn(VOCAB, 8, generator=generator).double()
    model.W_E.data = torch.nn.functional.layer_norm(codes, [8])
    model.W_U.data.normal_(generator=generator)
    nothing = graph.Circuit.of(model).keep(CORRUPT, "means")
    mean = torch.nn.functional.layer_norm(model.W_E[CORRUPT[:, -1]].mean(0), [8])
    close(run(model, CLEAN, nothing).logits[0], (mean @ model.W_U).detach())


def test_the_dense_evaluator_follows_training_and_leaves_subclasses_and_hooks_alone():
    spec = PostNorm(VOCAB, CONTEXT, 2, 2, 8, 4, d_mlp=6, positions=True)
    model = spec.create()
    assert dense.obstacle(model) is None  # Its norms are still all alike.
    model.load_state_dict(build(spec, 1).state_dict())
    out = run(model, CLEAN)
    assert out.method["evaluator"] == "dense"
    close(out.logits, Forward(spec, model, CLEAN).logits)
    with model.hooks(fwd_hooks=[("blocks.0.hook_resid_mid", lambda x, hook: x)]):
        assert dense.obstacle(model) == "it has hooks attached"
    model.blocks[1].__class__ = type("Mine", (type(model.blocks[1]),), {})
    assert "Mine" in dense.obstacle(model)


@pytest.mark.parametrize(
    ("hook", "place"),
    [("hook_resid_mid", "L0.resid_mid"), ("hook_resid_post", "L0.resid_post")],
)
def test_another_step_on_the_stream_is_refused_where_it_is(hook, place):
    model = build(PostNorm(VOCAB, CONTEXT, 2, 2, 8, 4, d_mlp=6), 0)
    model.add_hook(f"blocks.0.{hook}", lambda x, hook: x + 0.5)
    for analysis in (decompose.logits, lambda model, _: graph.Graph.of(model)):
        with pytest.raises(CircuitsError, match=f"first differs .* at {place}"):
            analysis(model, CLEAN)


def test_an_encoder_whose_sites_come_before_its_norms_is_refused():
    encoder = tiny("HookedEncoder", n_layers=1, attention_dir="bidirectional")
    with pytest.raises(CircuitsError, match="first differs .* at L0.resid_post"):
        run(encoder, CLEAN, patch.path("L0H0", "L0.mlp", CORRUPT))


def test_a_compiled_post_norm_program_has_a_circuit():
    built = logic.compile("#a > #b", "ab", 6, post_norm=True)
    data = built.task.sample(40)
    pairs = Pairs.resampled(built.model, data)
    found = graph.search(built.model, pairs, method="attribution")
    judged = graph.judge(built.model, found.circuit, pairs, nodes=False).table
    assert len(found.circuit) < 10 and judged["circuit", "same answer"] > 0.999
    assert judged["empty", "same answer"] < 0.9
    close(decompose.logits(built.model, data).total, run(built.model, data).logits[data.scored])
