"""Settings that act only on inputs longer than the 512 tokens whose logits a load compares."""

import pytest
import torch

import models
from circuits import CircuitsError
from models.huggingface import convert
from tests.models.test_huggingface import GROUPED, build

LONG = GROUPED | {"max_position_embeddings": 640, "num_attention_heads": 2}
LATE_WINDOW = {"use_sliding_window": True, "sliding_window": 530, "max_window_layers": 1}
LATE_NEO = {"attention_types": [[["global", "local"], 1]], "window_size": 530}
TOKENS = torch.randint(8, (1, 640), generator=torch.Generator().manual_seed(2))


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **settings}}


def llama3(trained):
    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    return rope("llama3", factor=2.0, original_max_position_embeddings=trained, **bands)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("qwen2", LATE_WINDOW),
        ("qwen3", LATE_WINDOW | {"head_dim": 8}),
        ("gpt_neo", LATE_NEO),
        ("llama", {"sliding_window": 530, "attention_chunk_size": 530}),  # Llama reads neither.
        ("gpt_neox", rope("linear", factor=3.0)),
        ("llama", rope("dynamic", factor=3.0)),
        ("qwen2", rope("yarn", factor=2.0, original_max_position_embeddings=320)),
        ("mistral", llama3(320)),
    ],
)
def test_the_whole_context_gives_hugging_faces_logits(tmp_path, kind, settings):
    original = build(kind, **LONG | settings)
    original.save_pretrained(tmp_path)
    with torch.no_grad():
        assert (models.load(tmp_path)[0](TOKENS) - original(TOKENS).logits).abs().max() < 1e-4


@pytest.mark.parametrize(("trained", "changed"), [(600, "long_factor"), (4, "short_factor")])
def test_angles_that_depend_on_the_inputs_length_are_refused(tmp_path, trained, changed):
    factors = {"short_factor": [1.0] * 4, "long_factor": [1.0] * 4, changed: [1.0, 1.0, 1.0, 1.1]}
    length = {"original_max_position_embeddings": trained}
    settings = rope("longrope", attention_factor=1.0, **factors, **length) | length
    build("phi3", **LONG | settings).save_pretrained(tmp_path)
    with pytest.raises(CircuitsError, match=r"rotary angles.*'longrope'"):
        models.load(tmp_path)


@pytest.mark.parametrize(("kind", "settings"), [("qwen2", LATE_WINDOW), ("gpt_neo", LATE_NEO)])
def test_a_window_that_is_one_too_wide_is_seen(tmp_path, monkeypatch, kind, settings):
    build(kind, **LONG | settings).save_pretrained(tmp_path)
    right = convert.lens_options
    monkeypatch.setattr(convert, "lens_options", lambda *args: right(*args) | {"window_size": 531})
    with pytest.raises(CircuitsError, match=r"640 positions, layer 1 differs .* attention mask"):
        models.load(tmp_path)


@pytest.mark.parametrize(("own", "offered"), [(2100, 2100), (100_000, 4096)])
def test_the_context_is_the_models_own_up_to_a_limit(tmp_path, own, offered):
    build("mistral", **GROUPED, max_position_embeddings=own).save_pretrained(tmp_path)
    assert models.load(tmp_path)[0].cfg.n_ctx == offered
