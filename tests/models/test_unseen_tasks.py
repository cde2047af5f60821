"""The tasks on which the decompiler is measured, against their definitions in plain Python."""

import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "unseen"
DEFINITIONS = {
    "flip_flop": ("FlipFlop", lambda word: word[word.rindex("w") + 1]),
    "recall": ("Recall", lambda word: word[word.index(word[-1]) + 1]),
    "spread": ("Spread", lambda word: str(int(max(word)) - int(min(word)))),
    "first_again": ("FirstAgain", lambda word: str(word.count(word[0]) - 1)),
    "palindrome": ("Palindrome", lambda word: "yes" if word == word[::-1] else "no"),
}


@pytest.mark.parametrize("file", DEFINITIONS)
def test_a_task_is_what_its_name_says(file):
    name, answer = DEFINITIONS[file]
    task = runpy.run_path(str(FOLDER / f"{file}.py"))[name]()
    data = task.sample(200)
    words = ["".join(task.vocab.tokens[i] for i in row[1:-1]) for row in data.tokens.tolist()]
    assert [task.decode(each) for each in data.answers] == [*map(answer, words)]
