"""The same experiments on each backend: `python -m tests.backends DIR` under TransformerLens 3
stores weights and results there, and under 4 it checks that bridges give the same results.
"""

import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from circuits import Data, Pairs, ablate, attention, decompose, force, graph, patch, run

SIZES = {"n_layers": 2, "n_heads": 4, "d_model": 32, "d_head": 8, "n_ctx": 12, "d_vocab": 22}
GPT2_LAYERS = 3  # Its other nine have the same hooks and arithmetic.
TOKENS, OTHER = torch.randint(10, (2, 4, 12), generator=torch.Generator().manual_seed(0))


def experiments(model):
    edits = {
        "none": [],
        "zero": ablate.zero("L1H2"),
        "mean": ablate.mean(["L0H1", "L1.attn"], OTHER),
        "resample": ablate.resample("L0H3.v", OTHER),
        "patch": patch.activation("L1.resid_pre", OTHER, at=3),
        "path": patch.path("L0H0", "L1H1.k", OTHER),
        "force": force.attention(["L0H2", "L1H0"], force.PREVIOUS, fallback=force.SELF),
        "block": force.block("L1H3", keys=0, at=-1),
    }
    found = {name: run(model, TOKENS, each).logits[:, :1000] for name, each in edits.items()}
    found["padded"] = run(model, Data(TOKENS, answer_at=torch.tensor([3, 11, 5, 7]))).logits[
        :, :1000
    ]
    found["pattern"] = attention.record(model, TOKENS, of="L1H1").activations["L1H1.pattern"]
    found["attribution"] = decompose.logits(model, TOKENS, of=[1, 2])["L1H1"]
    return found | edge_experiments(model)


def edge_experiments(model):
    # Answers that the counter tells apart, and sweeps in logits: a share of a small difference
    # between large logits would magnify their rounding.
    pairs, shape = Pairs.of(model, TOKENS[:2, :5], OTHER[:2, :5], 12, 21), graph.Graph.of(model)
    sweep = partial(patch.sweep, model, pairs, relative=False)
    circuit = ~graph.Ranking.random(shape).top(20) - graph.Circuit.of(shape, ["embed -> L1H1.k"])
    ranking = graph.attribute(model, pairs, steps=1)
    small = graph.search(model, pairs, 20, method="mask", steps=2)
    sweeps = {
        "sweep": sweep(["L0H1", "L1.resid_pre"], by_position=True),
        "senders": sweep("senders", into="L1H1.k"),
        "judgement": graph.judge(model, circuit, pairs, nodes=False).table,
        "curves": graph.curves(model, graph.Ranking.random(shape, 1), pairs).kl,
    }
    found = {name: torch.tensor(each.frame.fillna(0).values) for name, each in sweeps.items()}
    found["judgement"] = found["judgement"][:, [1, 7]]
    for against in ("pairs", "means"):
        kept = run(model, pairs.clean, circuit.keep(pairs.corrupt, against))
        found[f"circuit against {against}"] = kept.logits[:, :1000]
    return found | {
        "to logits": run(model, TOKENS, patch.path("L0H0", "logits", OTHER)).logits[:, :1000],
        "difference": decompose.logit_difference(model, TOKENS, 1, 2).values,
        "lens": decompose.lens(model, TOKENS)["L0.resid_post"].logits[:, :1000],
        "gradients": torch.zeros(len(shape)).double().index_add(0, ranking.order, ranking.scores),
        "search": torch.tensor([len(small.circuit), len(small.circuit.connected())]),
    }


def native(**options):
    from transformer_lens.config import TransformerBridgeConfig
    from transformer_lens.model_bridge import TransformerBridge

    config = TransformerBridgeConfig(**SIZES, attn_only=True, normalization_type=None, **options)
    return TransformerBridge.boot_native(config, device="cpu")


def store(folder):
    from transformer_lens import HookedTransformer

    import models

    counter = models.load("unique-count")[0]
    gpt2 = HookedTransformer.from_pretrained_no_processing(
        "gpt2", device="cpu", first_n_layers=GPT2_LAYERS
    )
    results = {"native": experiments(counter), "gpt2": experiments(gpt2)}
    torch.save({"weights": counter.state_dict(), "results": results}, folder / "lens3.pt")


def check(folder):
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

    stored, counter = torch.load(folder / "lens3.pt", weights_only=True), native()
    counter.load_state_dict(convert_tl_checkpoint(stored["weights"], counter.cfg))
    gpt2 = TransformerBridge.boot_transformers(
        "openai-community/gpt2", device="cpu", hf_config_overrides={"n_layer": GPT2_LAYERS}
    )
    for name, model in {"native": counter, "gpt2": gpt2}.items():
        for key, ours in experiments(model).items():
            expected = stored["results"][name][key]
            gap, scale = float((ours - expected).abs().max()), float(expected.abs().max())
            print(f"{name} {key}: largest difference {gap:.2g} in {scale:.3g}")
            assert gap <= 1e-4 * scale


if __name__ == "__main__":
    (store if version("transformer-lens").startswith("3.") else check)(Path(sys.argv[1]))
