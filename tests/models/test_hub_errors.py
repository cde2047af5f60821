"""What the Hub answers, from a mock on loopback."""

from types import SimpleNamespace

import pytest
from huggingface_hub import close_session, constants

import models
from circuits import CircuitsError
from tests import mock_hub
from tests.models.test_huggingface import NAMES, build


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves `files` as every repository. `errors` gives some of them a status and a code."""
    state = SimpleNamespace(files=tmp_path / "files", errors={}, asked=[])
    build().save_pretrained(state.files)
    (state.files / "vocab.txt").write_text("\n".join(NAMES))

    def respond(url):
        state.asked.append(name := url.rpartition("/")[2])
        path = state.files / name
        usual = (200, "") if path.exists() else (404, "EntryNotFound")
        status, code = state.errors.get(name, usual)
        return status, code, path.read_bytes() if status == 200 else b""

    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with mock_hub.serving(respond, tmp_path / "cache", monkeypatch):
        yield state
        close_session()


@pytest.mark.parametrize("name", ["vocab.txt", "adapter_config.json", "model.safetensors"])
@pytest.mark.parametrize("status", [403, 503])
def test_an_error_is_not_a_missing_file_then_or_offline(hub, monkeypatch, name, status):
    hub.errors[name] = status, ""
    with pytest.raises(CircuitsError, match=f"its {name} could not .* answered {status}"):
        models.load("owner/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(CircuitsError, match="no cached copy"):
        models.load("owner/tiny")


def test_a_whole_copy_serves_while_the_hub_fails(hub, tmp_path, monkeypatch, capsys):
    models.load("owner/tiny")
    hub.errors = dict.fromkeys(hub.asked, (503, ""))
    assert models.load("owner/tiny")[1].vocab.tokens == tuple(NAMES)
    # Other programs cache the weights without asking for the names.
    next(tmp_path.glob("cache/*/snapshots/*/vocab.txt")).unlink()
    with pytest.raises(CircuitsError, match=r"vocab\.txt could not be fetched"):
        models.load("owner/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    models.load("owner/tiny")
    assert "does not tell whether it has vocab.txt." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("adapter_config.json", "{}", "beside its base model"),
        ("config.json", '{"d_model": 8, "n_layers": 1}', "hf download owner/tiny --local-dir"),
    ],
)
def test_what_is_refused_is_not_downloaded(hub, name, text, message):
    (hub.files / name).write_text(text)
    with pytest.raises(CircuitsError, match=message):
        models.load("owner/tiny")
    assert "model.safetensors" not in hub.asked


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, "GatedRepo"), "gated. Ask for access"),
        ((404, "RepoNotFound"), "for a private model, log in"),
        ((404, "EntryNotFound"), "A state dict is not fetched"),
    ],
)
def test_a_refusal_gives_the_hubs_reason(hub, answer, message):
    hub.errors["config.json"] = answer
    with pytest.raises(CircuitsError, match=message):
        models.load("owner/tiny")


def test_faults_on_this_side_are_not_the_hubs(hub, monkeypatch):
    with pytest.raises(CircuitsError, match="no valid Hugging Face Hub id"):
        models.load("owner/two--dashes")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.files / "vocab.txt"))
    with pytest.raises(CircuitsError, match=r"the cache, .*vocab\.txt, cannot be written"):
        models.load("owner/tiny")
