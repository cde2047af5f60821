"""The dense evaluator against hooks and the float64 reference, gradients included."""

import copy
import gc
import inspect
import random
import weakref

import pytest
import torch
from torch.testing import assert_close

from circuits import (
    CircuitsError,
    Data,
    ablate,
    dense,
    edit,
    force,
    heads,
    measure,
    metrics,
    patch,
    run,
    run_each,
    where,
)
from circuits.dense import first_layer
from circuits.dense.forward import Pass
from circuits.engine.evaluators.dense import Dense
from circuits.model import Adapter, affine
from circuits.model.affine import Affine
from circuits.model.parts import Unembedding
from models import Recipe, UniqueCount, train
from models.training.step import Stepper
from tests import lens
from tests.architectures import VOCAB
from tests.reference import close, forward, random_model
from tests.scenarios import PLACES, Scenario, options_of

pytestmark = pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")
TASK = UniqueCount(4, 5)
DATA, OTHER = TASK.sample(12, seed=1), TASK.sample(12, seed=2)
FULL = {"d_mlp": 7, "normalization": "LN", "positions": True, "biases": True}


def promised(options):
    """Whether an ordinary architecture is one that the evaluator must take."""
    learned = options["act_fn"] in ("solu_ln", "xielu")
    special = options.get("use_normalization_before_and_after") or learned
    return options["dtype"] in (torch.float32, torch.float64) and not special


SEEDS = [seed for seed in range(0, 160, 2) if promised(options_of(seed))]


def covering(seeds):
    """Those that bring a new option or value. With one layer, large jobs look nothing up."""
    seen = set()
    for seed in seeds:
        options = options_of(seed)
        deep = options["n_layers"] > 1
        values = {(name, str(value)) for name, value in options.items()} if deep else {"one layer"}
        if values - seen:
            seen |= values
            yield seed


def two_quick(seeds):
    return [pytest.param(seed, marks=[pytest.mark.slow] * (i >= 2)) for i, seed in enumerate(seeds)]


@pytest.fixture(scope="module", params=two_quick(SEEDS))
def scenario(request):
    found = Scenario(request.param)
    print(found.options)
    return found


def all_sites(cfg):
    layer_parts = ["resid_pre", "attn", "resid_post"]
    if not getattr(cfg, "attn_only", False):
        layer_parts += ["mlp", "neurons"] + ["resid_mid"] * (not cfg.parallel_attn_mlp)
    sites = [f"L{layer}.{part}" for layer in range(cfg.n_layers) for part in layer_parts]
    parts = ["", ".q", ".k", ".v"]
    return sites + [f"L{layer}H1{part}" for layer in range(cfg.n_layers) for part in parts]


def variants_of(model, data, rng):
    """Each site under some intervention, and some pairs. Twins share a prefix with their inputs."""
    cfg, late = model.cfg, data.positions >= torch.arange(len(data))[:, None] % 3 + 1
    twins = Data(
        data.tokens.where(~late, (data.tokens + 1) % VOCAB),
        data.answers,
        answer_at=data.answer_at,
        mask=data.mask,
    )
    kinds = [
        ablate.zero,
        lambda site, at: ablate.mean(site, twins, at),
        lambda site, at: patch.activation(site, twins, at),
        lambda site, at: patch.activation(site, twins, at),
        lambda site, at: edit(
            site, lambda x, c: x + (x * c.data.unpadded[..., None]).mean(1, True), at
        ),
    ]

    def place():
        return PLACES[rng.choice([*PLACES])][0]

    found = {site: [rng.choice(kinds)(site, place())] for site in all_sites(cfg)}
    for _ in range(6):
        a, b = rng.sample(all_sites(cfg), 2)
        found[f"{a} and {b}"] = found[a] + found[b]
    for head in rng.sample(heads(model), 2):
        found[f"force {head}"] = [force.attention(head, force.PREVIOUS, place(), force.UNCHANGED)]
        found[f"block {head}"] = [force.block(head, 0, place(), force.UNCHANGED)]
        found[f"pattern {head}"] = [patch.activation(f"{head}.pattern", twins)]
    if cfg.n_layers > 1:
        receiver = f"L{cfg.n_layers - 1}H0.{rng.choice('qkv')}"
        found["path"] = [patch.path("L0H1", receiver, twins, place())]
    return found | {"same": [patch.activation("L0H0", data)], "clean": []}


