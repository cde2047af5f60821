"""The tasks on which the decompiler is measured, against their definitions in plain Python."""

from itertools import accumulate, pairwise
from pathlib import Path

import pytest

from circuits.data import NO_ANSWER
from models.tasks import find_task

FOLDER = Path(__file__).parents[2] / "examples" / "unseen"
MOVES = {"down": -1, "wait": 0, "up": 1}
DEFINITIONS = {
    "argmax": lambda word: [word.index(max(word))],
    "deduplicate": lambda word: [*dict.fromkeys(word[: word.index("SEP")]), "EOS"],
    "increment": lambda word: f"{int(''.join(word), 2) + 1:012b}"[-12:],
    "lift": lambda word: accumulate(
        word, lambda floor, move: min(3, max(0, floor + MOVES[move])), initial=0
    ),
    "missing_digit": lambda word: set("01234567") - set(word),
    "rises": lambda word: [sum(a < b for a, b in pairwise(word))],
}


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.py")))
def test_a_task_is_what_its_name_says(file):
    task = find_task(str(file))
    data = task.sample(200)
    for tokens, real, answers in zip(data.tokens, data.unpadded, data.answers, strict=True):
        names = [task.vocab.tokens[token] for token in tokens[real]]
        expected = DEFINITIONS[file.stem]([name for name in names if name not in ("BOS", "ANS")])
        given = [task.vocab.outputs[answer] for answer in answers[answers != NO_ANSWER]]
        assert given == [*map(str, expected)]
