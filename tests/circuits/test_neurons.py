"""Neurons as sites and MLPs as receivers, against TransformerLens's own hooks."""

import random

import pytest
import torch

import models
from circuits import CircuitsError, Data, ablate, patch, run, where, wiring
from tests import architectures

TOKENS, OTHER = torch.randint(9, (2, 6, 8), generator=torch.Generator().manual_seed(0))
SIZES = {"n_layers": 2, "n_heads": 2, "d_head": 8, "d_model": 16, "d_mlp": 12, "n_ctx": 8}
POST = "blocks.0.mlp.hook_post"
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def build(**options):
    options = SIZES | {"d_vocab": 9, "act_fn": "gelu_new", "use_hook_mlp_in": True} | options
    return architectures.build(options, random.Random(0))


def hooked(model, name, change):
    return model.run_with_hooks(TOKENS, fwd_hooks=[(name, lambda x, hook: change(x))])[:, -1]


def test_a_neuron_is_read_and_edited_alone():
    model = build()
    ours, theirs = (model.run_with_cache(tokens)[1][POST] for tokens in (TOKENS, OTHER))
    read = run(model, TOKENS, read=["L0N7", "L0.neurons"]).activations
    torch.testing.assert_close(read["L0.neurons"], ours)
    torch.testing.assert_close(read["L0N7"], ours[..., 7:8])
    seventh = torch.arange(12) == 7
    for edit, new in [
        (ablate.zero("L0N7"), ours * ~seventh),
        (ablate.mean("L0N7", OTHER), ours.where(~seventh, theirs.mean(0))),
        (patch.activation("L0N7", OTHER), ours.where(~seventh, theirs)),
        (patch.activation("L0.neurons", OTHER), theirs),
    ]:
        expected = hooked(model, POST, lambda x, new=new: new)
        torch.testing.assert_close(run(model, TOKENS, edit).logits, expected)


def test_unknown_and_overwritten_neurons_are_refused():
    with pytest.raises(CircuitsError, match="L0N0 to L0N11"):
        run(build(), TOKENS, ablate.zero("L0N12"))
    with pytest.raises(CircuitsError, match="attention-only"):
        run(build(attn_only=True), TOKENS, read="L0N0")
    with pytest.raises(CircuitsError, match="would overwrite"):
        run(build(), TOKENS, ablate.zero("L0N1"), ablate.mean("L0.neurons", OTHER))


def test_a_mixer_without_its_neurons_gives_its_bias():
    model, task = models.load("histogram-dot-d32-p4")
    logits = run(model, task.sample(3), ablate.zero([f"L0N{i}" for i in range(4)])).logits
    torch.testing.assert_close(logits, model.blocks[0].mlp.b_out.expand_as(logits))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"act_fn": "solu_ln"},
        {"gated_mlp": True, "act_fn": "silu", "normalization_type": "RMS"},
        {"parallel_attn_mlp": True},
        {"normalization_type": "RMS", "use_normalization_before_and_after": True},
        {"normalization_type": "RMS", "original_architecture": "Olmo2ForCausalLM"},
    ],
    ids=str,
)
def test_a_path_into_an_mlp_changes_its_input_alone(options):
    model, sent = build(**options), "blocks.0.hook_mlp_out"
    ours, theirs = (model.run_with_cache(tokens)[1][sent] for tokens in (TOKENS, OTHER))
    for edit, new in [
        (patch.path("L0.mlp", "L1.mlp", OTHER), theirs),
        (patch.mean_path("L0.mlp", "L1.mlp", OTHER), theirs.mean((0, 1))),
    ]:
        expected = hooked(model, "blocks.1.hook_mlp_in", lambda x, new=new: x + new - ours)
        torch.testing.assert_close(run(model, TOKENS, edit).logits, expected, atol=1e-4, rtol=0)


def test_an_mlp_reads_its_own_layer_unless_it_runs_beside_it():
    model, sent = build(), "blocks.0.attn.hook_z"
    ours, theirs = (model.run_with_cache(tokens)[1][sent][:, :, 1] for tokens in (TOKENS, OTHER))
    change = (theirs - ours) @ model.W_O[0, 1]
    expected = hooked(model, "blocks.0.hook_mlp_in", lambda x: x + change)
    edit, parallel = patch.path("L0H1", "L0.mlp", OTHER), build(parallel_attn_mlp=True)
    torch.testing.assert_close(run(model, TOKENS, edit).logits, expected, atol=1e-4, rtol=0)
    with pytest.raises(CircuitsError, match="runs beside"):
        run(parallel, TOKENS, edit)
    into = wiring.edges(parallel, TOKENS, OTHER, whole=True).frame["L0.mlp"]
    assert list(into.dropna().index) == ["embed"]


def test_an_mlp_that_computes_something_else_is_refused():
    model = build()
    model.add_perma_hook("blocks.1.mlp.hook_pre", lambda x, hook: x.sin())
    with pytest.raises(CircuitsError, match=r"differs .* at L1\.neurons"):
        run(model, TOKENS, patch.path("embed", "L1.mlp", OTHER))


def test_the_whole_tables_contain_those_of_the_heads():
    model = build()
    for analysis, option in [(wiring.importance, "mlps"), (wiring.edges, "whole")]:
        some = analysis(model, TOKENS, OTHER).frame
        every = analysis(model, TOKENS, OTHER, **{option: True}).frame
        assert "L1.mlp" in every.index
        assert (every.loc[some.index, some.columns] == some).all(axis=None)


def test_averaging_finds_a_part_that_depends_on_the_position_alone():
    model, tokens = build(n_layers=1), torch.zeros(4, 8, dtype=torch.long)
    model.blocks[0].mlp.W_out.data *= 100
    data = Data(tokens, model(tokens).argmax(-1))
    mean = run(model, data, ablate.mean("L0.mlp", data, where.ANSWER, pooled=True))
    for averaged, expected in [(False, 0), (True, 1 - mean.accuracy)]:
        shares = wiring.importance(model, data, data, mlps=True, averaged=averaged)
        paths = wiring.edges(model, data, data, whole=True, averaged=averaged)
        assert shares["L0.mlp", "answers changed"] == paths["L0.mlp", "logits"] == expected
    assert mean.accuracy < 1


@pytest.mark.slow
@pytest.mark.parametrize("family", ["GPT2", "Llama"])
def test_a_bridge_has_neurons_and_paths_into_mlps(family, tmp_path):
    import transformers
    from transformer_lens.model_bridge import TransformerBridge

    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 16, "vocab_size": 9}
    config = getattr(transformers, f"{family}Config")(
        **sizes, intermediate_size=12, initializer_range=0.3, bos_token_id=0, eos_token_id=0
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    words = pytest.importorskip("tokenizers")
    names = words.models.WordLevel({str(i): i for i in range(9)}, "0")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words.Tokenizer(names), bos_token="0", eos_token="0"
    ).save_pretrained(tmp_path)
    model = TransformerBridge.boot_transformers(str(tmp_path), device="cpu")
    tokens, other = TOKENS.clamp(min=1), OTHER.clamp(min=1)
    expected = run(model, tokens, patch.activation("L0.mlp", other)).logits
    for edit in (
        patch.activation("L0.neurons", other),
        patch.path(["embed", "L0H0", "L0H1"], "L0.mlp", other),
    ):
        torch.testing.assert_close(run(model, tokens, edit).logits, expected, atol=1e-4, rtol=0)
