"""A load neither depends on the caller's global settings nor changes them."""

import logging
import tempfile
from contextlib import contextmanager

import pytest
import torch

import models
from tests.models.test_huggingface import GROUPED, TOKENS, build


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    original, folder = build("qwen2", **GROUPED), tmp_path_factory.mktemp("qwen")
    original.save_pretrained(folder)
    return folder, original(TOKENS).logits


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, float64_by_default, lambda: torch.autocast("cpu")]
)
def test_torchs_modes_do_not_reach_the_model(saved, mode):
    with mode():
        model, _ = models.load(saved[0])
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    (logits := model(TOKENS)).sum().backward()
    assert model.W_E.grad.any() and (logits - saved[1]).abs().max() < 1e-4


@pytest.mark.parametrize("word", ["Gemma-2-", "llama-65b", "wav2vec2-base"])
def test_the_temporary_folders_name_does_not_matter(saved, tmp_path, monkeypatch, word):
    (tmp_path / word).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / word))
    assert (models.load(saved[0])[0](TOKENS) - saved[1]).abs().max() < 1e-4


def test_logging_and_progress_bars_stay_as_they_were(saved, monkeypatch, capsys):
    from huggingface_hub import utils
    from transformers.utils import logging as theirs

    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(theirs, "_tqdm_active", True)
    utils.disable_progress_bars("mine")
    try:
        models.load(saved[0])
        assert utils.are_progress_bars_disabled("mine") and theirs.is_progress_bar_enabled()
    finally:
        utils.enable_progress_bars("mine")
    assert logging.root.handlers == [] and logging.root.manager.disable == logging.NOTSET
    assert not capsys.readouterr().err
