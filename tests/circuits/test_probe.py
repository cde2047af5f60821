import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

import models
from circuits import CircuitsError, Data, ablate, plot, probe, run
from circuits.probe import regression
from circuits.probe.splits import HeldOut
from circuits.probe.values import as_values
from circuits.program import POSITION, TOKEN, key, pick, variable
from tests.probed import CAPITAL, LETTER, VOCAB, by_hook, holder, inputs

FIRST = pick(TOKEN, key(POSITION).eq(0))


@pytest.fixture(scope="module")
def model():
    return holder()


@pytest.fixture(scope="module")
def data():
    return inputs()


@pytest.fixture(scope="module")
def code(model, data):
    return probe.fit(model, data, data.tokens[:, 0], "L0H0", at="=", name="letter")


def head(model, tokens, *interventions):
    return run(model, tokens, *interventions, read="L0H0").activations["L0H0"][:, -1]


def test_a_planted_variable_is_read_and_one_that_the_site_lacks_is_not(model, data, code):
    assert (code.classes, code.score, code.chance) == ((0, 1, 2, 3), 1.0, 0.25)
    assert torch.allclose(code.vectors[:, LETTER], torch.eye(4).double() - 0.25, atol=1e-5)
    assert code.by_value()["2", "read rightly"] == 1
    absent = probe.fit(model, data, data.tokens[:, 2] > 8, "L0H0")  # True on 80%.
    assert absent.interval[0] < 0.5 < absent.interval[1]
    assert "untrained twin" in repr(code)


def test_a_function_of_the_token_scores_by_what_the_site_holds(model, data):
    odd = data.tokens % 2 == 1
    assert probe.fit(model, data, odd, "L0.resid_pre").score == 1
    assert probe.fit(model, data, odd, "L0H0.v", at=[2, 3]).score == 0.5  # Digits give zeros.
    # The site holds another function of the token, which is of some help and no more.
    partly = holder()
    partly.blocks[0].attn.W_V[0, 7:12, 7] = 1
    assert 0.5 < probe.fit(partly, data, odd, "L0H0.v", at=[2, 3]).score < 0.7


def test_a_function_of_the_position_scores_by_what_the_site_holds(model, data):
    assert probe.fit(model, data, POSITION.eq(2), "L0.resid_pre", at=[2, 3]).score < 0.6
    assert probe.fit(model, data, POSITION.eq(2), "L0H0", at=[2, 3]).score == 1


def test_the_token_takes_its_own_effect_from_a_variable_that_goes_with_it(model, data):
    noisy = (data.tokens[:, 2] > 11) ^ (data.tokens[:, 3] == 7)
    code = probe.fit(model, data, noisy, "L0.resid_pre", at=2)
    assert code.score > 0.8
    assert code.vectors.abs().max() < 1e-3


@pytest.mark.parametrize(
    "form",
    [
        lambda letters: letters.tolist(),
        lambda letters: letters.numpy().astype(np.uint8),
        lambda letters: np.array(list("abcd"))[letters],
        lambda letters: [[None] * 4 + ["abcd"[letter]] for letter in letters],
        lambda letters: letters[:, None].expand(-1, 5),
        lambda letters: letters.float() * 1e-5,
        lambda letters: one_hot(letters).float().tolist(),
        lambda letters: one_hot(letters)[:, None].expand(-1, 5, -1).double(),
    ],
)
def test_values_in_any_form_are_fitted_set_and_read(model, data, form):
    code = probe.fit(model, data, form(data.tokens[:, 0]), "L0H0", at=4)
    assert code.score == pytest.approx(1)
    other = inputs(40, seed=1)
    own, new = other.tokens[:, 0], (other.tokens[:, 0] + 1) % 4
    moved = head(model, other.tokens, code.set(form(new))) - head(model, other.tokens)
    if code.classes or len(code.vectors) > 1:
        assert torch.allclose(moved[:, LETTER], (one_hot(new) - one_hot(own)).float(), atol=0.01)
    else:
        assert torch.allclose(moved.double(), (new - own)[:, None] * 1e-5 * code.vectors, atol=1e-4)
    unmoved = head(model, other, code.set(code.read(model, other)))
    assert torch.allclose(unmoved, head(model, other), atol=1e-6)


def test_integers_are_classes_unless_said_otherwise(model, data):
    letters = data.tokens[:, 0]
    assert probe.fit(model, data, letters, "L0H0", kind="number").classes is None
    assert probe.fit(model, data, letters / 2, "L0H0", kind="class").classes == (0, 0.5, 1, 1.5)


