"""On any HookedTransformer, an analysis equals hooks on each input alone, or gives the true cause.

Set INTERP_ARCHITECTURES to draw more models than the suite does.
"""

import dataclasses
import os
import random
from contextlib import contextmanager

import pytest
import torch
from torch.nn.functional import pad
from transformer_lens import HookedTransformerConfig

from circuits import (
    CircuitsError,
    ablate,
    attention,
    decompose,
    force,
    heads,
    metrics,
    patch,
    run,
    where,
    wiring,
)
from tests.architectures import INCIDENTAL, JOINT_QK_NORM, POST_NORM
from tests.by_hooks import constant, editing, read, setting
from tests.scenarios import MARKED, PLACES, Scenario, in_order, options_of

pytestmark = pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")
QUICK, ALL = 6, int(os.environ.get("INTERP_ARCHITECTURES", 60))
SEEDS = [pytest.param(s, marks=[pytest.mark.slow] if s >= QUICK else []) for s in range(ALL)]


@pytest.fixture(scope="module", params=SEEDS)
def scenario(request):
    return Scenario(request.param)


@pytest.fixture
def rng(scenario, request):
    print(scenario.options)  # Shown when a test fails.
    return random.Random(request.node.name)


def test_every_option_is_drawn_or_known_to_be_incidental():
    drawn = {name for seed in range(60) for name in options_of(seed)}
    incidental = set(" ".join(INCIDENTAL.values()).split())
    assert drawn ^ incidental == {f.name for f in dataclasses.fields(HookedTransformerConfig)}


def scoring_obstacles(cfg):
    """What a message must say to refuse work that computes one head's scores, and when it may."""
    return {
        "across heads": cfg.original_architecture in JOINT_QK_NORM,
        "not the softmax of its queries and keys": cfg.use_logn_attn,
        "rescales its attention with the input's length": cfg.use_dynamic_ntk_rope,
    }


def writing_obstacles(cfg):
    """Likewise for work that computes what a head adds to the stream."""
    two_norms = cfg.original_architecture in POST_NORM and cfg.use_normalization_before_and_after
    return {".attn, which is not the sum of its heads' outputs": two_norms}


@contextmanager
def refusable(cfg, scores=False, writes=False):
    causes = scoring_obstacles(cfg) if scores else {}
    causes |= writing_obstacles(cfg) if writes else {}
    try:
        yield
    except CircuitsError as error:
        if not any(true and cause in str(error) for cause, true in causes.items()):
            raise


def test_no_refusal_is_allowed_for_an_ordinary_architecture():
    for seed in range(0, ALL, 2):
        cfg = HookedTransformerConfig(**options_of(seed))
        assert not any((scoring_obstacles(cfg) | writing_obstacles(cfg)).values())


def any_head(cfg, rng, layers=None):
    return f"L{rng.choice(layers or range(cfg.n_layers))}H{rng.randrange(cfg.n_heads)}"


def any_site(cfg, rng):
    head, layer = any_head(cfg, rng), f"L{rng.randrange(cfg.n_layers)}"
    sites = [head, head, f"{head}.q", f"{head}.k", f"{head}.v"]
    sites += [f"{layer}.attn", f"{layer}.resid_pre", f"{layer}.resid_post"]
    return rng.choice(sites if cfg.attn_only else [*sites, f"{layer}.mlp"])


def edits_a_shared_key(cfg, intervention):
    return cfg.n_key_value_heads and any(site.part == "k" for site in intervention.sites)


def check_run(scenario, rng, intervention, by_hand):
    with refusable(scenario.cfg, scores=edits_a_shared_key(scenario.cfg, intervention)):
        out = run(scenario.model, scenario.data, intervention, batch_size=rng.choice([2, None]))
        scenario.check(scenario.at_answers(out.logits), scenario.by_answer(by_hand))


