"""Bridges, encoders and odd HookedTransformers, against Hugging Face and plain hooks."""

import copy

import pytest
import torch

from circuits import CircuitsError, Data, ablate, decompose, force, heads, patch, run
from circuits.model import Adapter
from circuits.model.affine import Affine
from tests.lens import LENGTHS, OTHER, REAL, ROWS, TOKENS, alone, bridge, seen, tiny
from tests.reference import close

pytestmark = pytest.mark.filterwarnings("ignore")

CAPS = {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 3}
FAMILIES = {
    "GPT2": {},
    "Llama": {},
    "Gemma2": {"head_dim": 4, "sliding_window": 3, **CAPS},
    "Qwen3": {"head_dim": 4},
    "GPTNeoX": {"rotary_pct": 0.5},
    "Granite": {"residual_multiplier": 0.3, "logits_scaling": 2.0, "embedding_multiplier": 3.0},
}


@pytest.fixture(scope="module", params=FAMILIES)
def bridged(request):
    return bridge(request.param, **FAMILIES[request.param])


def test_splits_of_a_bridge_add_up_to_hugging_faces_numbers(bridged):
    model, plain = bridged
    theirs = plain(TOKENS, output_attentions=True)
    by_head = decompose.logits(model, TOKENS)
    close(by_head.total, theirs.logits[:, -1])
    by_source = decompose.sources(model, TOKENS, "L1H2")
    close(by_source.total - by_source["rest"], by_head["L1H2"])
    for layer, by in [(0, "query"), (1, "key")]:
        scores = decompose.scores(model, TOKENS, f"L{layer}H3", by=by).total
        close(scores.nan_to_num(-torch.inf).softmax(-1), theirs.attentions[layer][:, 3, -1])
    for table in (decompose.qk, decompose.ov):
        assert table(model, "L0H1", approximate=True).table.frame.shape == (20, 20)


@pytest.mark.parametrize("part", "qkv")
def test_a_path_on_a_bridge_equals_rerunning_the_receiver(bridged, part):
    """Layer 0's attention is patched for real, while its MLP is held at its own output."""
    model, z, mlp = bridged[0], "blocks.0.attn.hook_z", "blocks.0.hook_mlp_out"
    theirs, held = seen(model, OTHER, z), seen(model, TOKENS, mlp)

    def swap(x, hook):
        return torch.cat([x[:, :, :1], theirs[:, :, 1:2], x[:, :, 2:]], 2)

    name = f"blocks.1.attn.hook_{part}"
    with model.hooks(fwd_hooks=[(z, swap), (mlp, lambda x, hook: held)]):
        read = seen(model, TOKENS, name)
    # Give it to every head, and keep only the receiver's output.
    with model.hooks(fwd_hooks=[(name, lambda x, hook: read)]):
        output = seen(model, TOKENS, "blocks.1.attn.hook_z")

    def receive(x, hook):
        return torch.cat([x[:, :, :3], output[:, :, 3:]], 2)

    expected = model.run_with_hooks(TOKENS, fwd_hooks=[("blocks.1.attn.hook_z", receive)])
    close(
        run(model, TOKENS, patch.path("L0H1", f"L1H3.{part}", OTHER)).logits,
        expected[:, -1].detach(),
    )


def test_a_bridge_is_masked_on_either_side_and_has_no_dropout(bridged):
    model, plain = bridged
    expected = torch.cat([plain(torch.tensor([row])).logits[:, -1] for row in ROWS])
    left = torch.stack([row.roll(7 - int(n)) for row, n in zip(TOKENS, LENGTHS, strict=True)])
    model.train()
    try:
        close(run(model, Data(TOKENS, lengths=LENGTHS)).logits, expected)
        close(run(model, Data(left, mask=REAL.flip(1))).logits, expected)
        assert model.training
    finally:
        model.eval()


def test_forcing_keeps_to_a_bridges_window():
    model, _ = bridge("Gemma2", **FAMILIES["Gemma2"])
    forced = force.attention(["L0H0", "L1H0"], force.uniform())
    local, whole = run(
        model, TOKENS, forced, read=["L0H0.pattern", "L1H0.pattern"]
    ).activations.values()
    close(local[0, -1], [0, 0, 0, 0, 1 / 3, 1 / 3, 1 / 3])
    close(whole[0, -1], [1 / 7] * 7)
    with pytest.raises(CircuitsError, match="window"):
        run(model, TOKENS, force.attention("L0H0", 0, at=-1))


