import random

import numpy as np
import pytest
import torch

from circuits import CircuitsError, ablate, edit, run
from circuits.shares import wilson
from models import UniqueCount, planted
from tests.reference import close, forward, random_model

TASK = UniqueCount(4, 5)
DATA = TASK.sample(20)


def test_bare_tokens_give_the_last_position_and_no_accuracy():
    model = random_model(TASK)
    out = run(model, DATA.tokens, batch_size=3)
    close(out.logits, model(DATA.tokens)[:, -1].detach())
    with pytest.raises(CircuitsError, match="no answers"):
        _ = out.accuracy


def test_the_callers_hooks_apply_and_survive_an_exception():
    model = random_model(TASK).train()
    model.add_hook("blocks.0.attn.hook_z", lambda z, hook: 2 * z)
    before = model(DATA.tokens).detach()
    tokens, weights = DATA.tokens.clone(), [w.clone() for w in model.parameters()]
    states = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()

    out = run(model, DATA)
    run(model, DATA, ablate.resample("L0.resid_pre", DATA))
    with pytest.raises(ZeroDivisionError):
        run(model, DATA, ablate.zero("L0H0"), edit("L1H0", lambda x, _: 1 / 0))

    assert out.method["evaluator"] == "hooks"
    close(out.logits, before[:, -1])
    assert torch.equal(model(DATA.tokens), before) and model.training
    assert torch.equal(tokens, DATA.tokens) and all(map(torch.equal, weights, model.parameters()))
    assert torch.equal(states[0], torch.get_rng_state()) and states[2] == random.getstate()
    assert (states[1] == np.random.get_state()[1]).all()


def test_the_callers_cache_is_not_edited():
    model = random_model(TASK)
    cache = model.add_caching_hooks()
    run(model, DATA, ablate.zero("L0H0"))
    close(cache["blocks.0.attn.hook_z"][:, :, 0], forward(model, DATA.tokens)[1]["L0H0"])


@pytest.mark.parametrize(
    "name", ["embed.W_E", "pos_embed.W_pos", "blocks.1.attn.b_V", "unembed.b_U"]
)
def test_edited_weights_take_effect_at_once(name):
    model = random_model(TASK)
    assert run(model, DATA).method["evaluator"] == "fast"
    model.get_parameter(name).data[1] += 1
    close(run(model, DATA).logits, forward(model, DATA.tokens)[0][:, -1])


def test_unusual_settings_go_through_hooks():
    model = random_model(TASK)
    model.cfg.attn_scores_soft_cap = 0.1
    close(run(model, DATA).logits, model(DATA.tokens)[:, -1].detach())


def test_a_hook_that_never_fires_raises():
    model = random_model(TASK)
    model.blocks[0].forward = lambda x, **_: x
    with pytest.raises(CircuitsError, match="never fired"):
        run(model, DATA, ablate.zero("L0H0"))


def test_nan_weights_raise_although_the_model_would_hide_them():
    model = random_model(TASK)
    model.blocks[0].attn.W_Q.data[0, 0, 0] = torch.nan
    with pytest.raises(CircuitsError, match="blocks.0.attn.W_Q holds NaN"):
        run(model, DATA)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        (torch.tensor([[0, -1]]), "id -1"),
        (torch.tensor([[0, 10]]), "id 10"),
        (torch.zeros(1, 8, dtype=torch.long), "8 positions"),
        (torch.tensor([0, 1]), r"tokens\[None\]"),
        (torch.zeros(0, 3, dtype=torch.long), "no inputs"),
    ],
)
def test_bad_tokens(tokens, message):
    with pytest.raises(CircuitsError, match=message):
        run(random_model(TASK), tokens)


def test_measurements_on_a_case_solved_by_hand():
    model, task = planted({"L1H0": "a", "L1H1": "bcd"}, TASK)
    data = task.parse("abbbb", "bbccd", "abcdd", "bbbbb")
    out = run(model, data, ablate.zero("L1H0"))
    assert out.predictions == ["#1", "#3", "#3", "#1"]
    assert (out.accuracy, out.shift(run(model, data))) == (0.5, -0.5)
    assert out.mistakes().texts() == ["abbbb", "abcdd"]
    assert out.by_answer().frame["accuracy"].to_dict() == {"#1": 1, "#2": 0, "#3": 1, "#4": 0}

    subsets = {"with a": data.containing("a"), "without a": data.without("a")}
    effects = ablate.table(model, [ablate.zero("L1H0")], subsets)
    assert effects.accuracy.frame.values.tolist() == [[1, 1], [0, 1]]
    assert effects.shift["L1H0", "with a"] == -1


def test_wilson_interval_for_50_of_100():
    assert wilson(0.5, 100) == pytest.approx((0.40383, 0.59617), abs=1e-5)