def test_a_run_and_its_metrics(scenario, rng):
    reference, head = scenario.reference, any_head(scenario.cfg, rng)
    clean = run(scenario.model, scenario.data)
    cut = run(scenario.model, scenario.data, ablate.zero(head))
    before = scenario.by_answer(lambda row, _: reference.clean(row)["logits"])
    after = scenario.by_answer(
        lambda row, _: reference.logits(row, [editing(head, torch.zeros_like)])
    )
    truth = torch.tensor([answer for row in scenario.rows for answer in row.answers.values()])
    right = torch.nn.functional.one_hot(truth, before.shape[1]).bool()
    log_p, log_q = before.log_softmax(1), after.log_softmax(1)
    rival = before.masked_fill(right, -torch.inf).amax(1)

    for ours, theirs in [
        (clean.logits, before),
        (metrics.log_probability(clean), log_p[right]),
        (metrics.logit_difference(clean, 1, 2), before[:, 1] - before[:, 2]),
        (metrics.margin(clean, per_position=True), before[right] - rival),
        (metrics.kl(cut, clean), (log_p.exp() * (log_p - log_q)).sum(1)),
    ]:
        scenario.check(scenario.at_answers(ours), theirs, before)
    scenario.check(
        metrics.kl(cut, clean).nanmean(), (log_p.exp() * (log_p - log_q)).sum(1).mean(), before
    )
    assert clean.correct.tolist() == (scenario.at_answers(clean.logits).argmax(1) == truth).tolist()


def test_zero_ablation(scenario, rng):
    site, (at, picks, _) = any_site(scenario.cfg, rng), PLACES[rng.choice([*PLACES])]

    def by_hand(row, _):
        return scenario.reference.logits(row, [setting(site, dict.fromkeys(picks(row), 0))])

    check_run(scenario, rng, ablate.zero(site, at), by_hand)


def counterparts(scenario, site, row, place, others):
    """For each position that is picked in `row`, the activations that stand for it in `others`."""
    _, picks, alignment = PLACES[place]
    ranked = [read(scenario.reference.clean(o), site)[in_order(o, alignment)] for o in others]
    ranks = {position: in_order(row, alignment).index(position) for position in picks(row)}
    return {p: torch.stack([x[rank] for x in ranked if rank < len(x)]) for p, rank in ranks.items()}


@pytest.mark.parametrize("at_answers", [False, True])
def test_mean_ablation(scenario, rng, at_answers):
    site, pooled = any_site(scenario.cfg, rng), rng.random() < 0.3
    place = "answers" if at_answers else rng.choice([*PLACES])
    at, picks, _ = PLACES[place]
    pool = torch.cat([read(scenario.reference.clean(t), site)[[*picks(t)]] for t in scenario.twins])

    def by_hand(row, _):
        found = counterparts(scenario, site, row, place, scenario.twins)
        means = {p: (pool if pooled else x).double().mean(0) for p, x in found.items()}
        return scenario.reference.logits(row, [setting(site, means)])

    check_run(scenario, rng, ablate.mean(site, scenario.twin_data, at, pooled), by_hand)


def copied(scenario, site, row, place, source):
    found = counterparts(scenario, site, row, place, [source])
    return scenario.reference.logits(row, [setting(site, {p: x[0] for p, x in found.items()})])


@pytest.mark.parametrize("at_answers", [False, True])
def test_resampling(scenario, rng, at_answers):
    site, place = any_site(scenario.cfg, rng), "answers" if at_answers else rng.choice([*PLACES])
    resampled = ablate.resample(site, scenario.donor_data, PLACES[place][0])
    with refusable(scenario.cfg, scores=edits_a_shared_key(scenario.cfg, resampled)):
        ours = scenario.at_answers(run(scenario.model, scenario.data, resampled).logits)
        by_row = ours.split([len(row.answers) for row in scenario.rows])
        for row, logits in zip(scenario.rows, by_row, strict=True):
            draws = [copied(scenario, site, row, place, d)[[*row.answers]] for d in scenario.donors]
            scenario.check(logits, min(draws, key=lambda each: (each - logits).abs().max()))


