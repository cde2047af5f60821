"""State dicts load as their authors saved them, and nothing that shapes hide is guessed."""

import argparse
import json
import os

import numpy as np
import pytest
import safetensors.torch
import torch

import models
from circuits import CircuitsError
from models.architectures.transformer import construct
from tests import modules

SIZES = {"n_layers": 2, "d_model": 8, "d_head": 4, "n_ctx": 6, "d_vocab": 5, "d_mlp": 12}
CONFIG = SIZES | {"act_fn": "gelu", "attention_dir": "bidirectional", "d_vocab_out": 3}
TOKENS = torch.tensor([[0, 3, 1, 4, 2, 2], [4, 4, 0, 1, 3, 2]])


def authors(config=CONFIG):
    return modules.stirred(construct(**config))


def written(folder, content, config=CONFIG, name="model.pt"):
    if name.endswith(".safetensors"):
        safetensors.torch.save_file(content, folder / name)
    else:
        torch.save(content, folder / name)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def prefixed(weights, prefix):
    return {prefix + name: tensor for name, tensor in weights.items()}


@pytest.mark.parametrize(
    ("name", "packed"),
    [
        ("model.pt", lambda weights, _: weights),
        ("final.safetensors", lambda weights, _: weights),
        ("pytorch_model.bin", lambda weights, _: prefixed(weights, "module._orig_mod.")),
        ("last.ckpt", lambda weights, _: {"state_dict": prefixed(weights, "model."), "epoch": 3}),
        ("run.pth", lambda weights, cfg: {"model": weights, "config": cfg, "best": weights}),
        (
            "checkpoint.pth.tar",
            lambda weights, _: {
                "run": {"model_state_dict": weights},
                "args": argparse.Namespace(lr=0.1, eps=1e-8),
                "torch": torch.__version__,
                "losses": [np.float64(0.5), np.arange(3)],
                "checkpoints": [{name: 0 * tensor for name, tensor in weights.items()}],
            },
        ),
    ],
)
def test_bare_or_inside_a_training_checkpoint(tmp_path, name, packed):
    theirs = authors()
    model, _ = models.load(written(tmp_path, packed(theirs.state_dict(), theirs.cfg), name=name))
    assert model(TOKENS).equal(theirs(TOKENS))


@pytest.mark.parametrize(
    "config",
    [
        SIZES | {"attn_only": True, "normalization_type": None, "use_attn_scale": False},
        CONFIG | {"positional_embedding_type": "rotary", "rotary_base": 50, "gated_mlp": True},
        CONFIG | {"positional_embedding_type": "shortformer", "normalization_type": "LNPre"},
        CONFIG | {"n_key_value_heads": 1, "normalization_type": "RMS"},
    ],
)
def test_a_whole_configuration_as_transformer_lens_prints_it(tmp_path, config):
    theirs = authors(config)
    dumped = json.loads(json.dumps(theirs.cfg.to_dict(), default=str))
    dumped |= {"device": "cuda:3", "seed": 7, "tokenizer_name": "nobody/nothing"}
    state = torch.get_rng_state()
    model, _ = models.load(written(tmp_path, theirs.state_dict(), dumped))
    assert model(TOKENS).equal(theirs(TOKENS)) and torch.get_rng_state().equal(state)


def test_the_layout_of_the_grokking_code(tmp_path):
    theirs = modules.stirred(modules.Einsums())
    w = theirs.w
    weights = {"embed.W_E": w["E"], "pos_embed.W_pos": w["P"], "unembed.W_U": w["U"]}
    for i in range(2):
        layer = {f"attn.W_{part}": w[part][i] for part in "QKV"}
        layer |= {"attn.W_O": torch.cat(list(w["O"][i]), 1), "attn.mask": torch.ones(12, 12).tril()}
        layer |= {"mlp.W_in": w["up"][i], "mlp.b_in": w["shift"][i], "mlp.W_out": w["down"][i]}
        weights |= prefixed(layer | {"mlp.b_out": torch.zeros(16)}, f"blocks.{i}.")
    config = {"n_layers": 2, "n_heads": 4, "d_model": 16, "d_head": 6, "n_ctx": 12, "d_mlp": 20}
    config |= {"act_fn": "relu", "normalization_type": None}
    model, _ = models.load(written(tmp_path, {"model": weights}, config))
    assert torch.allclose(model(TOKENS.repeat(1, 2)), theirs(TOKENS.repeat(1, 2)), atol=1e-3)


