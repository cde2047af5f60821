import json

import pytest

import models
from circuits import CircuitsError, Vocab, run, targets
from circuits.data import NO_ANSWER
from interp.explain import behaviour
from interp.explain.answers import by_answer
from interp.explain.stage import Experiment
from models.tasks.puzzles import RemainingSymbols
from models.tasks.unknown import UnknownTask

NAMES = ("<bos>", "0", "1", "2", "x")
VOCAB = Vocab(NAMES, NAMES[1:], values=(None, 0, 1, 2, None))
MODEL = models.Transformer(d_vocab=5, n_ctx=8, positions=True).create()
FIRST = '{"tokens": ["<bos>", "x"], "answer": "x"}\n'


@pytest.fixture
def read(tmp_path):
    def call(text, name="rows.jsonl", model=MODEL, task=None, **options):
        (tmp_path / name).write_bytes(text.encode())
        return models.read_task(tmp_path / name, model, task or UnknownTask(VOCAB, 8), **options)

    return call


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", lines({"tokens": ["<bos>", "1", "x"], "answers": [None, None, "2"]})),
        ("a.jsonl", lines({"tokens": [0, 2, 4], "answer": 3})),
        ("a.jsonl", '\ufeff\r\n{"id": 7, "text": "<bos> 1 x", "answer": "2"}\r\n\r\n'),
        ("a.txt", lines({"input_ids": [0, 2, 4], "answers": "2"})),
        ("a.csv", "tokens,answer\n<bos> 1 x,2\n"),
        ("a.csv", "ids,answer\n0 2 4,3\n"),
        ("a.csv", "ids,answers\n0 2 4,- - 3\n"),
        ("a.csv", "\ufeffMy rows\r\n\r\nNote; Tokens ;Answer\r\n;;\r\na, b;<bos> 1 x; 2\r\n"),
        ("a.csv", ",tokens,answers\n0,\"['<bos>', '1', 'x']\",\"[None, None, '2']\"\n"),
        ("a.tsv", "text\tanswer\n<bos> 1 x\t2"),
    ],
)
def test_every_spelling_gives_the_same_row(read, name, text):
    task = read(text, name)
    assert task.rows.tokens.tolist() == [[0, 2, 4]] and task.rows.truth.tolist() == [3]
    assert task.digest == read(lines({"ids": [0, 2, 4], "answer": 3})).digest != read(FIRST).digest


def test_answers_by_position_and_sets(read):
    task = read(FIRST + lines({"ids": [0, 1, 2], "answers": [1, None, "x"]}))
    assert task.rows.truth.tolist() == [[NO_ANSWER, 4, NO_ANSWER], [1, NO_ANSWER, 4]]
    text = FIRST.replace(': "x"}', ': ["x"]}')
    text += lines({"ids": [0, 1, 2], "answers": [["0", "x"], None, []]})
    task = read(text)
    assert [task.decode(each) for each in task.rows.truth] == [[["x"]], [["0", "x"], []]]
    assert task.sample(2).target == targets.POSITIVE_SET
    assert read(text, sets="any").sample(2).target == targets.ANY_OF


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"tokens": ["<bos>"', "not valid JSON"),
        ("3", "one object"),
        ('{"words": ["x"]}', "no input"),
        ('{"tokens": [], "answer": "x"}', "empty"),
        ('{"tokens": ["y"], "answer": "x"}', "Unknown symbol 'y'"),
        ('{"tokens": ["12"], "answer": "x"}', "not the name of one token"),
        ('{"tokens": [5], "answer": "x"}', "an id from 0 to 4, not 5"),
        ('{"tokens": [true], "answer": "x"}', "not True"),
        ('{"ids": [0], "answer": "y"}', "Unknown answer 'y'"),
        ('{"ids": [0], "answer": 1.5}', "not 1.5"),
        ('{"tokens": ["x"], "answer": 2}', "may be the output '2', or the id of '1'"),
        ('{"ids": [0, 1], "answers": ["x"]}', "1 answers for 2 tokens"),
        ('{"ids": [0]}', "no answer, though other rows have one"),
        ('{"tokens": [0,0,0,0,0,0,0,0,0], "answer": 0}', "9 tokens; the model takes 8"),
    ],
)
def test_a_bad_row_is_named_with_its_line_and_cause(read, row, cause):
    with pytest.raises(CircuitsError, match=f"rows.jsonl, line 3: .*{cause}"):
        read(f"{FIRST}\n{row}\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("tokens\n", "no rows"),
        ("x 1,2\n", "line 1: .*header"),
        ('note,tokens\n"two\nlines",x\na,x,1\n', "line 4: .*3 cells"),
        ('tokens\nx\n"x\nx\n', "line 3: This is not valid CSV"),
    ],
)
def test_a_bad_csv(read, text, cause):
    with pytest.raises(CircuitsError, match=cause):
        read(text, "rows.csv")