def test_activation_patching(scenario, rng):
    site, place = any_site(scenario.cfg, rng), rng.choice([*PLACES])
    patched = patch.activation(site, scenario.twin_data, PLACES[place][0])
    check_run(scenario, rng, patched, lambda row, twin: copied(scenario, site, row, place, twin))


def any_path(cfg, rng):
    if cfg.n_layers == 1:
        pytest.skip("one layer has no paths between heads")
    layer = rng.randrange(1, cfg.n_layers)
    return any_head(cfg, rng, range(layer)), f"{any_head(cfg, rng, [layer])}.{rng.choice('qkv')}"


def test_path_patching(scenario, rng):
    path, (at, picks, _) = any_path(scenario.cfg, rng), PLACES[rng.choice([*PLACES])]

    def by_hand(row, twin):
        return scenario.reference.path(row, twin, *path, [*picks(row)])

    with refusable(scenario.cfg, writes=True):
        check_run(scenario, rng, patch.path(*path, scenario.twin_data, at), by_hand)


def scores_of(head):
    layer, index = head[1:].split("H")
    return f"blocks.{layer}.attn.hook_attn_scores", int(index)


def visible_keys(scenario, row, head):
    name, index = scores_of(head)
    return [
        scores.isfinite().nonzero()[:, 0].tolist()
        for scores in scenario.reference.clean(row)[name][0, index]
    ]


def marked(row, keys):
    return [key for key in keys if row.tokens[key] in MARKED]


RULES = [
    (force.uniform(), lambda row, query, keys: keys),
    (force.to(where.token(*MARKED)), lambda row, query, keys: marked(row, keys)),
    (force.first(where.token(*MARKED)), lambda row, query, keys: marked(row, keys)[:1]),
    (force.last(where.token(*MARKED)), lambda row, query, keys: marked(row, keys)[-1:]),
    (force.to(0), lambda row, query, keys: [key for key in keys if key == 0]),
    (force.PREVIOUS, lambda row, query, keys: [key for key in keys if key == query - 1]),
]


def test_forced_attention(scenario, rng):
    head, (rule, choose) = any_head(scenario.cfg, rng), rng.choice(RULES)
    at, picks, _ = PLACES[rng.choice([*PLACES])]

    def by_hand(row, _):
        visible, forced = visible_keys(scenario, row, head), {}
        for query in picks(row):
            if keys := choose(row, query, visible[query]):
                forced[query] = torch.eye(len(row.tokens))[keys].mean(0)
        return scenario.reference.logits(row, [setting(f"{head}.pattern", forced)])

    check_run(scenario, rng, force.attention(head, rule, at, force.UNCHANGED), by_hand)


def test_blocked_attention(scenario, rng):
    head, (at, picks, _) = any_head(scenario.cfg, rng), PLACES[rng.choice([*PLACES])]
    name, index = scores_of(head)

    def by_hand(row, _):
        visible, scores = (
            visible_keys(scenario, row, head),
            scenario.reference.clean(row)[name].clone(),
        )
        for query in picks(row):
            if (keys := marked(row, visible[query])) != visible[query]:
                scores[0, index, query, keys] = -torch.inf
        return scenario.reference.logits(row, [constant(name, scores)])

    check_run(scenario, rng, force.block(head, where.token(*MARKED), at, force.UNCHANGED), by_hand)


def test_attention_mass(scenario, rng):
    head = any_head(scenario.cfg, rng)
    (at, queries, _), (to, keys, _) = rng.choices([*PLACES.values()], k=2)
    masses = [
        read(scenario.reference.clean(row), f"{head}.pattern")[[*queries(row)]][
            :, [*keys(row)]
        ].sum(1)
        for row in scenario.rows
    ]
    recorded = attention.record(scenario.model, scenario.data, of=head)
    scenario.check(attention.mass(recorded, head, to, at), torch.cat(masses).double().mean())


