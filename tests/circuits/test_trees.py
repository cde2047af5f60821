"""Conditions and rules are data: they print, compare, save and simplify."""

import json
import pickle
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from circuits import CircuitsError, force, where
from circuits.force import AttentionBatch
from models import UniqueCount

DATA = UniqueCount(4, 5).sample(12)
VISIBLE = torch.ones(12, 7, 7).tril()
BATCH = AttentionBatch(DATA, slice(None), VISIBLE / VISIBLE.sum(-1, keepdim=True), VISIBLE.bool())
LEAVES = [where.ANSWER, where.ANYWHERE, where.token("a"), where.token("b", 2), where.symbol("c")]
LEAVES += [where.position(0, -2), where.position(torch.arange(12) % 7)]
CONDITIONS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.one_of(
        st.builds(lambda a: ~a, inner),
        st.builds(lambda a, b: a & b, inner, inner),
        st.builds(lambda a, b: a | b, inner, inner),
    ),
    max_leaves=5,
)
LEAVES += [where.after("a", where.symbol())]
FIXED = [force.SELF, force.PREVIOUS, force.SAME_TOKEN, force.AFTER_SAME_TOKEN, force.UNCHANGED]
FIXED += [force.next_larger(by="symbol"), force.preference("b", "a"), force.match("L0H0", FIXED[1])]
CHOICES = st.one_of(
    st.sampled_from([*FIXED, force.given(torch.eye(7))]),
    *(st.builds(form, CONDITIONS) for form in (force.to, force.first, force.last, force.uniform)),
)


@given(st.lists(CHOICES, min_size=1, max_size=4))
def test_a_rule_is_the_same_after_saving_pickling_and_simplifying(choices):
    rule = force.priority(*choices)
    saved = force.Rule.from_json(json.loads(json.dumps(rule.to_json())))
    assert {saved, pickle.loads(pickle.dumps(rule))} == {rule} and str(saved) == str(rule)
    for other in (saved, rule.simplified()):
        assert other.pattern(BATCH).equal(rule.pattern(BATCH))
    assert len(list(rule.simplified().walk())) <= len(list(rule.walk()))


def test_simplifying_by_hand():
    a, b = where.token("a"), where.token("b")
    assert (~~(a | b | a) & where.ANYWHERE).simplified() == where.token("a", "b")
    assert str(force.priority("a", "a", force.SELF, "b").simplified()) == "a, else itself"
    assert force.first(a) != force.last(a) and force.to("a") == force.to(a)


def test_a_version_1_rule_opens():
    saved = json.loads((Path(__file__).parents[1] / "samples/rule-v1/rule.json").read_text())
    keys = where.symbol(but=["b", "f"]) & ~where.position(-1)
    assert force.Rule.from_json(saved) == force.priority(force.last(keys), force.PREVIOUS, "BOS")


def test_functions_work_but_do_not_save():
    mine = force.Rule("mine", lambda batch: batch.evenly(batch.identity))
    assert mine.otherwise("a").pattern(BATCH).equal(force.SELF.pattern(BATCH))
    with pytest.raises(CircuitsError, match="Python function"):
        force.to(where.Where("all", lambda data: data.unpadded)).to_json()


@pytest.mark.parametrize(
    "saved",
    [{"format_version": 3}, {"format_version": 1, "kind": "pick"}, where.ANSWER.to_json()],
)
def test_other_json_is_refused(saved):
    with pytest.raises(CircuitsError, match="format version 3|not a saved Rule"):
        force.Rule.from_json(saved)
