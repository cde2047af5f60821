"""Text becomes the same ids in `Data`, in `Pairs`, in a file and in a task."""

import json

import pandas as pd
import pytest
import torch

import models
from circuits import CircuitsError, Data, Pairs
from circuits.data.naming import vocab_of
from models.tasks.unknown import UnknownTask
from tests.lens import tiny

SPECIAL = ["<s>", "</s>", "<unk>"]
WORDS = [*SPECIAL, "red", "fox", "ran", "7", "4"]
PIECES = [*SPECIAL, *"▁abc", "▁a", "▁b", "▁ab", "bc"]


def reading(template=None, pieces=False, direction="causal", unknown="<unk>", **declared):
    """A model whose tokenizer has whole words, or pieces that mark where a word starts."""
    from tokenizers import Tokenizer, decoders, pre_tokenizers, processors
    from tokenizers.models import BPE, WordLevel
    from transformers import PreTrainedTokenizerFast

    ids = {name: i for i, name in enumerate(PIECES if pieces else WORDS)}
    merges = [("▁", "a"), ("▁", "b"), ("▁a", "b"), ("b", "c")]
    inner = Tokenizer(BPE(ids, merges) if pieces else WordLevel(ids, unknown))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if pieces:
        inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        inner.decoder = decoders.Metaspace(prepend_scheme="first")
    inner.add_special_tokens(SPECIAL)
    if template:
        marks = [("<s>", 0), ("</s>", 1)]
        inner.post_processor = processors.TemplateProcessing(template, special_tokens=marks)
    declared = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"} | declared
    model = tiny(attention_dir=direction, n_layers=1)
    model.tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=inner, **{key: name for key, name in declared.items() if name}
    )
    return model


def task_of(model):
    return UnknownTask(vocab_of(model.tokenizer, 20), 12, model.tokenizer)


@pytest.fixture(params=["data", "file", "pairs", "file of pairs"])
def scored(request, tmp_path):
    """The tokens of a prompt followed by that of its answer, by one of the ways in."""

    def call(model, prompt, answer):
        path = tmp_path / "rows.jsonl"
        twin = prompt.replace("fox", "red").replace("a b", "b b")
        if request.param == "data":
            data = Data.from_text(model, [prompt], [answer])
        elif request.param == "pairs":
            data = Pairs.of(model, [prompt], [twin], right=[answer]).clean
        elif request.param == "file":
            path.write_text(json.dumps({"text": prompt, "answer": answer}))
            data = models.read_task(path, model, task_of(model)).rows
        else:
            path.write_text(json.dumps({"clean": prompt, "corrupt": twin, "right": answer}))
            data = models.read_pairs(path, model, task_of(model)).clean
        ids = [*data.tokens[0].tolist(), int(data.truth[0])]
        return " ".join(model.tokenizer.convert_ids_to_tokens(ids))

    return call


@pytest.mark.parametrize(
    ("options", "prompt", "expected"),
    [
        ({}, "red fox", "<s> red fox ran"),
        ({}, "<s> red fox", "<s> red fox ran"),
        ({}, "red fox ", "<s> red fox ran"),
        ({}, "<unk> fox", "<s> <unk> fox ran"),
        ({"bos_token": None}, "red fox", "red fox ran"),
        ({"template": "<s> $A </s>"}, "red fox", "<s> red fox ran"),
        ({"template": "<s> $A </s>"}, "<s> red fox </s>", "<s> red fox </s> ran"),
        ({"template": "</s> $A"}, "red fox", "</s> red fox ran"),
        ({"template": "<s> $A", "bos_token": None, "eos_token": None}, "fox", "<s> fox ran"),
        ({"template": "<s> $A </s>", "direction": "bidirectional"}, "fox", "<s> fox </s> ran"),
    ],
)
def test_a_prompt_is_framed_once(scored, options, prompt, expected):
    assert scored(reading(**options), prompt, " ran") == expected


def test_pieces_spell_the_prompt_and_its_answer(scored):
    model = reading(pieces=True)
    assert scored(model, "a b", " ab") == "<s> ▁a ▁b ▁ab"
    assert scored(model, "a b", "a") == "<s> ▁a ▁b a"
    for prompt, answer in (("a b ", "ab"), ("a b a", "b")):
        with pytest.raises(CircuitsError, match="ends inside a token of its answer"):
            scored(model, prompt, answer)


@pytest.mark.parametrize(
    ("options", "prompt", "answer", "cause"),
    [
        ({}, "red fox", " flew", "does not know every word of ' flew'"),
        ({}, "<unk> blue fox", " ran", "does not know every word"),
        ({"unk_token": None}, "blue fox", " ran", "does not know every word"),
        ({"unknown": "absent"}, "blue fox", " ran", "cannot read 'blue fox'"),
        ({"pieces": True}, "a bz", " a", "does not know the 'z'"),
        ({}, "red fox", 4, "The answer 4 may be a text"),
    ],
)
def test_what_a_tokenizer_would_misread_is_refused(scored, options, prompt, answer, cause):
    with pytest.raises(CircuitsError, match=cause):
        scored(reading(**options), prompt, answer)


def test_the_caller_may_choose_bos():
    model = reading("<s> $A")
    assert Data.from_text(model, "fox", prepend_bos=False).tokens.tolist() == [[4]]
    assert task_of(model).parse("fox", "<s>").tokens.tolist() == [[0, 4], [0, 0]]
    model.cfg.default_prepend_bos = False
    assert Data.from_text(model, "fox").tokens.tolist() == [[4]]
    assert Data.from_text(model, "fox", prepend_bos=True).tokens.tolist() == [[0, 4]]
    with pytest.raises(CircuitsError, match="has no BOS"):
        Data.from_text(reading(bos_token=None), "fox", prepend_bos=True)


def test_columns_of_a_table_and_ids_as_a_tensor():
    table = pd.DataFrame({"prompt": ["red", "red fox"], "answer": ["fox", "ran"]}, index=[5, 2])
    data = Data.from_text(reading(), table.prompt, table.answer)
    assert data.truth.tolist() == [4, 5]
    assert Data.from_text(reading(), table.prompt, data.truth).truth.equal(data.truth)
    assert Data.from_text(reading(), "red", torch.tensor(4)).truth.tolist() == [4]


def test_a_model_that_reads_ahead_is_not_shown_its_answer():
    with pytest.raises(CircuitsError, match="would read ahead"):
        Data.from_text(reading(direction="bidirectional"), "red", " fox ran")


def test_too_much_text_is_refused_before_it_is_split(scored, monkeypatch):
    model = reading()
    monkeypatch.setattr("circuits.data.examples.MAX_CELLS", 2)
    with pytest.raises(CircuitsError, match="limit is 2 rows × tokens"):
        scored(model, "red fox", " ran")
    monkeypatch.setattr("circuits.data.encoder.MAX_CHARACTERS", 6)
    monkeypatch.setattr(type(model.tokenizer), "encode", None)
    with pytest.raises(CircuitsError, match="has 7 characters; the limit is 6"):
        scored(model, "red fox", " ran")