def test_wiring(scenario, rng):
    path, reference = any_path(scenario.cfg, rng), scenario.reference
    before = scenario.by_answer(lambda row, _: reference.clean(row)["logits"])

    def check_share(share, by_hand):
        """An answer that leads by a rounding error may count as changed or not."""
        after, slack = scenario.by_answer(by_hand), scenario.tolerance * before.abs().max()
        leads = torch.stack([-x.topk(2).values.diff()[:, 0] for x in (before, after)])
        changed, sure = before.argmax(1) != after.argmax(1), leads.amin(0) > slack
        assert (changed & sure).sum() <= round(share * len(before), 3) <= (changed | ~sure).sum()

    table = wiring.importance(scenario.model, scenario.data, scenario.donor_data[:1])
    check_share(
        table[path[0], "answers changed"],
        lambda row, _: copied(scenario, path[0], row, "everywhere", scenario.donors[0]),
    )
    if len(wiring.paths_among(heads(scenario.model), whole=False)) <= 12:
        with refusable(scenario.cfg, scores=scenario.cfg.n_key_value_heads, writes=True):
            check_share(
                wiring.edges(scenario.model, scenario.data, scenario.twin_data)[path],
                lambda row, twin: reference.path(row, twin, *path, [*range(len(row.tokens))]),
            )


def any_writer(cfg, rng, layers):
    """A part of a split, and a hook that removes it."""
    names = ["embed", *(any_head(cfg, rng, [layer]) for layer in layers)]
    name = rng.choice(names if cfg.attn_only else names + [f"L{layer}.mlp" for layer in layers])
    return name, editing("L0.resid_pre" if name == "embed" else name, torch.zeros_like)


def check_total(scenario, split, value):
    total = scenario.by_answer(lambda row, _: value(scenario.reference.clean(row), row))
    scenario.check(split.total, total, split.values)


def check_split(scenario, split, part, value, removal, also_held=()):
    """The parts add up to `value(cache)`, and `part` is what it loses directly by `removal(row)`.

    A cap shrinks every part by the factor by which it shrinks their sum.
    """
    reference = scenario.reference

    def effect(row, _):
        whole = value(reference.direct(row, [], also_held), row).double()
        without = value(reference.direct(row, [removal(row)], also_held), row).double()
        return (whole - without) * (value(reference.clean(row), row) / whole).nan_to_num(1, 1, 1)

    check_total(scenario, split, value)
    scenario.check(split[part], scenario.by_answer(effect), split.values)


def test_logit_attribution(scenario, rng):
    part, removal = any_writer(scenario.cfg, rng, range(scenario.cfg.n_layers))
    with refusable(scenario.cfg, writes=True):
        split = decompose.logits(scenario.model, scenario.data)
        check_split(scenario, split, part, lambda cache, _: cache["logits"], lambda row: removal)


def test_logit_attribution_by_source(scenario, rng):
    head, token = any_head(scenario.cfg, rng), rng.choice(scenario.rows[0].tokens)

    def removal(row):
        others = torch.tensor(row.tokens) != token
        cache = scenario.reference.run(row, [editing(f"{head}.pattern", lambda a: a * others)])
        return editing(head, lambda z: read(cache, head))

    with refusable(scenario.cfg, writes=True):
        split = decompose.sources(scenario.model, scenario.data, head)
        check_split(scenario, split, str(token), lambda cache, _: cache["logits"], removal)


def test_the_inputs_of_a_head(scenario, rng):
    layer = rng.randrange(scenario.cfg.n_layers)
    site = f"{any_head(scenario.cfg, rng, [layer])}.{rng.choice('qkv')}"
    part, removal = any_writer(scenario.cfg, rng, range(layer))
    with refusable(scenario.cfg, writes=True):
        split = decompose.inputs(scenario.model, scenario.data, site)
        check_split(scenario, split, part, lambda cache, _: read(cache, site), lambda row: removal)