def test_an_expression_is_fitted_and_set_on_bare_tokens(model, data):
    code = probe.fit(model, data, variable("letter", FIRST, where=TOKEN.eq("=")), "L0H0")
    assert (code.name, code.classes) == ("letter", tuple("abcd"))
    assert code.read(model, data.tokens[:9]).tolist() == [t[0] for t in data[:9].texts()]
    assert run(model, data.tokens, code.set("c")).predicted.unique().tolist() == [2]
    assert run(model, data.tokens, code.set(FIRST)).predicted.equal(data.answers)


def test_an_expression_is_set_wherever_it_has_a_value_on_longer_inputs_too(model, data):
    previous = pick(TOKEN, key(POSITION).eq(POSITION - 1))
    code = probe.fit(model, data, previous, "L0H0")
    longer = torch.cat([data.tokens, data.tokens[:, :2]], 1)
    assert [value is None for value in code.read(model, longer)[0]] == [True] + [False] * 6


def test_setting_equals_a_plain_hook_on_every_evaluator(model, code):
    tokens, new = inputs(50, seed=2).tokens, torch.arange(50) % 4

    def change(z):
        z[:, LETTER] = one_hot(new).float()

    expected = by_hook(model, tokens, change)
    for evaluator, options in (
        ("fast", {}),
        ("dense", {"read": "L0H1"}),
        ("hooks", {"fast": False}),
    ):
        out = run(model, tokens, code.set(new), batch_size=7, **options)
        assert out.method["evaluator"] == evaluator
        assert torch.allclose(out.logits, expected, atol=1e-4)


def test_setting_works_on_the_token_tables(counter):
    model, task = counter
    data = task.sample(200, seed=0)
    for site, at in (("L1H2", "ANS"), ("L0H1", 3)):
        has_b = data.holds("b").any(1)
        setting = probe.fit(model, data, has_b, site, at=at).set(~has_b)
        out, hooked = run(model, data, setting), run(model, data, setting, fast=False)
        assert out.method["evaluator"] == "fast"
        assert torch.allclose(out.logits, hooked.logits, atol=1e-3)
        assert not torch.allclose(out.logits, run(model, data).logits, atol=1e-3)


def test_setting_reads_what_earlier_interventions_left(model, data, code):
    out = run(model, data, ablate.resample("L0H0", inputs(seed=3)), code.set(1))
    assert out.predicted.unique().tolist() == [1]


def test_a_joint_fit_leaves_the_other_variable_alone(model):
    data = inputs(together=0.7)
    letter, capital = data.tokens[:, 0], data.tokens[:, 1]
    codes = probe.fit_jointly(model, data, {"letter": letter, "capital": capital}, "L0H0")
    alone = probe.fit(model, data, letter, "L0H0")
    before = head(model, data)[:, CAPITAL]
    assert torch.allclose(head(model, data, codes["letter"].set(0))[:, CAPITAL], before, atol=1e-4)
    assert not torch.allclose(head(model, data, alone.set(0))[:, CAPITAL], before, atol=0.1)
    both = head(model, data, codes["letter"].set(0), codes["capital"].set(6))
    assert torch.allclose(both, torch.tensor([1.0, 0, 0, 0, 0, 0, 1, 0]), atol=1e-4)
    with pytest.raises(CircuitsError, match="odd follows from letter"):
        probe.fit_jointly(model, data, {"letter": letter, "odd": letter % 2}, "L0H0")


def test_no_value_leaves_an_input_alone_and_later_changes_do_not_reach_it(model, data, code):
    new = [3, None] * 5
    setting = code.set(new)
    new[0] = 0
    predicted = run(model, data[:10], setting).predicted
    assert (predicted[::2] == 3).all()
    assert predicted[1::2].equal(data.answers[1:10:2])


def test_answer_positions_are_remembered_for_bare_tokens(model, data):
    answers = torch.full_like(data.tokens, -100).index_fill(1, torch.tensor([3]), 0)
    code = probe.fit(model, Data(data.tokens, answers, VOCAB), data.tokens[:, 0], "L0H0")
    z = [run(model, data.tokens, e, read="L0H0").activations["L0H0"] for e in ([], code.set(0))]
    assert (z[0] != z[1]).any(2).any(0).tolist() == [False, False, False, True, False]