def test_the_models_own_answers_stand_in(read):
    text = lines({"ids": [0, 1, 2]}, {"ids": [0, 4]})
    said = MODEL(read(text).rows.tokens).argmax(-1).tolist()
    assert read(text).rows.truth.tolist() == [said[0], [*said[1][:2], NO_ANSWER]]
    assert read(text, answers_at="last").rows.truth.tolist() == [said[0][2], said[1][1]]
    assert "the model's own" in read(text).sample(1).describe()
    (finding,) = behaviour.accuracy(Experiment(MODEL, read(text), 500, 0)).findings
    assert "own stand in" in finding and "correctly" not in finding


def test_own_answers_stand_where_the_task_has_them(read):
    task = RemainingSymbols(4, 2, 3)
    model = models.Transformer(d_vocab=7, n_ctx=8).create()
    rows = read("text\nab ba\nabc cab\n", "a.csv", model, task).rows
    assert rows.answered.equal(task.parse("ab ba", "abc cab").answered)
    assert rows.target == targets.LIKELY_SET and run(model, rows).accuracy == 1


def test_samples_and_halves(read):
    words = [[0, *[symbol] * length] for length in range(1, 8) for symbol in (1, 2, 3)]
    task = read(lines(*({"ids": word, "answer": word[-1]} for word in words * 3)))
    assert sorted(task.sample(1000).texts()) == sorted(task.rows.texts())
    assert task.sample(9, 1).texts() == task.sample(9, 1).texts() != task.sample(9, 2).texts()
    for seed in range(10):
        fit, test = task.two_samples(1000, seed)
        assert len({*fit.texts(), *test.texts()}) == 2 * len(fit) == 20
        assert (fit.lengths - test.lengths).abs().max() <= 1
        assert fit.truth.equal(fit.tokens[:, 1])
    assert task.label([[0, 3, 3]]).truth.tolist() == [3]
    with pytest.raises(CircuitsError, match="Only the rows of rows"):
        task.label([[0, 3, 2]])
    with pytest.raises(CircuitsError, match="one distinct input"):
        read(FIRST * 2).two_samples(5)


def test_commands_on_a_bundled_model(cli, tmp_path):
    (tmp_path / "a.csv").write_text("input,answer\naaaaabbbbb,2\n\nabcabcabca,#4\n")
    done = cli("verify", "unique-count", "--data", "a.csv", "--json", "--strict", "--out", "out")
    assert (done.code, done.json["inputs"], done.json["wrong_by_answer"]) == (1, 2, {"#4": 1})
    assert [(c["line"], c["prediction"]) for c in done.json["counterexamples"]] == [(4, "#3")]
    assert "No other input was checked" in done.json["findings"][0]
    rows = cli("predict", "unique-count", "--data", "a.csv", "--json").json["predictions"]
    assert [(row["prediction"], row["correct"]) for row in rows] == [("#2", True), ("#3", False)]
    assert cli("verify", "unique-count", "--data", "a.csv", "--without", "c", "--strict").code == 0

    (tmp_path / "a.csv").write_text("input\naaaaabbbbb\n")
    assert cli("verify", "unique-count", "--data", "a.csv", "--out", "out").code == 2
    done = cli("verify", "unique-count", "--data", "a.csv", "--json")
    assert done.json["own_answers"] and "none can be found wrong" in done.json["findings"][0]


def test_a_small_space_is_enumerated():
    model, task = models.planted({"L1H0": "abc"}, models.UniqueCount(4, 3))
    found = behaviour.mistakes(Experiment(model, task, 500, 0)).results["search"]
    assert (found["method"]["kind"], found["inputs"], found["wrong"]) == ("exhaustive", 64, 37)


def test_charts_and_examples_stay_small():
    for task in (models.MaxOfList(150, 1), RemainingSymbols(most=16)):
        model = models.Transformer(d_vocab=task.sizes[0], n_ctx=task.n_positions).create()
        out = run(model, task.sample(500))
        assert len(json.dumps(by_answer(out))) < 3000
    assert behaviour.examples(Experiment(model, task, 500, 0)).sections
    assert behaviour._short_inputs(Experiment(model, task, 500, 0)).lengths.tolist() == [12, 12]
