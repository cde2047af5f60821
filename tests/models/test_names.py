import json

import pytest

from circuits import CircuitsError
from models.names import vocabulary


def test_markers_are_no_symbols_and_signed_numbers_are_ordered(tmp_path):
    (tmp_path / "vocab.txt").write_text("+1\n-4\n+\nSTART\nEND\n[start]\nSEP\nstop\nend\n")
    vocab = vocabulary(tmp_path, 9, 9, special={7})
    assert vocab.symbols == ("+1", "-4", "+", "end")
    assert vocab.values == (1, -4, *[None] * 7)
    assert vocab.ranks("number")[:2] == [1, 0]


def test_outputs_of_another_number_are_not_taken_for_the_first_tokens(tmp_path, capsys):
    assert vocabulary(tmp_path, 3, 2).outputs == ("0", "1") and not capsys.readouterr().err
    (tmp_path / "vocab.txt").write_text("7\n8\n=\n")
    vocab = vocabulary(tmp_path, 3, 2)
    assert (vocab.outputs, vocab.values) == (("0", "1"), ())
    assert "outputs.txt" in capsys.readouterr().err
    (tmp_path / "outputs.txt").write_text("no\nyes\n")
    vocab = vocabulary(tmp_path, 3, 2)
    assert (vocab.tokens, vocab.outputs, vocab.values) == (("7", "8", "="), ("no", "yes"), ())
    with pytest.raises(CircuitsError, match="names 2 outputs, but the model has 1"):
        vocabulary(tmp_path, 3, 1)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a\nb\n   \n", ("a", "b")),
        ("a\r\nb\r\n \r\n\t\r\n\r\n", ("a", "b")),
        ("a\nb\n   ", ("a", "b", "<id2>")),
        ("a\nb\n \n  \n", ("a", "b", " ")),
        (" \na \nb", (" ", "a", "b")),
    ],
)
def test_blank_last_lines_name_nothing_but_a_space_can_be_a_token(tmp_path, text, names):
    (tmp_path / "vocab.txt").write_bytes(text.encode())
    assert vocabulary(tmp_path, len(names), len(names)).tokens == names


def test_names_in_json_go_by_their_ids(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"1": 3, "<bos>": 0, "0": 2}))
    vocab = vocabulary(tmp_path, 4, 4)
    assert (vocab.tokens, vocab.symbols) == (("<bos>", "<id1>", "0", "1"), ("0", "1"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("vocab.json", '{"a": 0, "b": 0}', "'b' has the id 0, as 'a' does"),
        ("vocab.json", '{"a": 4}', "the model's are 0 to 3"),
        ("vocab.json", '{"0": "a"}', "not a token's name with its id"),
        ("vocab.txt", "a\n\nb", "line 2: The line is empty"),
        ("vocab.txt", "\n", "line 1: The line is empty"),
    ],
)
def test_unclear_names_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(CircuitsError, match=message):
        vocabulary(tmp_path, 4, 4)


def test_a_second_column_is_not_taken_for_part_of_the_names(tmp_path):
    (tmp_path / "vocab.txt").write_text("a\t0\nb\t1\n")
    with pytest.raises(CircuitsError, match="second column"):
        vocabulary(tmp_path, 2, 2)
