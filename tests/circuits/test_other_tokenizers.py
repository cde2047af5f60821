"""Encoders, batches without BOS, and bridges that do not say how they score."""

import pytest
import torch

from circuits import CircuitsError, Data, decompose, force, run
from circuits.model import Adapter
from tests.lens import ROWS, TOKENS, alone, bridge, tiny, with_tokenizer
from tests.reference import close

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

PROMPTS = ["w3 w4 w5 w6", "w7", "w8 w9"]


@pytest.fixture
def encoder():
    from transformers import BertTokenizer

    model = tiny("HookedEncoder", attention_dir="bidirectional")
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "##b"]
    model.tokenizer = BertTokenizer(vocab={name: i for i, name in enumerate(names)})
    return model


def test_an_encoder_reads_past_its_answer(encoder):
    rows, at = [[2, 4, 5, 6, 3], [2, 5, 4, 3]], [1, 2]
    expected = torch.stack([encoder(torch.tensor([rows[i]]))[0, at[i]] for i in range(2)])
    data = Data([rows[0], [*rows[1], 0]], answer_at=at)
    close(run(encoder, data).logits, expected)
    close(run(encoder, data[0]).logits, expected[:1])
    close(run(encoder, Data.concat([data[0], data[1]])).logits, expected)


def test_an_answer_at_a_mask_is_not_joined_to_the_last_word(encoder):
    assert Data.from_text(encoder, "[MASK] a", "b").answers.tolist() == [6]
    with pytest.raises(CircuitsError, match="Leave prepend_bos out"):
        Data.from_text(encoder, "[MASK] a", prepend_bos=False)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("asked", ["left", "right"])
@pytest.mark.parametrize("pad", ["<pad>", "<s>"])
def test_a_batch_without_bos_and_the_padded_rows_of_a_batch(side, asked, pad):
    model = with_tokenizer(tiny(), side, pad)
    for bos, rows in ((False, slice(None)), (True, slice(1, None)), (True, slice(1, 2))):
        each = [model.to_tokens(prompt, prepend_bos=bos)[0].tolist() for prompt in PROMPTS]
        batch = model.to_tokens(PROMPTS, prepend_bos=bos, padding_side=asked)
        close(run(model, batch[rows]).logits, alone(model, each[rows]))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (
            "GPTNeo",
            {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 3},
        ),
        ("GPTJ", {"rotary_dim": 4}),
    ],
)
def test_scores_and_forcing_on_a_bridge_that_does_not_say_how_it_scores(family, options):
    model, plain = bridge(family, **options)
    expected = plain(TOKENS, output_attentions=True).attentions[1][:, 1, -1]
    assert Adapter(model).scorer(1).divisor == (1 if family == "GPTNeo" else 2)
    scores = decompose.scores(model, TOKENS, "L1H1").total
    close(scores.nan_to_num(-torch.inf).softmax(-1), expected)
    out = run(model, Data(ROWS), force.attention("L1H1", force.SELF), read=["L1H1", "L1H1.v"])
    close(*(each[out.data.unpadded] for each in out.activations.values()))
