"""The tokenizer that a folder holds is the one that is used, whatever the model's family."""

import json

import pytest
import sentencepiece
from tokenizers import ByteLevelBPETokenizer, Tokenizer, pre_tokenizers, processors
from tokenizers.models import WordLevel

import models
from tests.models.test_huggingface import GROUPED, build

WORDS = ["3", "4", "34", "*", "is", "<unk>", "<s>", "</s>"]
TEXT = "34 * 3 is 4"
CORPUS = [TEXT, "4 * 4 is 3 * 34", "is 3 is 34"] * 5


def by_word():
    tokenizer = Tokenizer(WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return tokenizer


def loaded(folder, kind):
    build(kind, **GROUPED).save_pretrained(folder)
    return models.load(folder)[0]


@pytest.mark.parametrize("declared", [None, "PreTrainedTokenizerFast", "LlamaTokenizerFast"])
@pytest.mark.parametrize("kind", ["gpt2", "qwen2"])
def test_tokenizer_json_is_used_as_it_is(tmp_path, kind, declared):
    by_word().save(str(tmp_path / "tokenizer.json"))
    if declared:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": declared}))
    model = loaded(tmp_path, kind)
    assert model.to_tokens(TEXT).tolist() == [[2, 3, 0, 4, 1]]
    assert (len(model.tokenizer), model.tokenizer.unk_token_id) == (8, 5)


def test_a_bos_that_the_tokenizer_adds_is_kept_in_a_family_without_one(tmp_path):
    own = by_word()
    own.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 6)])
    own.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text('{"bos_token": "<s>"}')
    assert loaded(tmp_path, "qwen2").to_tokens("3 * 4").tolist() == [[6, 0, 3, 1]]


def test_a_sentencepiece_model_is_not_read_as_the_familys(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_prefix=str(tmp_path / "tokenizer"),
        vocab_size=14,
        hard_vocab_limit=False,
        minloglevel=3,
    )
    own = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    assert loaded(tmp_path, "gpt2").to_tokens(TEXT).tolist() == [own.encode(TEXT)]


@pytest.mark.parametrize("special", [[], ["<|endoftext|>"]])
@pytest.mark.parametrize("whole", [False, True])
def test_byte_pairs_get_gpt2s_bos_only_if_they_have_it(tmp_path, special, whole):
    own = ByteLevelBPETokenizer()
    own.train_from_iterator(CORPUS, vocab_size=262, special_tokens=special, show_progress=False)
    own.save(str(tmp_path / "tokenizer.json")) if whole else own.save_model(str(tmp_path))
    build(vocab_size=270).save_pretrained(tmp_path)
    tokenizer = models.load(tmp_path)[0].tokenizer
    assert tokenizer.encode(TEXT) == own.encode(TEXT).ids
    assert tokenizer.bos_token == (special[0] if special else None)


def test_merges_are_not_used_by_a_family_that_splits_texts_otherwise(tmp_path, capsys):
    own = ByteLevelBPETokenizer()
    own.train_from_iterator(CORPUS, vocab_size=262, show_progress=False)
    own.save_model(str(tmp_path))
    build("llama", **GROUPED, vocab_size=270).save_pretrained(tmp_path)
    assert models.load(tmp_path)[0].tokenizer is None
    assert "save it as tokenizer.json" in capsys.readouterr().err