def test_without_a_configuration_one_is_printed_to_complete(tmp_path):
    theirs = authors()
    with pytest.raises(CircuitsError, match="config.json is missing") as refusal:
        models.load(written(tmp_path, theirs.state_dict(), config=None))
    text = str(refusal.value)
    printed = json.loads(text[text.index("{") : text.index("}") + 1])
    choices = {"act_fn": "gelu", "attention_dir": "bidirectional"}
    for choice in ({}, *({name: value} for name, value in choices.items())):
        (tmp_path / "config.json").write_text(json.dumps(printed | choice))
        with pytest.raises(CircuitsError, match="CHOOSE"):
            models.load(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(printed | choices))
    assert models.load(tmp_path)[0](TOKENS).equal(theirs(TOKENS))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"act_fn": None}, "lacks act_fn"),
        ({"attention_dir": "Causal"}, 'one of "causal", "bidirectional"'),
        ({"attn_dir": "causal"}, "not an argument.*Did you mean"),
        ({"use_attn_scale": "false"}, "use_attn_scale.*boolean"),
        ({"d_model": 4 * 10**9}, "d_model is 4000000000, but model.pt has 8"),
        ({"d_vocab_out": -1}, "d_vocab_out is 5, but model.pt has 3"),
        ({"normalization_type": None}, "ln1.w is not part of this architecture"),
        ({"attn_only": True}, "is not part of this architecture"),
        ({"use_local_attn": True}, "window_size must be specified"),
    ],
)
def test_a_configuration_that_does_not_fit_is_refused(tmp_path, changes, message):
    with pytest.raises(CircuitsError, match=message):
        models.load(written(tmp_path, authors().state_dict(), CONFIG | changes))


def test_what_the_file_shows_of_the_function_is_not_overruled(tmp_path):
    theirs = authors()
    checkpoint = {"model": theirs.state_dict(), "hyper_parameters": theirs.cfg}
    with pytest.raises(CircuitsError, match='"causal" by default, but model.pt records "bidir'):
        models.load(written(tmp_path, checkpoint, SIZES | {"act_fn": "gelu", "d_vocab_out": 3}))

    window = theirs.state_dict() | {"blocks.1.attn.mask": torch.ones(6, 6).tril().triu(-2)}
    with pytest.raises(CircuitsError, match=r"blocks\.1\.attn\.mask is not the mask"):
        models.load(written(tmp_path, window, CONFIG | {"attention_dir": "causal"}))

    rotary = CONFIG | {"positional_embedding_type": "rotary"}
    with pytest.raises(CircuitsError, match="rotary_base"):
        models.load(written(tmp_path, authors(rotary | {"rotary_base": 10}).state_dict(), rotary))


def test_several_models_are_not_chosen_among(tmp_path):
    weights, later = authors().state_dict(), modules.stirred(authors(), seed=1)
    written(tmp_path, {"model": weights, "ema": later.state_dict()})
    with pytest.raises(CircuitsError, match=r"several models \(model, ema\)"):
        models.load(tmp_path)
    written(tmp_path, later.state_dict(), name="step-2.pt")
    with pytest.raises(CircuitsError, match=r"2 weight files \(model.pt, step-2.pt\)"):
        models.load(tmp_path)
    assert models.load(tmp_path / "step-2.pt")[0](TOKENS).equal(later(TOKENS))


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.makedirs, (str(self.path),)


def test_no_stored_code_runs(tmp_path):
    content = {"model": authors().state_dict(), "hook": MakesAFolder(tmp_path / "ran")}
    with pytest.raises(CircuitsError, match=r"other than plain tensors \(os.makedirs\)"):
        models.load(written(tmp_path, content))
    assert not (tmp_path / "ran").exists()


def test_a_modules_own_state_dict_points_to_adopt(tmp_path):
    for config in (None, CONFIG):
        with pytest.raises(CircuitsError, match=r"but wte\.weight.*models\.adopt"):
            models.load(written(tmp_path, modules.Gpt().state_dict(), config))


def test_commands_take_the_folder_with_its_names(tmp_path, cli):
    theirs = authors()
    (folder := tmp_path / "theirs").mkdir()
    written(folder, theirs.state_dict())
    (folder / "vocab.txt").write_text("a\nb\nc\nd\ne\n")
    (folder / "outputs.txt").write_text("no\nmaybe\nyes\n")
    answer = ["no", "maybe", "yes"][theirs(TOKENS[:1])[0, -1].argmax()]
    for source in (folder, folder / "model.pt"):
        done = cli("predict", source, "a d b e c c", "--json")
        assert done.json["predictions"][0]["prediction"] == answer


PUBLISHED = """arena-brackets arena-cumsum arena-palindrome arena-sort arena-sum mess3 nanda-mod113
zhong-clock zhong-pizza"""


@pytest.mark.parametrize("name", PUBLISHED.split())
def test_published_models_give_their_authors_logits(external, name):
    folder = external / "canon" / name
    model, _ = models.load(folder)
    for row in json.loads((folder / "reference_logits.json").read_text()):
        logits = model(torch.tensor([row["tokens"]]))[0, row["position"]]
        assert (logits - torch.tensor(row["logits"])).abs().max() < 5e-3