def check_against_hooks(model, data, seed):
    rng = random.Random(seed)
    variants = variants_of(model, data, rng)
    read = rng.sample([*all_sites(model.cfg), "L0H1.pattern"], 3)
    expected = run_each(model, data, variants, read=read, fast=False)

    def same(ours, theirs, key):
        if ours.ndim == 3:
            ours, theirs = ours[data.unpadded], theirs[data.unpadded]
        size = max(1, float(theirs.abs().max()))
        assert_close(ours, theirs, rtol=0, atol=3e-4 * size, msg=lambda text: f"{key}: {text}")

    alone = {key: run(model, data, each) for key, each in variants.items()}
    together = run_each(model, data, variants, batch_size=rng.choice([2, None]))
    with_reads = run_each(model, data, variants, read=read)
    blind = {key: its for key, its in variants.items() if all(each.blind for each in its)}
    for found in (alone, together, with_reads, run_each(model, data, blind)):
        for key, out in found.items():
            assert out.method["evaluator"] == "dense"
            same(out.logits, expected[key].logits, key)
            assert out.fallback_rates == expected[key].fallback_rates
            for site, activation in out.activations.items():
                same(activation, expected[key].activations[site], f"{site} under {key}")
    for some in (variants, blind):
        for key, logits in measure(model, data, some, lambda out, clean: out.logits).items():
            same(logits[data.scored], expected[key].logits[data.scored], key)
            assert logits[~data.scored].isnan().all()


def test_every_intervention_and_read_equals_hooks(scenario):
    assert dense.obstacle(scenario.model) is None
    check_against_hooks(scenario.model, scenario.data, scenario.seed)


@pytest.mark.parametrize("seed", two_quick(covering(SEEDS)))
def test_the_ways_of_large_jobs_equal_hooks(seed, spy, monkeypatch):
    scenario = Scenario(seed)
    monkeypatch.setattr(first_layer, "_LEAST_REUSE", 0)
    monkeypatch.setattr(affine, "_LARGE_PRODUCT", 0)
    looked_up, by_onednn = spy(first_layer.FirstLayer, "look_up"), spy(Affine, "_suits_onednn")
    check_against_hooks(scenario.model, scenario.data, scenario.seed)
    assert bool(looked_up) == (scenario.cfg.n_layers > 1)
    has_onednn = scenario.cfg.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    assert any(by_onednn) == has_onednn


@pytest.mark.slow
@pytest.mark.parametrize("family", ["GPT2", "Llama", "Qwen2", "GPTNeoX", "Gemma"])
def test_bridges_equal_hooks(family):
    model = lens.bridge(family, **{"head_dim": 4} if family == "Gemma" else {})[0]
    check_against_hooks(model, Data(lens.TOKENS, lengths=lens.LENGTHS), seed=0)


def test_editing_resid_mid_on_a_bridge_edits_the_stream():
    model = lens.bridge("GPT2")[0]
    logits = run(model, lens.TOKENS, ablate.zero("L1.resid_mid"), fast=False).logits
    assert logits.std(0).max() < 1e-4


def test_gradients_of_the_weights_equal_the_models_own(scenario):
    model, weights = scenario.model, list(scenario.model.parameters())
    ours = scenario.at_answers(dense.logits(model, scenario.data))
    theirs = torch.cat([model(torch.tensor([r.tokens]))[0, [*r.answers]] for r in scenario.rows])
    gradients = [
        torch.autograd.grad(each.sin().sum(), weights, allow_unused=True) for each in (ours, theirs)
    ]
    gradients = [[g for g in each if g is not None] for each in gradients]
    scenario.check(*(torch.cat([g.flatten() for g in each]) for each in gradients))


