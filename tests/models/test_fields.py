"""A field's name and the vocabulary say what a file means."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
import torch

import models
from circuits import CircuitsError, Vocab, run, targets
from models.tasks.unknown import UnknownTask
from tests.lens import tiny, with_tokenizer
from tests.reference import close

NAMES = ("<bos>", "<pad>", "-", "[", "]", "x", *map(str, range(14)))  # The token "0" has id 6.
VOCAB = Vocab(NAMES, NAMES[2:], values=(*[None] * 6, *range(14)))
DIGITS = Vocab((*"0123456789", "<bos>"), tuple("0123456789"))
LETTERS = Vocab(tuple("abcdefgh"), tuple("abcdefgh"))


@pytest.fixture(scope="module")
def model():
    return tiny(n_layers=1)


@pytest.fixture
def read(tmp_path, model):
    def call(rows, vocab=VOCAB, reader=models.read_task, model=model, name="", **options):
        text = rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows))
        path = tmp_path / (name or ("a.csv" if isinstance(rows, str) else "a.jsonl"))
        path.write_text(text)
        return reader(path, model, UnknownTask(vocab, 12, model.tokenizer, pad_id=0), **options)

    return call


def spelled(data):
    """The first row as `tokens > answers`."""
    answers = [data.vocab.outputs[i] for i in data.truth[0].reshape(-1).tolist() if i >= 0]
    tokens = [data.vocab.tokens[i] for i in data.tokens[0][data.unpadded[0]]]
    return " ".join([*tokens, ">", *answers])


@pytest.mark.parametrize(
    "rows",
    [
        "tokens,answer\n10 2,3",
        'tokens,answer\n"[10, 2]",3.0\n2 2,',
        "tokens,answers\n10 2,-100 3",
        'tokens,answers\n10 2,"[nan, 3.0]"',
        "tokens,answers\n10 2,null 3",
        "tokens,answers,answer\n10 2,,3",
        "Input IDs,Label\n16 8,9",
        "tokens,answer_id\n10 2,9",
        "Tokens\n\nid,tokens,answer\n1,10 2,3\nid,tokens,answer\n2,2,2",
        '"Sums of tokens, text, and more",,\ninput,target,\n10 2,3,',
        "Sums, text, and, more\ntokens,answer\n10 2,3",
        'ids,attention_mask,answer\n"[1, 16, 8, 1]",0 1 1 0,9',
        "tokens,answer,note\n10 2,3," + "n" * (csv.field_size_limit() + 1),
        f"tokens,answer\n{np.array(['10', '2'])},3",
        f"ids,answers\n{np.array([16, 8])},{np.array([-100, 9])}",
        pd.DataFrame({"tokens": [["10", "2"]], "answers": [[None, "3"]]}).to_csv(),
        [{"ids": [16, 8, -1], "attention_mask": [True, True, False], "answers": [-100, 9, 1]}],
        [{"ids": [16, 8], "labels": 9.0}, {"ids": [8], "labels": float("nan")}],
        [{"tokens": [16, 8], "answer": "3", "label": "easy", "text": "unused"}],
    ],
    ids=lambda rows: str(rows)[:50],
)
def test_rows_as_people_save_them(read, rows):
    limit = csv.field_size_limit()
    assert spelled(read(rows).rows) == "10 2 > 3" and csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("rows", "vocab", "expected"),
    [
        ("tokens,answer\n[ x ],]", VOCAB, "[ x ] > ]"),
        ("tokens,answers\n5 - 2,null - 3", VOCAB, "5 - 2 > - 3"),
        ("tokens,answer\n0 2,7", LETTERS, "a c > h"),
        ("tokens,answer\n1 1,1", Vocab(("1", " "), ("1", " ")), "1   1 > 1"),
        ("tokens,answer\n10,1", DIGITS, "1 0 > 1"),
        ("text,answer\n10 3,1 3", DIGITS, "1 0 3 1 > 1 3"),
        ("tokens,answer\na,TRUE", Vocab(("a",), ("a",), ("false", "true")), "a > true"),
    ],
)
def test_the_vocabulary_decides(read, rows, vocab, expected):
    assert spelled(read(rows, vocab).rows) == expected


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("tokens,answer\n10 12,3\n7 14,8", "line 3: '14' is not the name .* name the field ids"),
        ("tokens,answer\n05 12,3", "line 2: '05' is not the name"),
        ("tokens,answer\n1 2,14", "line 2: No output is the number 14"),
        ([{"tokens": [10, 2], "answer": "3"}], "10 in tokens may be the token '10', or an id"),
        ([{"tokens": ["<bos>", 3], "answer": "3"}], "3 in tokens may be the token '3'"),
        ([{"tokens": ["<bos>", 15], "answer": "3"}], "mixes names and numbers"),
        ([{"tokens": [1.0, 15.0], "answer": "3"}], "decimal numbers"),
        ("tokens,answers\n5 - 2,- - 3", "'-' may be the output of that name"),
        ("prompt,tokens,answer\nx x,2,3", "Both tokens and prompt may be the input"),
        ("tokens,answer,Answer\n1,2,3", "line 1: Two columns are answer"),
        ("Prompt\ntext\nx", "line 2: Both this line and line 1 name columns"),
        ("text\nx,", "line 2: .*2 cells under a header of 1"),
        ("ids\n[7 8 ... 9]", "shortened"),
        ("tokens,gold\n1 2,3", "'gold' may hold the answers"),
        ("tokens,label,target\n1 2,3,3", "Both label and target"),
        ([{"ids": [7, 8], "labels": [-100, 8]}], "shifted or not"),
        ([{"ids": [7, 8], "answers": [8, 9], "loss_mask": [0, 1]}], "'loss_mask' may say which"),
        ([{"ids": [7, 8], "answer": 9, "answer_pos": 0}], "'answer_pos' may say which"),
        ([{"ids": [7, 8, 9], "attention_mask": [1, 0, 1]}], "a 0 between real tokens"),
        ([{"ids": [7, 8, 9], "attention_mask": [1, 1]}], "for each of the 3 tokens"),
        ([{"ids": [7, 8, 1], "answer": 9}], "padded with <pad>"),
        ("ids,length,answer\n7 8 6 6,2,9", "padded beyond its length of 2"),
        ([{"ids": [0, 0, 7]}], "padded with <bos>"),
        ([{"ids": [7], "answer": 9}, {"ids": [8], "answer": [9]}], "Line 2 has a set.*--sets"),
    ],
)
def test_what_stays_ambiguous_is_refused(read, rows, cause):
    with pytest.raises(CircuitsError, match=cause):
        read(rows)


def test_options_settle_what_was_ambiguous(read):
    assert read("tokens,label,gold\n1 2,easy,3", answers_at="last").own_answers
    mixed = [{"ids": [7], "answer": 9}, {"ids": [8], "answer": [9]}]
    assert read(mixed, sets="any").rows.target == targets.ANY_OF
    kept = read([{"ids": [7, 1], "attention_mask": [1, 1], "answer": 9}])
    assert spelled(kept.rows) == "1 <pad> > 3"


def test_an_array_of_rows_has_lines_too(read):
    text = json.dumps([{"tokens": ["1"], "answer": "2"}] * 2, indent=1)
    assert read(text, name="a.json").lines == [2, 8]
    for broken, cause in ((text[:-1], "never closed"), (text * 2, "more text"), ("[]", "no rows")):
        with pytest.raises(CircuitsError, match=cause):
            read(broken, name="a.json")


def test_files_for_a_tokenizer(read):
    model = with_tokenizer(tiny(n_layers=1))
    model.tokenizer.add_tokens([","])
    names = (*model.tokenizer.convert_ids_to_tokens(list(range(20))),)
    with pytest.raises(CircuitsError, match="gives 'w3,' the id 20"):  # The comma is not cut off.
        read("text\nw3,\n", Vocab(names, names), model=model, name="a.tsv")
    with pytest.raises(CircuitsError, match="Some rows are texts"):
        read([{"text": "w3"}, {"ids": [3]}], Vocab(names, names), model=model)
    with pytest.raises(CircuitsError, match="numbers in answer end in .0"):
        read("text,answer\nw3,4.0\nw4,\n", Vocab(names, names), model=model)
    rows = read([{"text": "w3", "answer_id": 4}], Vocab(names, names), model=model).rows
    assert spelled(rows) == "<s> w3 > w4"


@pytest.mark.parametrize(
    "text",
    [
        "clean,corrupt,right,wrong\n0110,0111,1,0",
        "prompt,corrupt_prompt,label,incorrect\n0110,0111,1,0",
        "Clean Tokens,Corrupted Tokens,answer,wrong_id\n0 1 1 0,['0' '1' '1' '1'],1,0",
        "clean_ids,corrupt_ids,attention_mask,right,wrong\n0 1 1 0 9,0 1 1 1 9,1 1 1 1 0,1,0",
    ],
)
def test_pairs_under_other_names(read, text):
    pairs = read(text, DIGITS, models.read_pairs)
    assert (spelled(pairs.clean), spelled(pairs.corrupt)) == ("0 1 1 0 > 1", "0 1 1 1 > 1")
    assert pairs.wrong.tolist() == [0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prompt,patched\n1 2,1 3\n2 2,2 3", "'patched' may hold each input's twin"),
        ("clean,corrupt,gold\n1 2,1 3,2", "rename it to right"),
        ("clean,corrupt\n1 2,1 14", "line 2: '14' is not the name"),
    ],
)
def test_pairs_are_never_guessed(read, text, cause):
    with pytest.raises(CircuitsError, match=cause):
        read(text, reader=models.read_pairs)


def test_a_classifiers_file_is_answered_where_it_answers(read):
    model = tiny(n_layers=1, attention_dir="bidirectional")
    model.answer_at = 0
    for rows in ([{"ids": [0, 7, 1], "answer": 9}], [{"ids": [0, 7, 1]}]):
        data = read(rows, model=model).rows
        close(run(model, data).logits, model(data.tokens)[:, 0])
    assert data.truth.equal(model(data.tokens)[:, 0].argmax(-1))
    with pytest.raises(CircuitsError, match="line 1: This model answers only at position 0"):
        read([{"ids": [0, 7], "answers": [9, 9]}], model=model)
    with pytest.raises(CircuitsError, match="Leave --answers-at out"):
        read([{"ids": [0, 7]}], model=model, answers_at="every")


def test_predict_reads_a_classifier_where_it_answers(cli, monkeypatch):
    model = tiny(n_layers=1, attention_dir="bidirectional", d_vocab=8)
    model.answer_at = 0
    monkeypatch.setattr(models, "load", lambda *_: (model, UnknownTask(LETTERS, 12)))
    (said,) = cli("predict", "unique-count", "abc", "--json").json["predictions"]
    logits = model(torch.tensor([[0, 1, 2]]))[0, 0]
    close(torch.tensor([*said["logits"].values()]), logits.topk(5).values)


def test_one_line_says_how_a_file_was_read(read, capsys):
    read("id,tokens,answer,no\x1bte\n1,1 1,,\n2,10 2,3,a\n")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Read 1 row of ") and line.endswith(
        "a.csv: tokens as names, answer as the answer; not read: id, no\\x1bte; "
        "left out for no answer: 1, from line 2. Line 3: 10 2 → 3 (at position 1)"
    )
    read("clean,corrupt,right,wrong\n1 2,1 3,4,5", reader=models.read_pairs)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("Line 2: 1 2 → 4 (at position 1), not '5'; against 1 3")


ROW = {"clean": "1 2", "corrupt": "1 3", "tokens": "1 2"}
FILES = {
    "a.csv": "clean,corrupt,tokens\n" + "1 2,1 3,1 2\n" * 3 + '"',
    "a.jsonl": f"{json.dumps(ROW)}\n" * 3 + "{",
    "a.json": json.dumps([ROW] * 3, indent=0)[:-1] + ",{",
}


@pytest.mark.parametrize("reader", [models.read_task, models.read_pairs])
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("limit", "cause"), [("ROWS", "limit of 2"), ("CELLS", "and 2 cells")])
def test_too_many_rows_are_refused_before_the_rest_is_read(
    read, monkeypatch, reader, name, limit, cause
):
    """Each file's end is broken, which shows that it is never reached."""
    monkeypatch.setattr(f"models.datafile.records.MAX_{limit}", 2)
    with pytest.raises(CircuitsError, match=cause):
        read(FILES[name], reader=reader, name=name)


def test_other_limits(read, monkeypatch):
    monkeypatch.setattr("circuits.data.examples.MAX_SET_ENTRIES", 19)
    with pytest.raises(CircuitsError, match="limit of 19 entries"):
        read([{"ids": [7], "answer": [9]}])
    monkeypatch.setattr("circuits.data.encoder.MAX_CHARACTERS", 4)
    for text in ("ids\n7 7 7", "ids,answers\n7,9 9 9"):
        with pytest.raises(CircuitsError, match="line 2: .*5 characters"):
            read(text)
    monkeypatch.setattr("models.datafile.records.MAX_CELLS", 5)
    with pytest.raises(CircuitsError, match="2 lines of 3 columns"):
        read("ids,a,b\n7\n")