@pytest.mark.parametrize(("by", "held"), [("query", "hook_k"), ("key", "hook_q")])
def test_scores(scenario, rng, by, held):
    cfg, layer = scenario.cfg, rng.randrange(scenario.cfg.n_layers)
    head, (part, removal) = any_head(cfg, rng, [layer]), any_writer(cfg, rng, range(layer))
    name, index = scores_of(head)

    def value(cache, row):
        scores = cache[name][0, index].nan_to_num(neginf=torch.nan)
        return pad(scores, scenario.margins(row), value=torch.nan)

    with refusable(cfg, scores=True, writes=True):
        split = decompose.scores(scenario.model, scenario.data, head, by=by)
        # No one factor says what clipping, or a cap before ALiBi, does to a part.
        alibi = cfg.positional_embedding_type == "alibi"
        if cfg.clip_qkv or (alibi and cfg.attn_scores_soft_cap > 0):
            check_total(scenario, split, value)
        else:
            check_split(scenario, split, part, value, lambda row: removal, [held])


def embeddings_only(scenario, layer, row):
    """A run in which the layer's keys and values read the embeddings of the row's tokens, and
    each query that of the token before, with no positions and no caps.
    """
    embed = scenario.reference.clean(row)["hook_embed"][:, :, None]
    hooks = [
        (f"blocks.{layer}.hook_{part}_input", lambda x, hook, e=e: e.expand_as(x))
        for part, e in (("q", embed.roll(1, 1)), ("k", embed), ("v", embed))
    ]
    if scenario.cfg.positional_embedding_type != "rotary":
        hooks.append(("hook_pos_embed", lambda x, hook: 0 * x))
    return hooks


def table_and_causes(scenario, circuit, head, causes):
    """The approximate table. The exact one is refused for the true `causes`, or is the same."""
    table = circuit(scenario.model, head, approximate=True).factored.AB
    if expected := [cause for cause, applies in causes.items() if applies]:
        with pytest.raises(CircuitsError, match="approximate=True") as refusal:
            circuit(scenario.model, head)
        assert [cause for cause in causes if cause in str(refusal.value)] == expected
    else:
        assert circuit(scenario.model, head).factored.AB.equal(table)
    return table


def causes_before_attention(scenario, layer, kinds):
    cfg = scenario.cfg
    learned = cfg.positional_embedding_type in kinds and bool(scenario.model.W_pos.any())
    normalised = cfg.normalization_type and cfg.original_architecture not in POST_NORM
    return {"positions": learned, "earlier layers": normalised and layer > 0}


def test_the_qk_table(scenario, rng):
    cfg, row, layer = scenario.cfg, scenario.rows[0], rng.randrange(scenario.cfg.n_layers)
    name, index = scores_of(head := any_head(cfg, rng, [layer]))
    causes = causes_before_attention(scenario, layer, ["standard", "shortformer"])
    causes["positions"] |= cfg.positional_embedding_type in ("rotary", "alibi")
    causes["cap"] = cfg.attn_scores_soft_cap > 0
    cache = scenario.reference.run(row, embeddings_only(scenario, layer, row), capped=False)
    tokens = torch.tensor(row.tokens)
    with refusable(cfg, scores=True, writes=True):
        table = table_and_causes(scenario, decompose.qk, head, causes)
        # On the diagonal a query and its key are rotated alike, and are no distance apart.
        scenario.check(table[tokens.roll(1), tokens], cache[name][0, index].diagonal())


def test_the_ov_table(scenario, rng):
    cfg, row, layer = scenario.cfg, scenario.rows[0], rng.randrange(scenario.cfg.n_layers)
    head, reference = any_head(cfg, rng, [layer]), scenario.reference
    causes = causes_before_attention(scenario, layer, ["standard"])
    causes |= {"scale": cfg.normalization_type, "cap": cfg.output_logits_soft_cap > 0}
    to_self = editing(f"{head}.pattern", lambda pattern: torch.eye(len(pattern)))
    z = read(reference.run(row, [*embeddings_only(scenario, layer, row), to_self]), head)
    unit = [(n, lambda x, hook: x**0) for n in reference.clean(row) if n.endswith("hook_scale")]
    with_it, without = (
        reference.direct(row, [*unit, editing(head, lambda _, x=x: x)])["logits"] for x in (z, 0)
    )
    with refusable(cfg, writes=True):
        table = table_and_causes(scenario, decompose.ov, head, causes)
        scenario.check(table[row.tokens], with_it - without, with_it)