@pytest.mark.parametrize("lengths", [None, torch.arange(12) % 5 + 3])
def test_the_trainer_takes_the_models_own_gradient_without_calling_it(lengths, spy):
    model, batch = random_model(TASK, **FULL), Data(DATA.tokens, DATA.answers, lengths=lengths)
    stepper = Stepper(model, Recipe())
    assert stepper.arrangement is not None
    calls = spy(type(model), "forward")
    loss, gradient = stepper.gradient(batch)
    assert not calls
    logits = model(batch.tokens)[torch.arange(12), batch.last]
    expected = torch.nn.functional.cross_entropy(logits, batch.truth)
    assert loss == pytest.approx(expected.item())
    close(
        gradient, torch.cat([g.flatten() for g in torch.autograd.grad(expected, stepper.weights)])
    )


def test_a_receiver_reads_its_own_input_and_gradients_reach_it(scenario):
    cfg, rng = scenario.cfg, random.Random(scenario.seed)
    layer, head, part = rng.randrange(cfg.n_layers), rng.randrange(cfg.n_heads), rng.choice("qkv")
    push = torch.linspace(-1, 1, cfg.d_model, dtype=cfg.dtype).requires_grad_()
    receive = {f"L{layer}H{head}.{part}": lambda stream: stream + push}
    ours = scenario.at_answers(dense.logits(scenario.model, scenario.data, receive=receive))

    def add(stream, hook):
        return stream + push * (torch.arange(cfg.n_heads) == head)[:, None]

    hooks = [(f"blocks.{layer}.hook_{part}_input", add)]
    split = scenario.reference.model
    theirs = torch.cat(
        [
            split.run_with_hooks(torch.tensor([row.tokens]), fwd_hooks=hooks)[0, [*row.answers]]
            for row in scenario.rows
        ]
    )
    scenario.check(ours.detach(), theirs.detach())
    scenario.check(*(torch.autograd.grad(x.sin().sum(), push)[0] for x in (ours, theirs)))


@pytest.mark.parametrize("site", ["L0H1", "L0H2.k", "L1H0.q", "L1H1.pattern", "L0.mlp", "L1.attn"])
def test_gradients_equal_differences_of_the_float64_reference(site):
    model = random_model(TASK, 1, dtype="float64", **FULL)
    scale = torch.ones((), dtype=torch.float64, requires_grad=True)
    logits = dense.logits(model, DATA, edit={site: lambda x: scale * x})
    up, down = (
        forward(model, DATA.tokens, {site: lambda x, s=s: s * x})[0][:, -1, 0].sum()
        for s in (1 + 1e-6, 1 - 1e-6)
    )
    close(logits.detach(), forward(model, DATA.tokens)[0][:, -1], 1e-9)
    close(torch.autograd.grad(logits[:, 0].sum(), scale)[0], (up - down) / 2e-6, 1e-6)


def test_the_mlp_and_the_logits_are_receivers():
    model = random_model(TASK, **FULL)
    cut = dense.logits(model, DATA, receive={"L0.mlp": torch.zeros_like})
    constant = model.blocks[0].mlp(model.blocks[0].ln2(torch.zeros(1, 1, 10))).detach().numpy()
    close(
        cut.detach(), forward(model, DATA.tokens, {"L0.mlp": lambda x: 0 * x + constant})[0][:, -1]
    )
    negated = dense.logits(model, DATA, receive={"logits": torch.neg})
    close(negated.detach(), forward(model, DATA.tokens, {"L1.resid_post": lambda x: -x})[0][:, -1])


def test_a_last_layer_with_one_query_forms_no_keys(spy):
    model, folded = random_model(TASK, **FULL), spy(Pass, "_folded")
    close(run(model, DATA).logits, forward(model, DATA.tokens)[0][:, -1])
    assert folded


