import pytest
from huggingface_hub import constants

import models
from circuits import CircuitsError

TASK = models.UniqueCount(3, 4)


@pytest.mark.parametrize("lacking", [["model.safetensors"], ["model.safetensors", "config.json"]])
def test_a_whole_older_commit_serves_when_the_newest_is_not(lacking, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", unreachable)
    cache = tmp_path / "models--owner--counter"
    old, new = (cache / "snapshots" / (letter * 40) for letter in "ab")
    models.save(*models.planted({"L1H0": "abc"}, TASK), old)
    models.save(*models.planted({"L1H0": "ab"}, models.UniqueCount(2, 4)), new)
    for name in lacking:
        (new / name).unlink()
    (cache / "refs").mkdir()
    (cache / "refs" / "main").write_text(new.name)
    assert models.load("owner/counter")[1] == TASK
    assert "cached commit aaaaaaa" in capsys.readouterr().err
    (old / "model.safetensors").unlink()
    with pytest.raises(CircuitsError, match="no cached copy"):
        models.load("owner/counter")


def unreachable(url):
    raise ConnectionError
