import random
import re
from itertools import product

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import models
from circuits import CircuitsError, ablate, run
from models import Transformer, logic
from models.formulas.expression import COMPARISONS, spell
from models.formulas.interpreter import evaluate
from models.formulas.syntax import make
from models.logic import TRUE, count, examples, symbol
from tests.reference import close

MODES = {"bounded": {}, "normalised": {"normalised": True}, "post-norm": {"post_norm": True}}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def balanced(word):
    while "()" in word:
        word = word.replace("()", "")
    return not word


def abc(word):
    return word == "".join(letter * (len(word) // 3) for letter in "abc")


# A membership test, and hard words of about 1,000 symbols.
LANGUAGES = {
    "majority": (lambda w: w.count("a") > w.count("b"), ["ab" * 500, "a" * 500 + "b" * 499]),
    "a*b*": (lambda w: bool(re.fullmatch("a*b*", w)), ["a" * 999 + "b", "a" + "b" * 999]),
    "a*b*a*": (lambda w: bool(re.fullmatch("a*b*a*", w)), ["a" * 498 + "bbbb" + "a" * 498]),
    "anbncn": (abc, ["a" * 333 + "b" * 333 + "c" * 333]),
    "dyck-1": (balanced, ["()" * 500, "(" * 500 + ")" * 500, "()" * 499 + ")("]),
    "hello": (lambda w: w == "hello", ["hello" * 200]),
    "three-distinct": (lambda w: len(set(w)) >= 3, ["a" * 998 + "bc", "b" + "a" * 999]),
    "(aa)*": (lambda w: bool(re.fullmatch("(aa)*", w)), ["a" * 1000, "a" * 999]),
}


def formula(rng, depth, fuel):
    choice = rng.random()
    if fuel <= 0 or choice < 0.15:
        if rng.random() < 0.25:
            modulus = rng.choice([1, 2, 3, 5, 30])
            return logic.position_is(rng.randrange(modulus), modulus)
        return rng.choice([*map(symbol, "abc"), TRUE, logic.FALSE][: rng.choice([3, 3, 5])])
    if choice < 0.25:
        return ~formula(rng, depth, fuel - 1)
    if choice < 0.5:
        parts = [formula(rng, depth, fuel - 2) for _ in range(rng.randint(2, 3))]
        return make(rng.choice(["and", "or"]), parts)
    return make(rng.choice(COMPARISONS), [term(rng, depth, fuel - 1), term(rng, depth, fuel - 2)])


def term(rng, depth, fuel):
    choice = rng.random()
    if choice < 0.15 or (depth == 0 and fuel <= 0):
        return logic.constant(rng.randint(-2, 4))
    if depth and (fuel <= 0 or choice < 0.6):
        return count(formula(rng, depth - 1, fuel - 1))
    x, y = term(rng, depth, fuel - 2), term(rng, depth, fuel - 2)
    if choice > 0.9:
        return logic.if_else(formula(rng, depth, fuel - 2), x, y)
    return rng.choice(
        [x + y, x - y, rng.randint(-3, 3) * x, logic.minimum(x, y), logic.maximum(x, y)]
    )


def random_program(seed, depth=4):
    rng = random.Random(seed)
    named = term(rng, depth, 6)
    return logic.Program(
        make(rng.choice(COMPARISONS), [named, term(rng, depth, 11)]) | formula(rng, depth, 9),
        {"x": named},
    )


@pytest.mark.slow
@every_mode
@settings(max_examples=20)
@given(st.integers(0, 10**6))
def test_random_programs_agree_with_the_interpreter_at_every_position(mode, seed):
    program = random_program(seed)
    built = logic.compile(program, "abc", 24, **mode)
    words = [
        "".join(random.Random(seed + i).choices("abc", [1, 1 + i, 1 + i % 3], k=24))
        for i in range(12)
    ]
    site = f"L{built.model.cfg.n_layers - 1}.resid_post"
    out = run(built.model, built.task.parse(*words), read=site)
    traces = [evaluate(program.nodes, word) for word in words]
    assert out.predicted.tolist() == [trace[program.formula] for trace in traces]
    close(built.read("x", words[0]).frame.values[0], traces[0][program.definitions["x"]], 1e-3)
    texts = spell(built.task.parsed.definitions, [built.task.parsed.formula])[1]
    for node in [node for node in program.nodes if isinstance(node, logic.Formula)][-8:]:
        held = out.activations[site].double() @ built.direction(texts[node])[0] > 0.5
        assert held.tolist() == [trace[node] for trace in traces]


@pytest.mark.slow
@every_mode
@pytest.mark.parametrize("seed", range(3))
def test_deep_random_programs_at_length_1000(mode, seed):
    program = next(p for s in range(100 * seed, 10**4) if (p := random_program(s, 5)).depth == 5)
    built = logic.compile(program, "abc", 1000, **mode)
    word = "".join(random.Random(seed).choices("abc", k=1000))
    assert (
        run(built.model, built.task.parse(word)).predicted[0].tolist()
        == logic.trace(program, word)["accept"]
    )


@given(st.integers(0, 10**6))
def test_text_parses_back_to_the_same_objects(seed):
    program = random_program(seed)
    assert logic.parse(repr(program)).formula is program.formula


@pytest.mark.slow
@every_mode
@pytest.mark.parametrize("name", examples.ALL)
def test_examples_agree_with_membership_tests(name, mode):
    (member, hard), (text, alphabet) = LANGUAGES[name], examples.ALL[name]
    built, rng = logic.compile(text, alphabet, 1000, **mode), random.Random(0)
    short = ["".join(w) for w in product(alphabet, repeat={2: 10, 3: 7, 4: 6}[len(alphabet)])]
    said = run(built.model, built.task.parse(*short)).predicted.tolist()
    assert said == [[member(w[:i]) for i in range(len(w) + 1)] for w in short]
    for word in hard:
        places = [0, rng.randrange(len(word)), len(word) - 1]
        edits = [
            word[:i] + rng.choice(alphabet.replace(word[i], "")) + word[i + 1 :] for i in places
        ]
        for each in (word, word[:-1], *edits):
            assert built.accepts(each) == member(each)


@every_mode
def test_dyck_fits_two_blocks_and_shares_its_counts(mode):
    built = logic.compile(*examples.DYCK, **mode)
    assert built.model.cfg.n_layers == 2
    assert sorted(what for head, what in built.heads.items() if head.startswith("L0")) == [
        "#'('",
        "#')'",
        "BOS",
    ]
    weights = built.model.named_parameters()
    assert not any(weight.any() for name, weight in weights if name.endswith(("W_Q", "W_pos")))


@pytest.mark.parametrize("mode", ["normalised", "post-norm"])
def test_normalised_weights_do_not_depend_on_length(mode):
    short, long = (
        logic.compile(*examples.AN_BN_CN, n, dtype="float64", **MODES[mode]).model
        for n in (5, 2000)
    )
    for (name, a), b in zip(short.named_parameters(), long.parameters(), strict=True):
        assert "W_pos" in name or torch.equal(a, b)


def test_float32_is_right_on_ties_at_its_stated_limit():
    limit = logic.compile(*examples.DYCK, 10, dtype="float32").record["certain_up_to"]
    built, half = logic.compile(*examples.DYCK, limit, dtype="float32"), limit // 2
    assert 1000 < limit < 2048
    words = [
        "(" * half + ")" * half,
        "()" * half,
        "()" * (half - 1) + ")(",
        "(" * half + ")" * (half - 1),
    ]
    assert [built.accepts(word) for word in words] == [True, True, False, False]


@pytest.mark.slow
@settings(max_examples=20)
@given(st.integers(0, 10**6))
def test_post_norm_in_float32_is_right_up_to_its_stated_limit(seed):
    program = random_program(seed, 2)
    limit = logic.compile(program, "abc", 1, post_norm=True).record["certain_up_to"]
    assume(limit < 1000)  # Else even one symbol needed float64.
    built = logic.compile(program, "abc", limit, post_norm=True, dtype="float32")
    words = ["".join(random.Random(seed).choices("abc", k=limit)), ("ab" * limit)[:limit]]
    said = run(built.model, built.task.parse(*words)).predicted.tolist()
    assert said == [logic.trace(program, word)["accept"] for word in words]


def test_post_norm_leaves_only_bits_of_size_one_after_a_round():
    built = logic.compile(*examples.DYCK, 20, post_norm=True, dtype="float64")
    site, data = "L0.resid_post", built.task.parse("(()())))((")
    stream = run(built.model, data, read=site).activations[site]
    assert set(stream.double().round(decimals=6).unique().tolist()) == {-1, 0, 1}
    assert (built.site("depth"), built.site("depth < 0")) == ("L0.resid_mid", "L1.resid_post")


@every_mode
def test_it_survives_saving_and_runs_without_hooks(mode, tmp_path):
    logic.compile(*examples.DYCK, 20, **mode).save(tmp_path / "dyck")
    model, task = models.load(tmp_path / "dyck")
    assert type(model).__module__.startswith("transformer_lens") != ("post_norm" in mode)
    assert not any(part._forward_hooks for part in model.modules())
    assert model(torch.tensor([[2, 0, 1, 1, 0]])).argmax(-1).tolist() == [[1, 0, 1, 0, 0]]
    assert run(model, task.sample(100)).accuracy == 1
    read = logic.load(tmp_path / "dyck").read("depth", "(()")
    close(read.frame.values, [[0, 1, 2, 1]] * 2)


@every_mode
def test_modular_predicates_are_counted_saved_and_generated(mode, tmp_path):
    text = "#[a and position % 2 = 0] + #[b and position % 2 = 1] = 0 and position % 2 = 0"
    logic.compile(text, "ab", 6, **mode).save(tmp_path)
    built, words = logic.load(tmp_path), ["".join(w) for w in product("ab", repeat=6)]
    said = run(built.model, built.task.parse(*words)).predicted.tolist()
    assert said == [[bool(re.fullmatch("(ab)*", w[:i])) for i in range(7)] for w in words]

    turns = {"a": "position % 3 != 2", "b": "position % 3 = 2"}
    writer = logic.compile("true", "ab", 7, next_token=turns, **mode)
    assert writer.generate() == ("aabaaba", False)


def test_a_disguise_rotates_the_positions_too():
    built = logic.compile(*examples.EVEN_AS, 4, dtype="float64")
    said = run(logic.disguise(built), built.task.parse("aaaa")).predicted
    assert said.tolist() == [[1, 0, 1, 0, 1]]


@every_mode
def test_ablating_the_recorded_head_removes_its_count(mode):
    built = logic.compile(*examples.DYCK, 20, **mode)
    head = next(head for head, what in built.heads.items() if what == "#')'")
    close(built.read("depth", "(())", ablate.zero(head)).frame.values[0], [0, 1, 2, 2, 2])


@pytest.mark.slow
@every_mode
def test_the_dyck_language_model(mode):
    built = logic.compile(*examples.DYCK, 60, next_token=examples.DYCK_NEXT, **mode)
    assert [built.allowed(p) for p in ("", "(", "()")] == [["EOS", "("], ["(", ")"], ["EOS", "("]]
    samples = [built.generate("(", seed, limit=20) for seed in range(12)]
    assert all(balanced(word) if ended else len(word) == 20 for word, ended in samples)
    assert len({word for word, ended in samples if ended}) > 2
    assert (built.generate("()"), built.generate("(", limit=3)) == (("()", True), ("(((", False))
    assert run(built.model, built.task.sample(50)).accuracy == 1


def test_every_permitted_token_is_equally_likely_whatever_its_formula():
    predicates = {"EOS": "true", "a": "#a < 3 or #b < 3", "b": "a and #b < 2"}
    built = logic.compile("true", "ab", 20, next_token=predicates)
    close(run(built.model, built.task.parse("a")).logits[0, -1], [10, 10, 10], 0.01)
    with pytest.raises(CircuitsError, match="Unknown symbol 'A'"):
        built.allowed("A")


@pytest.mark.parametrize("seed", range(6))
def test_a_toy_transformer_becomes_an_equivalent_formula(seed):
    model = Transformer(3, 9, 1, 1, 2, 2, d_vocab_out=2, d_mlp=3, biases=True).build()
    generator = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data.normal_(0, 1, generator=generator)
    toy = logic.FixedPoint(model, "ab")
    program, words = toy.program(), ["".join(w) for n in range(7) for w in product("ab", repeat=n)]
    assert [logic.accepts(program, word) for word in words] == [toy.accepts(word) for word in words]
    assert program.depth <= 1


def test_the_formula_of_a_majority_transformer_is_majority():
    model = Transformer(3, 9, 1, 1, 2, 1, d_vocab_out=2).build()
    attn = model.blocks[0].attn
    model.embed.W_E.data[:, 0] = torch.tensor([-1.0, 1, 0])
    attn.W_V.data[0, 0, 0] = attn.W_O.data[0, 0, 1] = 1
    model.unembed.W_U.data[1, 1] = -1
    built = logic.compile(logic.FixedPoint(model, "ab").program(), "ab", 8)
    words = ["".join(w) for w in product("ab", repeat=6)]
    assert [built.accepts(w) for w in words] == [w.count("a") > 3 for w in words]


def test_a_larger_transformer_gets_its_size(counter):
    with pytest.raises(CircuitsError, match=r"about 10\^41 wide"):
        logic.FixedPoint(counter[0], "abcdefghij", bits=4)


@pytest.mark.parametrize(
    ("text", "word", "expected"),
    [
        (
            "\ufeff// note\r\n\r\nd := #a − #b // why\r\n\r\n¬(d ≤ 0) ∧ d ≥ 1 ∨ false\r\n",
            "aab",
            True,
        ),
        ("not #a = 1 and b", "aab", True),
        ("not a or a and b", "a", False),
        ("2*#a - -1 == #b * 3", "ab", True),
        ("1 + if a then 1 else 2 + 3 = 6", "b", True),
        ("a := #'a'\nnothing := (a >\n 1)\n#nothing = 1", "aa", True),
        ("#['//' or \"'\"] = 2", ["//", "'"], True),
        ("#[true] = 0 and not a", "", True),
        ("position % 3 = 0 and #[position % 3 == 0] = 0", "", True),
        ("not position%2 ≠ 1 and #[position % 2 = 1 and a] = 2", "aba", True),
        ("position := #a\nposition = 1", "ab", True),
    ],
)
def test_syntax(text, word, expected):
    assert logic.accepts(text, word) is expected


def test_python_objects_are_the_same_language():
    depth = count("(") - count(")")
    assert (count(depth < 0).eq(0) & depth.eq(0)) is logic.parse(examples.DYCK.program).formula
    assert [logic.parse(e.program).depth for e in examples.ALL.values()] == [1, 2, 3, 2, 2, 3, 1, 1]
    with pytest.raises(CircuitsError, match="Use &"):
        _ = 0 < depth < 3


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x := #a\nx > > 1", {}, "Line 2, column 5: found '>'; expected .*a number"),
        ("#[a = 0", {}, "Line 1, column 8: found the end of the program; expected .*']'"),
        ("", {}, "Line 1, column 1"),
        ("#a > 1.5", {}, "column 7: found '.'"),
        ("x := 1\nb and #a", {}, "Line 2, column 1: 'and' needs a formula .* #a is not one"),
        ("#a + 1", {}, "ends in a formula"),
        ("#a * #b > 0", {}, "must be an integer"),
        ("deep > 0", {}, "deep is not defined"),
        ("x := 1\nx := 2\nx > 0", {}, "defined twice"),
        ("#a % 2 = 0", {}, "column 4: Only the position has a remainder"),
        ("x := #a\nx % 2 = 0", {}, "Line 2, column 1: Only the position"),
        ("1 = position % 3", {}, "write position % 2 = 0, or != 0, in that order"),
        ("position > 3", {}, r"only by its remainder.*use #\[true\]"),
        ("position % 3 < 2", {}, "write position % 2 = 0, or != 0"),
        ("position := #a\nposition % 2 = 0", {}, "Rename yours"),
        ("position % 2 = 2", {}, "remainder modulo 2 must be a whole number from 0 to 1, not 2"),
        ("position % 0 = 0", {}, "modulus must be a whole number from 1"),
        ("#z > 0", {}, "'z', which is not in the alphabet"),
        ("#a > 0", {"dtype": torch.float16}, "half precision"),
        ("#a > #b", {"dtype": "float32", "max_length": 4000}, "certain only up to length 1,4"),
        ("#a > 0", {"normalised": True, "post_norm": True}, "Choose one"),
        ("#a > #b", {"dtype": "float32", "post_norm": True}, "certain only up to length 1\\d\\d,"),
        ("#a > 0", {"max_length": 10**9}, "from 1 to 8,192"),
        ("#a > " + "9" * 5000, {}, "at most 10\\^15"),
        ("not " * 600 + "a", {}, "limit of 500"),
        ("#[" * 200 + "a" + "] > 1" * 200, {}, "blocks; the limit is 128"),
        (" or ".join(f"#a = {i}" for i in range(1500)), {}, "limit is 2,000"),
        (
            "x0 := #a\n" + "".join(f"x{i + 1} := x{i} + x{i}\n" for i in range(90)) + "x90 > #b",
            {},
            "smaller constants",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(text, options, message):
    with pytest.raises(CircuitsError, match=message):
        logic.compile(text, "ab", **options)


@pytest.mark.slow
def test_the_commands(cli, tmp_path):
    (tmp_path / "dyck.kt").write_bytes(
        b"\xef\xbb\xbf" + examples.DYCK.program.replace("\n", "\r\n").encode()
    )
    options = "--alphabet", "()", "--max-length", 8
    assert cli("compile", "dyck.kt", *options, "--out", "m", "--json").json["layers"] == 2
    said = cli("predict", "m", "(())", ")(", "", "--json").json["predictions"]
    assert [each["prediction"] for each in said] == [True, False, True]
    assert "declared maximum is 8" in cli("predict", "m", "()" * 5).err
    assert "Unknown symbol 'x'" in cli("predict", "m", "(x").err
    assert "missing" in cli("compile", "typo.kt", *options, "--out", "n").err
    assert cli("compile", "#'(' > 0 // text", *options, "--normalised", "--out", "n").code == 0
    assert "0 wrong of 256 inputs of 8 symbols." in cli("verify", "m").out
    even = "#[#'(' > 1] = 0 or position % 2 = 0"
    assert cli("compile", even, *options, "--post-norm", "--out", "p").code == 0
    assert "0 wrong of 256 inputs" in cli("verify", "p").out
    for folder in "mnp":
        assert (
            cli("explain", folder, "--samples", 500, "--minutes", 0, "--json").json["accuracy"] == 1
        )