def test_variants_start_at_their_layer_and_position_and_share_a_pass(spy):
    model = random_model(TASK, n_layers=3, **FULL)
    tokens = DATA.tokens.clone()
    tokens[:, -2] = (tokens[:, -2] + 1) % 4
    run(model, DATA)
    written, unembedded = spy(Pass, "_write"), spy(Unembedding, "__call__")
    run_each(model, DATA, {head: patch.activation(head, tokens) for head in heads(model, 1)})
    source, clean, patched = [(12, 7)] * 2, [(12, 7), (12, 7), (12, 1)], [(36, 2), (36, 1)]
    assert [x.shape[:2] for x in written] == source + clean + patched
    assert [x.shape[:2] for x in unembedded] == [(12, 1), (36, 1)]


def test_interventions_share_one_pass_over_their_reference(spy):
    model, passes = random_model(TASK, **FULL), spy(Dense, "read")
    variants = {head: ablate.mean(head, OTHER) for head in heads(model)}
    variants |= {"pooled": ablate.mean("L0.mlp", OTHER, at=where.ANSWER, pooled=True)}
    variants |= {"another": ablate.mean("L0H0", OTHER[:5])}
    found = run_each(model, DATA, variants)
    assert len(passes) == 2
    for key, each in variants.items():
        close(found[key].logits, run(model, DATA, each, fast=False).logits)


def test_a_second_call_neither_runs_the_model_nor_scans_its_weights(spy):
    model = random_model(TASK, **FULL)
    run(model, DATA)
    calls, scans = spy(Adapter, "call"), spy(Adapter, "check_weights")
    assert run(model, DATA, ablate.zero("L0H0")).method["evaluator"] == "dense"
    assert not calls and not scans


def test_no_change_to_a_model_is_missed():
    model = random_model(TASK, **FULL)
    model.pos_embed.W_pos.data.zero_()
    attn = model.blocks[0].attn
    changes = [
        *(lambda w=weight: w.data.view(-1)[1].add_(1) for weight in model.parameters()),
        lambda: setattr(attn.W_Q, "data", 2 * attn.W_Q.data),
        lambda: setattr(attn, "W_K", torch.nn.Parameter(attn.W_V.flip(0))),
        lambda: setattr(attn, "attn_scale", 2 * attn.attn_scale),  # a NumPy number
        lambda: setattr(attn, "attn_scale", 0.5),
        lambda: setattr(model.blocks[1].mlp, "act_fn", torch.tanh),
        lambda: setattr(model.blocks[1].ln1, "eps", 1.0),
        lambda: setattr(model.cfg, "output_logits_soft_cap", 1.0),
        lambda: setattr(model, "ln_final", torch.nn.Identity()),
    ]
    for change in [lambda: None, *changes]:
        change()
        out = run(model, DATA)
        assert out.method["evaluator"] == "dense"
        close(out.logits, model(DATA.tokens)[:, -1].detach())
    model.add_hook("blocks.0.attn.hook_z", lambda z, hook: 2 * z)
    assert run(model, DATA).method["evaluator"] == "hooks"


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", ["blocks.0.attn.W_Q", "blocks.1.attn.W_K", "blocks.0.mlp.b_in"])
def test_a_weight_that_becomes_nan_is_named(name, large, monkeypatch):
    if large:
        monkeypatch.setattr(first_layer, "_LEAST_REUSE", 0)
        monkeypatch.setattr(affine, "_LARGE_PRODUCT", 0)
    model = random_model(TASK, **FULL)
    run(model, DATA)
    model.get_parameter(name).data.view(-1)[0] = torch.nan
    with pytest.raises(CircuitsError, match=f"{name} holds NaN"):
        run(model, DATA)


@pytest.mark.parametrize("inference", [False, True])
def test_an_edit_of_a_buffer_that_no_counter_sees_is_not_missed(inference):
    with torch.inference_mode(inference):
        model = lens.tiny(positional_embedding_type="rotary", rotary_dim=4)
        for _ in range(2):
            out = run(model, lens.TOKENS)
            assert out.method["evaluator"] == "dense"
            close(out.logits, model(lens.TOKENS)[:, -1].detach())
            model.blocks[0].attn.rotary_sin.data.neg_()


