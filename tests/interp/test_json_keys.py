"""Each command gives the JSON keys that its row in docs/commands.md lists."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

import models

PAGE = (Path(__file__).parents[2] / "docs" / "commands.md").read_text(encoding="utf-8")
LISTED = dict(re.findall(r"^\| `interp (\w+).*\| (.*) \|$", PAGE, re.MULTILINE))
SPEC = """
task = { name = "histogram", n_symbols = 4, length = 3 }
architecture = { mixer = "lin", d_model = 2, d_mlp = 2 }
recipe = { steps = 2 }
"""
# Some keys are only for one kind of model, so a command may take several runs.
RUNS = {
    "explain": [
        "planted --samples 500",
        *(f"{model} --samples 500 --minutes 0" for model in ("mlp", "mixer", "sum-standard")),
    ],
    "track": ["series"],
    "circuit": ["planted --edges 4"],
    "decompile": ["planted"],
    "reproduce": ["counting-logic"],
    "verify": ["planted"],
    "repair": ["planted --out out --rounds 1"],
    "predict": ["planted abc", "taskless '0 1'", "planted abc --trace"],
    "train": ["sum --out out --length 3 --steps 2"],
    "compile": ["'#a <= #b' --alphabet ab --max-length 8 --out out"],
    "sweep": ["spec.toml --dry-run", "spec.toml --out out --workers 1"],
}


def keys_of(content):
    """The document's own keys, and those of its lists' rows."""
    rows = [row for value in content.values() if isinstance(value, list) for row in value]
    return {*content, *(key for row in rows if isinstance(row, dict) for key in row)}


@pytest.mark.slow
@pytest.mark.parametrize("command", sorted({*LISTED, *RUNS}))
def test_a_command_gives_its_listed_keys(command, cli, json_of):
    model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 3), 2)
    models.save(model, task, "planted")
    models.save(model, None, "taskless")
    for step in range(2):
        models.save(model, task, f"series/checkpoint-{step}")
    models.save(replace(models.Transformer.of(model), n_layers=1, d_mlp=4).create(), task, "mlp")
    mixer = models.Mixer("lin", d_model=2, d_mlp=2)
    models.save(mixer.create(), mixer.task, "mixer")
    Path("spec.toml").write_text(SPEC)

    given = set()
    for arguments in RUNS[command]:
        if command == "reproduce":  # A study is long, and its own test runs it too.
            given |= keys_of(json_of(f"{command} {arguments}"))
        else:
            given |= keys_of(cli(command, *shlex.split(arguments), "--json").json)
    row = LISTED[command].replace("`verify`", LISTED["verify"])
    quoted = [text for text in re.findall(r"`(.*?)`", row) if not text.startswith("--")]
    assert quoted and set(re.findall(r"\w+", " ".join(quoted))) - given == set()
