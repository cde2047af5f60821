"""One language: a condition, a rule and a program's line are the same kind of thing."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import models
from circuits import CircuitsError, Data, Vocab, ablate, force, program, run, where
from circuits.language.values import TRUTH
from circuits.program import POSITION, TOKEN, Expr, Program, count, key, name, pick, variable

SAMPLES = Path(__file__).parents[1] / "samples"


@dataclass(frozen=True, repr=False, eq=False)
class IsVowel(Expr, kind="is vowel"):
    """A new kind of expression. This is all of it, and no other file knows of it."""

    letter: Expr
    type = TRUTH

    def combine(self, parts, codes):
        return codes.map(lambda letter: letter in ("a", "e"), parts[0]) > 0

    def python(self, printer):
        return f"{printer.operand(self.letter)} in ('a', 'e')"


VOWEL = IsVowel(TOKEN)


@pytest.fixture(scope="module")
def counter():
    model, task = models.planted({"L1H0": "ab", "L1H1": "cde"}, models.UniqueCount(5, 6), 2)
    return model, task.sample(40)


def test_a_new_kind_is_a_condition(counter):
    ours, usual = (run(*counter, ablate.zero("L0H0", at=at)) for at in (VOWEL, ["a", "e"]))
    assert ours.logits.equal(usual.logits) and not ours.logits.equal(run(*counter).logits)
    condition = where.symbol() & ~VOWEL
    assert condition.reads == {"token"}
    assert where.Where.from_json(json.loads(json.dumps(condition.to_json()))) == condition


def test_a_new_kind_is_a_rule(counter):
    def pattern(rule):
        forced = force.attention("L1H0", rule, at="ANS", fallback="BOS")
        return run(*counter, forced, read="L1H0.pattern").activations["L1H0.pattern"]

    rule = force.last(VOWEL)
    assert pattern(rule).equal(pattern(force.last(["a", "e"])))
    assert pattern(key(VOWEL)).equal(pattern(["a", "e"]))
    assert str(rule) == "the last of positions p where tokens[p] in ('a', 'e')"
    assert force.Rule.from_json(rule.to_json()) == rule


def test_a_new_kind_is_a_programs_line(tmp_path):
    written = Program(name(variable("vowels", count(key(VOWEL)))))
    scope = {}
    exec(written.source(), scope)
    assert written.answers("bae") == scope["answers"]("bae") == ["0", "1", "2"]
    unlike = Program(program.choose(VOWEL.eq(POSITION > 0), "y", "n"))  # It needs brackets here.
    exec(unlike.source(), scope)
    assert unlike.answers("bab") == scope["answers"]("bab") == ["y", "y", "n"]
    written.save(tmp_path / "program.json")
    assert Program.load(tmp_path / "program.json") == written


def test_conditions_and_rules_stand_in_programs():
    assert where.token("a").expr == TOKEN.eq("a")
    assert Program(name(count(key(where.after("|"))))).answers("a|bc") == ["0", "0", "1", "2"]
    previous = pick(TOKEN, key(POSITION).eq(POSITION - 1))
    assert variable("p", previous, at="L0H0").attention[0].rule == force.PREVIOUS.expr
    induction = force.match("L0H0", force.PREVIOUS).expr.where.parts[0].expr
    assert (induction.expr, induction.sites) == (previous, ("L0H0",))
    assert previous in force.AFTER_SAME_TOKEN.expr.below()


@pytest.mark.parametrize("unknown", [where.symbol(), where.ANSWER, where.position(-1)])
def test_a_program_refuses_what_its_file_could_not_know(unknown):
    with pytest.raises(CircuitsError, match="only the names of an input's tokens"):
        Program(program.choose(unknown, "a", "b"))


@pytest.mark.parametrize(
    ("at", "cause"),
    [
        (TOKEN, "gives a name"),
        (key(TOKEN).eq("a"), "for each key"),
        (TOKEN.eq("z"), "Unknown symbol 'z'"),
        (POSITION.eq(9), "no position 9"),
    ],
)
def test_an_expression_that_is_no_condition_here_is_refused(counter, at, cause):
    with pytest.raises(CircuitsError, match=cause):
        run(*counter, ablate.zero("L0H0", at=at))


def test_a_where_among_keys_says_which_positions_the_keys_are():
    assert Program(name(count(where.token("a")))).answers("baba") == ["0", "1", "1", "2"]
    claim = variable("v", count(), at="L0H0", attends=where.token("a")).attention[0]
    assert claim.rule == force.to("a").expr
    assert force.last(key(TOKEN).eq(TOKEN)).expr == program.Keys(
        force.SAME_TOKEN.expr.where, "last"
    )


def test_a_condition_picks_the_same_positions_in_a_rule_of_a_head_that_sees_ahead():
    data, visible = Data([[0, 1, 0, 2]], vocab=Vocab.of("abc")), torch.ones(1, 4, 4) > 0
    batch = force.AttentionBatch(data, slice(None), visible / 4, visible)
    new = where.as_where(count(key(TOKEN).eq(TOKEN)).eq(1))
    assert new.mask(data).tolist() == [[True, True, False, True]]
    assert (force.to(new).pattern(batch)[:, 0] > 0).equal(new.mask(data))
    following = force.match("L0H0", force.offset(-1)).pattern(batch)
    assert following[0, 0].tolist() == [0, 1, 0, 0]


def test_bare_tokens_take_rules_that_compare_them_and_refuse_names(counter):
    model, data = counter
    for rule in (force.SAME_TOKEN, force.AFTER_SAME_TOKEN, force.match("L0H0", force.first(1))):
        forced = force.attention("L1H0", rule, fallback=force.SELF)
        assert run(model, data.tokens, forced).logits.equal(run(model, data, forced).logits)
    for at in (pick(TOKEN, order="first").eq("a"), program.number(TOKEN) > 1):
        with pytest.raises(CircuitsError, match="Bare tokens have no names"):
            run(model, data.tokens, ablate.zero("L0H0", at=at))


def test_different_conditions_have_different_words():
    alike = [~where.before("SEP", "a"), where.before("SEP", ~where.token("a"))]
    alike += [where.position(-1), where.as_where(POSITION.eq(-1))]
    assert len(set(map(str, alike))) == 4


def test_a_variable_has_no_value_outside_its_positions():
    carry = variable("carry", program.number(TOKEN) > 4, where=POSITION % 2 < 1)
    written = Program(program.choose(carry, "y", "n"))
    assert written.trace("5719")["carry"].tolist() == [True, None, False, None]
    assert written.answers("5719") == ["y", "n", "n", "n"]


VOCAB = Vocab.of(["1", "2", "3", "10"], special=("BOS", "SEP"))
ROWS = [text.split() for text in ("BOS 2 10 1 SEP 1 10 2", "BOS 3 3 SEP 3", "2 1 2 1 3 1")]


def extreme(which, row, keys):
    numbers = [j for j in keys if row[j].isdigit()]
    return [j for j in numbers if int(row[j]) == which(int(row[k]) for k in numbers)]


def mirrored(row, i, keys):
    centre = row.index("SEP") if "SEP" in row[: i + 1] else -1
    return [j for j in keys if i + j == 2 * centre - 1 and row[j].isdigit()]


def larger(row, i, keys):
    return [j for j in keys if row[i].isdigit() and row[j].isdigit() and int(row[j]) > int(row[i])]


BY_HAND = {
    force.SELF: lambda row, i, keys: [i],
    force.offset(-2): lambda row, i, keys: [j for j in keys if j == i + 2],
    force.to(-1): lambda row, i, keys: [j for j in keys if j == len(row) - 1],
    force.uniform(where.symbol("1")): lambda row, i, keys: [
        j for j in keys if row[j] in ("2", "3", "10")
    ],
    force.first(where.after("SEP")): lambda row, i, keys: [j for j in keys if "SEP" in row[:j]][:1],
    force.last(where.before("SEP", where.symbol())): lambda row, i, keys: [
        j for j in keys if "SEP" not in row[: j + 1] and row[j].isdigit()
    ][-1:],
    force.SAME_TOKEN: lambda row, i, keys: [j for j in keys if row[j] == row[i]],
    force.AFTER_SAME_TOKEN: lambda row, i, keys: [
        j for j in keys if 0 < j <= i and row[j - 1] == row[i]
    ],
    force.match("L0H0", force.offset(2), "query"): lambda row, i, keys: [
        j for j in keys if i >= 2 and row[j] == row[i - 2]
    ],
    force.match("L0H0", force.last(where.position(0)), at=where.symbol()): lambda row, i, keys: [
        j for j in keys if row[j].isdigit() and row[0] == row[i]
    ],
    force.mirror("SEP"): mirrored,
    force.largest(): lambda row, i, keys: extreme(max, row, keys),
    force.next_larger(): lambda row, i, keys: extreme(min, row, larger(row, i, keys)),
    force.preference("10", "1").otherwise("BOS"): lambda row, i, keys: next(
        (
            [j for j in keys if row[j] == t]
            for t in ("10", "1", "BOS")
            if t in [row[j] for j in keys]
        ),
        [],
    ),
}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("causal", [True, False])
def test_the_named_rules_attend_where_plain_loops_say(side, causal):
    tokens, real = torch.zeros(3, 8, dtype=torch.long), torch.zeros(3, 8, dtype=torch.bool)
    spans = [slice(8 - len(row), 8) if side == "left" else slice(len(row)) for row in ROWS]
    for n, (row, span) in enumerate(zip(ROWS, spans, strict=True)):
        tokens[n, span], real[n, span] = torch.tensor(VOCAB.ids(row)), True
    visible = real[:, None, :] & torch.ones(8, 8, dtype=torch.bool).tril(0 if causal else 8)
    natural = torch.rand(3, 8, 8, generator=torch.Generator().manual_seed(0)) * visible
    batch = force.AttentionBatch(
        Data(tokens, vocab=VOCAB, mask=real), slice(None), natural, visible
    )

    for rule, by_hand in BY_HAND.items():
        pattern = rule.pattern(batch)
        for n, (row, span) in enumerate(zip(ROWS, spans, strict=True)):
            for i, weights in enumerate(pattern[n, span, span]):
                keys = by_hand(row, i, list(range(i + 1 if causal else len(row))))
                expected = [(j in keys) / max(1, len(keys)) for j in range(len(row))]
                assert weights.tolist() == pytest.approx(expected), (rule, row, i)

    kept = natural * (tokens < 4)[:, None, :]
    confined = force.within(where.symbol()).pattern(batch)
    assert torch.allclose(confined[real], (kept / kept.sum(-1, keepdim=True)).nan_to_num()[real])


def every_kind():
    """As the samples were made, each by its own release."""
    marks = where.as_where(torch.tensor([[True, False]])) | where.position(torch.tensor([1, 0]))
    keys = where.after("SEP", where.before(where.ANSWER, where.symbol(but=["b", "f"])))
    return force.priority(
        force.first(~where.token("a", 3) & keys),
        force.uniform(marks),
        force.last(where.position(0, -2)),
        force.offset(-2),
        force.mirror("SEP"),
        force.next_smaller(where.ANYWHERE, by="symbol"),
        force.preference("c", "a"),
        force.match("L0H1", force.AFTER_SAME_TOKEN, "query", at="ANS"),
        force.given([[1.0, 0.0], [0.5, 0.5]]),
        force.SAME_TOKEN,
        force.UNCHANGED,
    )


def every_operation():
    size = program.rank(TOKEN, "ba") + program.number(TOKEN) % 2
    word = program.table([TOKEN, POSITION > 1], {("a", True): "b"}, "a")
    held = variable("held", pick(word, key(size) < 2 * size, "largest", size), at="L0H0")
    tests = {"a": held.among("a", "b") | ~program.seen(key(TOKEN).ne(name(size - 1, "#")))}
    return Program(program.choose(POSITION >= 1, program.members(tests, "b"), {"a", "b"}))


@pytest.mark.parametrize("version", [1, 2])
def test_every_saved_kind_opens_as_what_it_was(version):
    saved = json.loads((SAMPLES / f"rule-v{version}" / "every-kind.json").read_text())
    assert saved["format_version"] == version and force.Rule.from_json(saved) == every_kind()
    assert Program.load(SAMPLES / f"program-v{version}" / "every-kind.json") == every_operation()