def test_training_works_in_inference_mode():
    with torch.inference_mode():
        assert train(TASK, recipe=Recipe(steps=2, attempts=1)).steps == 2


@pytest.mark.parametrize("options", [FULL, {"d_head": 8}])
def test_autocast_goes_through_hooks_and_leaves_no_trace(options):
    model, data = random_model(TASK, **options), TASK.sample(2000)
    with torch.autocast("cpu"):
        assert run(model, data).method["evaluator"] == "hooks"
        assert dense.obstacle(model) == "autocast is on"
    assert dense.obstacle(model) is None


def test_a_bridge_that_has_run_is_taken_unless_it_has_hooks_of_the_callers():
    model = lens.bridge("GPT2")[0]
    model(lens.TOKENS)
    assert dense.obstacle(model) is None
    model.add_hook("blocks.0.attn.hook_z", lambda z, hook: 2 * z)
    assert dense.obstacle(model) == "it has hooks attached"


def test_a_metric_may_work_in_place():
    model = random_model(TASK, **FULL)
    variants = {"same": [], "a": ablate.zero("L0H0"), "b": ablate.zero("L1H0")}
    expected = measure(model, DATA, variants, lambda out, clean: out.logits - clean.logits)
    for metric in (
        lambda out, clean: out.logits.sub_(clean.logits),
        lambda out, clean: clean.logits.neg_().add_(out.logits),
    ):
        assert_close(measure(model, DATA, variants, metric), expected)


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        (measure, ([ablate.zero("L0H0")], metrics.kl), "not a list"),
        (measure, ({}, "kl"), "A metric is a function"),
        (dense.logits, (ablate.zero("L0H0"),), "dict of functions"),
        (dense.logits, ({"L0H0": 0},), "dict of functions"),
    ],
)
def test_arguments_of_the_wrong_kind_are_named(function, arguments, cause):
    with pytest.raises(CircuitsError, match=cause):
        inspect.unwrap(function)(random_model(TASK, **FULL), DATA, *arguments)


def test_what_is_remembered_does_not_keep_a_model_alive():
    model = random_model(TASK, **FULL)
    run(model, DATA)
    copy.deepcopy(model)
    watcher, model = weakref.ref(model), None
    gc.collect()
    assert watcher() is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"positional_embedding_type": "alibi"}, "alibi positions"),
        ({"use_qk_norm": True}, "use_qk_norm"),
        ({"act_fn": "xielu"}, "weights of its own"),
        (
            {"original_architecture": "Olmo2ForCausalLM", "normalization_type": "RMS"},
            "across heads",
        ),
    ],
)
def test_other_architectures_go_through_hooks(options, cause):
    model = lens.tiny(**options)
    assert cause in dense.obstacle(model)
    assert run(model, lens.TOKENS).method["evaluator"] == "hooks"
    with pytest.raises(CircuitsError, match=cause):
        dense.logits(model, lens.TOKENS)


def test_a_layer_that_is_all_zero_cannot_be_checked():
    model = random_model(TASK, **FULL)
    model.blocks[1].mlp.W_out.data.zero_()
    model.blocks[1].mlp.b_out.data.zero_()
    assert "zero at L1.mlp" in dense.obstacle(model)


@pytest.mark.parametrize("fast", [True, False])
def test_measure_gives_what_the_results_would(fast):
    model, lengths = random_model(TASK, **FULL), torch.arange(60) % 6 + 2
    data = Data(TASK.sample(60).tokens, lengths=lengths)
    right, wrong = torch.arange(60) % 5, [9 - i % 3 for i in range(60)]
    variants = {head: ablate.zero(head) for head in heads(model)}
    results, clean = run_each(model, data, variants), run(model, data)
    for metric in (metrics.kl, lambda out, _: metrics.logit_difference(out, right, wrong)):
        found = measure(model, data, variants, metric, batch_size=7, fast=fast)
        assert list(found) == list(variants)
        for key, values in found.items():
            close(values, metric(results[key], clean))
    with pytest.raises(CircuitsError, match="a row for each"):
        measure(model, data, variants, lambda out, _: out.logits.mean())
