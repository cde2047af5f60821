"""The post's claims about the released distinct-symbol counter.

One tolerance serves each kind of figure: 0.02 for an accuracy or a share of attention, 10% for
any other number, and 0.9 of the attention where the post says "attends to" without a figure.
"""

from circuits.claims import Claim, at_least, at_most, equals, monotone, near

SOURCE = "ericenouen.github.io/thoughts/bau-may-puzzle"
GROUPS = {"L1H0": "b", "L1H1": "f", "L1H2": "adgh", "L1H3": "ceij"}
ANCHORS = dict(zip(("L0H0", "L0H1", "L0H2", "L0H3"), "ahdg", strict=True))
SECONDARY = dict(zip(ANCHORS, "ijce", strict=True))

_ALL, _NONE, _ONE = near(1.0, 0.02), near(0.0, 0.02), near(1.0, relative=0.1)
_CLAIMS = [
    ("accuracy", "held-out accuracy is perfect at every count", _ALL),
    ("partition", "the last-layer heads split the alphabet", equals(GROUPS)),
    ("ablate-present", "accuracy with a head mean-ablated and its group present", _NONE),
    ("ablate-absent", "accuracy with a head mean-ablated and its group absent", _ALL),
    ("ablate-drop", "ablation lowers the answer by about 1 for each symbol of the group", _ONE),
    (
        "b-isolated",
        "in layer 0, b attends to b or BOS, and others not to b",
        near([1.0, 0.0], 0.02),
    ),
    ("b-detected", "L1H0 attends to b if present, else to BOS", near([1.0, 1.0], 0.02)),
    ("b-shift", "L1H0 reading b instead of BOS moves the answer up by one", _ONE),
    ("f-self", "f attends to f in layer 0, on average over heads", near(0.62, 0.02)),
    ("f-hidden", "L1H2 does not attend to f", _NONE),
    ("f-detected", "L1H1 attends to f if present, else to d, g or h", at_least(0.9, "no figure")),
    ("f-shift", "L1H1 reading f instead of d, g or h moves the answer up by one", _ONE),
    ("anchors", "L0H0..3 attend to a, h, d, g from later symbols other than b, f", _ALL),
    ("force-last", "accuracy with L1H2 forced to the last symbol that is not b or f", _ALL),
    ("force-first", "accuracy with L1H2 forced to the first such symbol", near(0.002, 0.02)),
    (
        "anchor-shift",
        "L1H2's push to higher counts grows with 0..4 anchors",
        monotone("increasing"),
    ),
    ("secondary", "accuracy with L0H0..3 forced from ANS to i, j, c, e where present", _ALL),
    ("query-cancel", "each of c, e, i, j cancels part of L1H3's query", near(-0.98, relative=0.1)),
    (
        "bos-score",
        "L1H3's unscaled q·k to BOS falls with 0..4 of c, e, i, j",
        near([19.2, 11.6, 8.9, 6.3, 3.6], relative=0.1),
    ),
    ("bos-share", "BOS's share of L1H3 shrinks with each of c, e, i, j", monotone("decreasing")),
    ("additive", "the four heads' contributions add up to the count", at_most(0.1, "they add up")),
]
CLAIMS = {name: Claim(name, statement, expect, SOURCE) for name, statement, expect in _CLAIMS}