def test_padding_on_either_side_changes_nothing(model, data):
    left = torch.arange(len(data)) % 2 == 0
    tokens = torch.cat([data.tokens, data.tokens[:, :2] * 0], 1)
    mask = (torch.arange(7) < 5).expand(len(data), -1)
    tokens, mask = (x.roll(2, 1).where(left[:, None], x) for x in (tokens, mask))
    rows = [[None] * 4 + [letter] for letter in data.tokens[:, 0].tolist()]
    padded = Data(tokens, data.answers, VOCAB, mask=mask)
    code, plain = (probe.fit(model, given, rows, "L0H0") for given in (padded, data))
    assert torch.allclose(code.vectors, plain.vectors, atol=1e-5)
    assert run(model, padded, code.set(2)).predicted.unique().tolist() == [2]


def test_copies_of_an_input_stay_on_one_side_so_memorising_scores_nothing():
    model = models.Transformer(200, 1, 1, 1, 256, 4).create()
    labels = torch.rand(200, generator=torch.Generator().manual_seed(0))
    tokens = torch.arange(200).repeat(5)
    assert probe.fit(model, tokens[:, None], (labels > 0.5)[tokens], "L0.resid_pre").score < 0.7
    assert -0.2 < probe.fit(model, tokens[:, None], labels[tokens], "L0.resid_pre").score < 0.1


def test_every_class_is_on_both_sides():
    data, classes = Data(torch.arange(250)[:, None]), torch.arange(250) // 5
    held = HeldOut.of(data, [as_values(classes, data)])
    assert len(classes[held.rows].unique()) == len(classes[~held.rows].unique()) == 50


def test_a_wide_site_with_few_examples_is_still_read():
    model = models.Transformer(160, 1, 1, 1, 120, 4).create()
    values = torch.arange(160) % 2
    model.W_E.data[:, 0] += 0.2 * values
    assert probe.fit(model, torch.arange(160)[:, None], values, "L0.resid_pre").score > 0.95
    assert probe.fit(model, torch.arange(160)[:, None], values * 1.0, "L0.resid_pre").score > 0.8


def test_tokens_beyond_the_background_do_not_decide_the_code(monkeypatch):
    monkeypatch.setattr(probe.design, "_MOST_BACKGROUND", 39)
    model, tokens = models.Transformer(40, 2, 1, 1, 8, 4).create(), torch.arange(40)
    model.W_E.data[:, 0] += tokens % 2
    tokens, table = torch.cartesian_prod(tokens, tokens), model.W_E.data.double()
    vectors = probe.fit(model, tokens, tokens[:, 1] % 2, "L0.resid_pre").vectors
    assert torch.allclose(vectors.diff(dim=0), (table[1::2] - table[::2]).mean(0), atol=0.005)


def test_activations_are_held_a_batch_at_a_time(model, data, code, spy, monkeypatch):
    runs = spy(probe.cells, "run")
    monkeypatch.setattr(regression, "_MOST_SUMS", 1)
    small = probe.fit(model, data, data.tokens[:, 0], "L0H0", at="=", batch_size=100)
    assert max(len(out.logits) for out in runs) == 100
    assert torch.allclose(small.vectors, code.vectors)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([0, 1], {}, r"shape \[2\] do not fit 600 inputs of 5 positions"),
        (torch.zeros(600, 4, dtype=torch.long), {}, "do not fit"),
        ([[0, 1], [0]] * 300, {}, "rows differ in length"),
        ([True] * 600, {}, "is constant: always True"),
        ([0.5] * 600, {}, "is constant: always 0.5"),
        (["rare"] * 3 + ["usual"] * 597, {}, "is 'rare' on 3 of the distinct inputs"),
        ([0.0, 1.0] * 5 + [None] * 590, {}, "has a value on 10 distinct inputs"),
        ([None] * 600, {}, "no value"),
        (["a", 0.5] * 300, {}, "'a' is not a number"),
        ([float("inf"), 0.5] * 300, {}, "infinity"),
        ("letters", {}, "not a str"),
        ({"a": [0, 1] * 300}, {}, "fit_jointly"),
        ([0, 1] * 300, {"site": "L0H0.pattern"}, "is attention"),
        ([0, 1] * 300, {"site": "L3H0"}, "has no L3H0"),
        ([0, 1] * 300, {"at": 9}, "no position 9"),
        ([0, 1] * 300, {"batch_size": 0}, "batch_size"),
    ],
)
def test_what_cannot_be_fitted_is_refused(model, data, values, options, message):
    with pytest.raises(CircuitsError, match=message):
        probe.fit(model, data, values, **{"site": "L0H0"} | options)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (7, "7 was never seen in fitting"),
        ([0, 1, "a"], "'a' was never seen in fitting"),
        ([0, 1], "do not fit 3 inputs"),
        ([None] * 3, "never fired"),
    ],
)
def test_what_cannot_be_set_is_refused(model, data, code, new, message):
    with pytest.raises(CircuitsError, match=message):
        run(model, data[:3], code.set(new))


