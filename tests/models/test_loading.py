import json
import os
from pathlib import Path

import pytest
import safetensors.torch
import torch

import models
from circuits import CircuitsError, run
from models.sources import locate
from tests import mock_hub
from tests.reference import close, random_model

TASK = models.UniqueCount(3, 4)
SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def folder(tmp_path):
    models.save(random_model(TASK), TASK, tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def puzzle_folder(tmp_path):
    generator = torch.Generator().manual_seed(0)
    shapes = {"tok_embed": (8, 6), "unembed": (8, 6), "layers.0.W_O": (6, 6)}
    shapes |= {f"layers.0.heads.{h}.W_{m}": (3, 6) for h in (0, 1) for m in "QKV"}
    state = {f"{name}.weight": torch.randn(s, generator=generator) for name, s in shapes.items()}
    model = {"vocab_size": 8, "d_model": 6, "n_heads": 2, "n_layers": 1, "max_seq_len": 6}
    config = {
        "model": model | {"pos_embed_type": "none"},
        "vocab": {"type": "unique_count", "num_symbols": 3, "seq_len": 4},
    }
    torch.save(state, tmp_path / "model.pt")
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.py").write_text("raise SystemExit")
    return tmp_path


def test_the_released_model_gives_its_reference_logits(released, released_source):
    path = locate(released_source) / "reference_logits.json"
    if not path.exists():
        pytest.skip("this copy of the released model has no reference_logits.json")
    rows = json.loads(path.read_text())
    tokens, logits = (torch.tensor([row[key] for row in rows]) for key in ("tokens", "logits"))
    assert (released[0](tokens)[:, -1, 12:] - logits).abs().max() < 1e-3
    assert (run(released[0], tokens).logits[:, 12:] - logits).abs().max() < 1e-3
    assert models.count_parameters(released[0]) == 9600


def test_the_puzzle_layout_against_its_own_definition(puzzle_folder):
    w = {k.removesuffix(".weight"): v for k, v in torch.load(puzzle_folder / "model.pt").items()}
    model, task = models.load(puzzle_folder)
    tokens = task.parse("abca").tokens
    x, outputs = w["tok_embed"][tokens[0]], []
    for h in (0, 1):
        q, k, v = (x @ w[f"layers.0.heads.{h}.W_{m}"].T for m in "QKV")
        outputs.append((k @ q[-1] / 3**0.5).softmax(0) @ v)
    close(
        run(model, tokens).logits[0],
        w["unembed"] @ (x[-1] + w["layers.0.W_O"] @ torch.cat(outputs)),
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"d_mlp": 5, "normalization": "LN", "positions": True, "biases": True},
        {"dtype": "float64"},
    ],
)
def test_round_trip(tmp_path, options):
    model, state = random_model(TASK, **options), torch.get_rng_state()
    models.save(model, TASK, tmp_path)
    again, task = models.load(tmp_path)
    tokens = task.sample(5).tokens
    assert task == TASK and torch.equal(again(tokens), model(tokens))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.json", "model.safetensors"]
    assert torch.equal(state, torch.get_rng_state())


def test_a_version_1_checkpoint_opens():
    model, task = models.load(SAMPLES / "checkpoint-v1")
    assert run(model, task.parse("abca", "bbbb")).predictions == ["#3", "#1"]


def test_what_a_checkpoint_cannot_hold_is_refused(tmp_path):
    model = random_model(TASK)
    model.cfg.attn_scores_soft_cap = 30.0
    with pytest.raises(CircuitsError, match="attn_scores_soft_cap=30"):
        models.save(model, TASK, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_config_with_a_bom_crlf_and_extra_keys(folder, encoding):
    config = json.loads((folder / "config.json").read_text())
    config["note"] = config["task"]["note"] = config["architecture"]["note"] = "é"
    text = json.dumps(config, indent=2).replace("\n", "\r\n")
    (folder / "config.json").write_bytes(text.encode(encoding))
    assert models.load(folder)[1] == TASK


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("embed.W_E"), "embed.W_E is missing"),
        (lambda t: t.update(extra=torch.ones(1)), "extra is not part"),
        (lambda t: t.update({"embed.W_E": torch.ones(2, 2)}), r"embed.W_E has shape \[2, 2\]"),
        (lambda t: t["unembed.W_U"].fill_(torch.nan), "unembed.W_U holds NaN"),
    ],
)
def test_bad_tensors_are_named(folder, change, message):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    change(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    with pytest.raises(CircuitsError, match=message):
        models.load(folder)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 3', "version 3, newer"),
        ('"n_heads": 3', '"n_heads": "three"', "n_heads"),
        ('"d_model": 10', '"d_model": 999999', "the limit is"),
        ('"n_symbols": 3', '"n_symbols": 4', "but its task has"),
        ('"unique-count"', '"other"', "unknown kind 'other'"),
    ],
)
def test_bad_configs(folder, old, new, message):
    path = folder / "config.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(CircuitsError, match=message):
        models.load(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_truncated_and_missing_files(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(CircuitsError, match=f"{name}.*truncated"):
        models.load(folder)
    (folder / name).unlink()
    with pytest.raises(CircuitsError, match=f"{name} is missing"):
        models.load(folder)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_cannot_run_code(puzzle_folder):
    torch.save({"x": MakesAFolder(puzzle_folder / "ran")}, puzzle_folder / "model.pt")
    with pytest.raises(CircuitsError, match="plain tensors"):
        models.load(puzzle_folder)
    assert not (puzzle_folder / "ran").exists()


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_write_leaves_the_old_checkpoint_whole(folder, monkeypatch, failure):
    before, outcomes = {p.name: p.read_bytes() for p in folder.iterdir()}, [failure, None]
    with pytest.raises(CircuitsError, match="other work"):
        models.save(random_model(TASK, 1), TASK, folder)

    def fsync(_):
        if outcome := outcomes.pop():
            raise outcome

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises((KeyboardInterrupt, CircuitsError)):
        models.save(random_model(TASK, 1), TASK, folder, overwrite=True)
    assert {p.name: p.read_bytes() for p in folder.iterdir()} == before


def test_a_folder_named_like_a_bundled_model_is_not_guessed(folder, monkeypatch):
    monkeypatch.chdir(folder.rename(folder.with_name("unique-count")).parent)
    with pytest.raises(CircuitsError, match="both a bundled model and a folder"):
        models.load("unique-count")
    assert models.load("./unique-count")[1] == TASK != models.load("bundled:unique-count")[1]


def test_the_hub_route_on_a_loopback_mock(puzzle_folder, monkeypatch):
    from huggingface_hub import close_session

    asked = set()

    def respond(url):
        asked.add(name := url.rsplit("/", 1)[1])
        known = url.startswith("/owner/counter/") and (puzzle_folder / name).exists()
        return (200, "", (puzzle_folder / name).read_bytes()) if known else (404, "", b"")

    with mock_hub.serving(respond, puzzle_folder / "cache", monkeypatch):
        assert models.load("owner/counter")[1] == TASK
        with pytest.raises(CircuitsError, match="answered 404"):
            models.load("owner/other")
    assert "model.pt" in asked and "model.py" not in asked
    assert models.load("owner/counter")[1] == TASK
    with pytest.raises(CircuitsError, match="unreachable"):
        models.load("owner/other")
    close_session()
