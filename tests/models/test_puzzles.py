import json
import shutil

import pytest
import torch

import models
from circuits import CircuitsError, run
from models.tasks.puzzles import MaxOfNumbers, MissingSymbol, RemainingSymbols

LAYOUTS = {
    "2026-04-1a": (models.MaxOfList(), 0.98),
    "2026-04-1b": (MaxOfNumbers(), 0.85),
    "2026-09": (MissingSymbol(), 0.99),
    "2026-10": (RemainingSymbols(), 0.98),
}


@pytest.mark.parametrize(
    ("task", "text", "answer"),
    [
        (MaxOfNumbers(3), "09 41 38", ["4", "1", "EOS"]),
        (MissingSymbol(), "pbcd dpb", "c"),
        (RemainingSymbols(), "cab bca", [["a", "b", "c"], ["a", "c"], ["a"], ["EOS"]]),
    ],
)
def test_answers(task, text, answer):
    assert task.decode(task.parse(text).truth[0]) == answer
    assert task.sample(50).answered.reshape(50, -1).any(1).all()


@pytest.mark.parametrize(
    ("task", "text"),
    [(MissingSymbol(), "abcd abe"), (MissingSymbol(), "abca abc"), (RemainingSymbols(), "ab aa")],
)
def test_invalid_words(task, text):
    with pytest.raises(CircuitsError, match="not valid"):
        task.parse(text)


def test_the_rotary_layout_against_its_own_definition(tmp_path):
    generator = torch.Generator().manual_seed(0)
    shapes = {"tok_embed": (7, 8), "unembed": (7, 8), "ln_final": (8,), "blocks.0.ln_attn": (8,)}
    shapes |= {f"blocks.0.attn.W_{m}": (8, 8) for m in "QKVO"}
    w = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    torch.save({f"{name}.weight": each for name, each in w.items()}, tmp_path / "model.pt")
    sizes = {"vocab_size": 7, "d_model": 8, "n_heads": 2, "n_layers": 1, "max_seq_len": 8}
    config = {"model": sizes | {"rope_base": 50.0}, "vocab": {"num_symbols": 4}}
    (tmp_path / "config.json").write_text(json.dumps(config | {"task": {"k_min": 2, "k_max": 3}}))
    model, task = models.load(tmp_path)
    assert task == RemainingSymbols(4, 2, 3)

    tokens, functional = task.parse("abd dab").tokens, torch.nn.functional
    x = w["tok_embed"][tokens[0]]
    normed = functional.rms_norm(x, [8], w["blocks.0.ln_attn"], 1e-5)
    q, k, v = ((normed @ w[f"blocks.0.attn.W_{m}"].T).view(8, 2, 4).transpose(0, 1) for m in "QKV")
    turn = torch.exp(1j * torch.arange(8)[:, None] * 50.0 ** -torch.tensor([0, 0.5]))
    q, k = (torch.view_as_real(torch.complex(*t.chunk(2, -1)) * turn).flatten(2) for t in (q, k))
    z = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + z.transpose(0, 1).flatten(1) @ w["blocks.0.attn.W_O"].T
    logits = functional.rms_norm(x, [8], w["ln_final"], 1e-5) @ w["unembed"].T
    assert (model(tokens)[0] - logits).abs().max() < 1e-4
    with pytest.raises(CircuitsError, match=r"cannot store .*rotary"):
        models.save(model, task, tmp_path / "copy")

    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(CircuitsError, match="--data"):
        models.load(tmp_path)[1].sample(1)


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_its_reference_logits_under_any_name(external, tmp_path, name):
    source, (expected, accuracy) = external / "puzzles" / name, LAYOUTS[name]
    config = json.loads((source / "config.json").read_text()) | {"puzzle": "another"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.copyfile(source / "model.pt", tmp_path / "model.pt")
    model, task = models.load(tmp_path)
    assert task == expected and run(model, task.sample(500)).input_accuracy >= accuracy
    for row in json.loads((source / "reference_logits.json").read_text()):
        logits = run(model, [row["tokens"]]).logits[0]
        assert (logits - torch.tensor(row["logits"])).abs().max() < 1e-3
    if not isinstance(task, RemainingSymbols):
        models.save(model, task, tmp_path / "copy")
        again, same = models.load(tmp_path / "copy")
        assert same == task and again(task.sample(5).tokens).equal(model(task.sample(5).tokens))
