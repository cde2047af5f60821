"""Example programs, each with its alphabet."""

from typing import NamedTuple

from models.settings import require_range


class Example(NamedTuple):
    program: str
    alphabet: str


MAJORITY = Example("#a > #b", "ab")
A_THEN_B = Example("#[a and #b >= 1] = 0", "ab")
A_B_A = Example("#[b and #[a and #b >= 1] >= 1] = 0", "ab")
AN_BN_CN = Example(
    "#[a and #b + #c >= 1] = 0 and #[b and #c >= 1] = 0 and #a = #b and #b = #c", "abc"
)
DYCK = Example("depth := #'(' - #')'\n#[depth < 0] = 0 and depth = 0", "()")
HELLO = Example("#[true] = 5 and o and #[l and #[e and #h = 1] = 1] = 2", "ehlo")
EVEN_AS = Example("#b = 0 and position % 2 = 0", "ab")

DYCK_NEXT = {"(": "true", ")": "depth > 0", "EOS": "depth = 0"}
"""With `DYCK`, the predicates of a language model."""


def at_least_distinct(k: int, alphabet: str) -> Example:
    require_range(0, len(alphabet), k=k)
    seen = " + ".join(f"min(#{symbol!r}, 1)" for symbol in alphabet)
    return Example(f"distinct := {seen}\ndistinct >= {k}", alphabet)


ALL = {
    "majority": MAJORITY,
    "a*b*": A_THEN_B,
    "a*b*a*": A_B_A,
    "anbncn": AN_BN_CN,
    "dyck-1": DYCK,
    "hello": HELLO,
    "three-distinct": at_least_distinct(3, "abcd"),
    "(aa)*": EVEN_AS,
}