def test_an_unseen_value_is_refused_at_once_or_where_it_would_be_set(model, data, code):
    with pytest.raises(CircuitsError, match="never seen"):
        code.set(torch.full((600,), 7))
    assert run(model, data[:1], code.set([[7, 7, 7, 7, 2]])).predictions == ["c"]
    with pytest.raises(CircuitsError, match="never seen"):
        run(model, data[:1], code.set([[2, 2, 2, 2, 7]]))


def test_a_code_is_refused_on_a_site_of_another_width(data, code):
    with pytest.raises(CircuitsError, match="8 dimensions"):
        run(models.Transformer(18, 8, d_head=4).create(), data.tokens, code.set(0))


def test_names_stay_text(model, data):
    code = probe.fit(model, data, ["<b>", "<i>"] * 300, "L0H0", name="<img>")
    assert "<img>" not in code._repr_html_()
    assert "&lt;b&gt;" in plot.code(code).data[0].x


def test_probabilities_are_drawn_in_their_simplex(model, data):
    corners = one_hot(data.tokens[:, 1] - 4).float()
    figure = plot.code(probe.fit(model, data, corners, "L0H0"))
    read = figure.data[3]
    assert set(np.round(read.x, 3) + 0) == {0, 0.5, 1}
    assert max(read.y) == pytest.approx(3**0.5 / 2, abs=1e-3)


ARCHITECTURES = [
    models.Transformer(9, 6, d_mlp=16, normalization="LN", positions=True, biases=True),
    models.Transformer(9, 6, normalization="RMS"),
    models.architectures.PostNorm(9, 6, d_mlp=16),
]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_twin_keeps_nothing_learned_and_leaves_the_model_alone(architecture):
    trained, other = architecture.create(1), architecture.create(2)
    for weight in trained.parameters():
        weight.data += weight.requires_grad
    before = {name: weight.clone() for name, weight in trained.state_dict().items()}
    calls, state = [], torch.get_rng_state()
    trained.add_hook("blocks.0.hook_attn_out", lambda x, hook: calls.append(1))
    twin, tokens = probe.untrained_twin(trained), torch.arange(6)[None]

    assert twin(tokens).equal(probe.untrained_twin(other)(tokens))
    assert not twin(tokens).equal(probe.untrained_twin(other, seed=1)(tokens))
    assert not calls
    trained(tokens)
    assert calls
    assert torch.get_rng_state().equal(state)
    assert all(weight.equal(before[name]) for name, weight in trained.state_dict().items())
    for name, weight in twin.named_parameters():
        leaf = name.rpartition(".")[2]
        if leaf in ("w", "weight"):
            assert (weight == 1).all()
        elif leaf.startswith("b") or (leaf == "W_pos" and not architecture.positions):
            assert not weight.any()
        else:
            assert float(weight.detach().std()) == pytest.approx(0.8 / 32**0.5, rel=0.2)


def test_the_untrained_score_is_the_same_probe_on_the_twin(model, data):
    values = data.tokens[:, 2] + data.tokens[:, 0] * 1.0
    on_twin = probe.fit(probe.untrained_twin(model, 5), data, values, "L0H0", seed=5)
    assert probe.fit(model, data, values, "L0H0", seed=5).untrained == on_twin.score


@pytest.mark.slow
def test_the_twin_of_a_bridge_runs_its_own_weights():
    from tests.backends import TOKENS, native

    bridge = native()
    before = run(bridge, TOKENS, read="L1H0")
    twin = run(probe.untrained_twin(bridge), TOKENS, read="L1H0", fast=False)
    assert not torch.allclose(twin.activations["L1H0"], before.activations["L1H0"])
    assert run(bridge, TOKENS).logits.allclose(before.logits, atol=1e-5)


@pytest.mark.slow
def test_the_belief_of_mess3_is_linear_in_the_stream(external):
    folder = external / "canon" / "mess3"
    model, task = models.load(folder, data=folder / "inputs.jsonl")
    data = task.sample(3000, seed=0)
    moves, emits = 0.05 + 0.85 * torch.eye(3), 0.075 + 0.775 * torch.eye(3)
    beliefs = [torch.full((len(data), 3), 1 / 3)]
    for tokens in data.tokens.T:
        joint = beliefs[-1] @ moves * emits[tokens]
        beliefs.append(joint / joint.sum(1, keepdim=True))
    code = probe.fit(model, data, torch.stack(beliefs[1:], 1), "L3.resid_post")
    assert 0.8 < code.untrained < 0.97 <= code.score