def test_an_encoder_runs_padded_and_its_normalised_stream_is_refused_by_name():
    model = tiny("HookedEncoder", attention_dir="bidirectional")
    cut = copy.deepcopy(model)
    cut.blocks[0].attn.W_O[1] = 0
    close(run(model, Data(ROWS), ablate.zero("L0H1")).logits, alone(cut))
    with pytest.raises(CircuitsError, match="first differs .* at L0.resid_post"):
        decompose.logits(model, TOKENS)
    with pytest.raises(CircuitsError, match="first differs .* at L0.resid_post"):
        run(model, TOKENS, patch.path("L0H0", "L1H0.q", OTHER))


@pytest.mark.parametrize(
    ("hook", "place"),
    [
        ("hook_embed", "L0.resid_pre"),
        ("blocks.0.ln1.hook_normalized", r"L0H0\.q"),
        ("blocks.0.attn.hook_attn_scores", r"L0H\d\.pattern"),
    ],
)
def test_an_unknown_nonlinearity_is_refused_where_it_is(hook, place):
    model = tiny()
    # The embedding's is made to depend on position, since a table could hold any other.
    model.add_hook(hook, lambda x, hook: x.cumsum(1) if x.ndim == 3 else 3 * x)
    with pytest.raises(CircuitsError, match=f"first differs .* at {place}"):
        decompose.qk(model, "L0H1", approximate=True)


def test_the_callers_hooks_for_one_batch_do_not_disturb_the_measurements():
    model, name = tiny(), "blocks.0.attn.hook_z"
    theirs = seen(model, OTHER, name)
    forced = force.attention("L1H0", force.PREVIOUS, at=-1)
    expected = run(model, TOKENS, patch.activation([f"L0H{h}" for h in range(4)], OTHER), forced)
    with model.hooks(fwd_hooks=[(name, lambda z, hook: z * 0 + theirs)]):
        close(run(model, TOKENS, forced).logits, expected.logits)
        close(decompose.logits(model, TOKENS).total, model(TOKENS)[:, -1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_decomposed(dtype):
    model = tiny(dtype=dtype)
    exact = tiny()
    exact.load_state_dict({name: w.float() for name, w in model.state_dict().items()})
    for table in (decompose.qk, decompose.ov):
        ours, theirs = (table(m, "L0H1", approximate=True).table.frame for m in (model, exact))
        close(ours.values, theirs.values, 0.03)
    close(decompose.logits(model, TOKENS).total, exact(TOKENS)[:, -1], 0.05)


def test_a_compiled_model_is_edited():
    model = tiny(n_layers=1)
    cut = copy.deepcopy(model)
    cut.blocks[0].attn.W_O[1] = 0
    compiled = torch.compile(model, backend="eager")
    close(run(compiled, TOKENS, ablate.zero("L0H1")).logits, cut(TOKENS)[:, -1])


def test_a_mean_makes_no_float64_on_the_models_device(monkeypatch):
    """Apple's GPU has none. A subclass stands for its tensors until they are moved to the CPU."""

    class OnDevice(torch.Tensor):
        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def double(self):
            raise TypeError("no float64 here")

    model = tiny()
    expected = run(model, TOKENS, ablate.mean("L0H0", OTHER)).logits
    model.add_hook("blocks.0.attn.hook_z", lambda z, hook: z.as_subclass(OnDevice))
    close(run(model, TOKENS, ablate.mean("L0H0", OTHER)).logits, expected)


def test_checking_weights_leaves_the_callers_cache_alone():
    model = tiny()
    cache = model.add_caching_hooks()
    model(TOKENS)
    before = dict(cache)
    decompose.qk(model, "L0H0", approximate=True)
    assert all(cache[name] is before[name] for name in before)


@pytest.mark.parametrize("call", [heads, lambda module: decompose.composition(module, "Q")])
def test_a_plain_module_is_pointed_to_adopt(call):
    with pytest.raises(CircuitsError, match=r"not Linear\. .* models\.adopt"):
        call(torch.nn.Linear(2, 2))


def test_an_mlps_arrangements_share_their_products(spy):
    """One for each stream and norm that it might read, however many activations are tried."""
    model, products = tiny(), spy(Affine, "__call__")
    mlp = Adapter(model).weights.mlp(0)
    assert sum(product.shape[-1] == model.cfg.d_mlp for product in products) == 2 * 3
    stream = seen(model, TOKENS, "blocks.0.hook_resid_mid")
    close(mlp(stream), seen(model, TOKENS, "blocks.0.hook_mlp_out"))
