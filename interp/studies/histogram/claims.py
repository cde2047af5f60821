"""The histogram paper's claims, and what its authors conjectured.

A construction must be exact. Probabilities, α and the accuracy of a fixed model may differ by
0.02. The accuracy of one training run may differ by 0.05 from the paper's mean of five. A claim
that is measured on several seeds must hold for each.
"""

from typing import Any

import numpy as np

from circuits.claims import Claim, Expectation, at_least, at_most, equals, monotone, near
from interp.histogram.learning import ABRUPT, STAIRCASE
from interp.histogram.phases import SAME_PHASES

SOURCE = "arXiv 2407.11542, with the authors' code and figures"
REPLIES = "the authors' replies to reviewers, with measures and thresholds of ours"

_EVEN = [round((k + 0.5) / 10, 2) for k in range(1, 9)]
_CROWDED = [0.339, 0.496, 0.615, 0.708, 0.784, 0.847, 0.899, 0.944]
_CLIFF = Expectation(
    "about 10, then below 4", "10 ± 25%; < 4", lambda s: abs(s[0] - 10) <= 2.5 and s[1] < 4
)
_CLAIMS = [
    ("labels", "the probability of each count, 1 to 10", near([0.2, *[0.1] * 8, 0.0], 0.02)),
    ("orthogonal", "all six constructions at d = T are always right", near(1.0)),
    ("softmax-coded", "bos+sftm with one neuron is always right at d = 8 and d = 4", near(1.0)),
    ("soft-softmax", "the d = 8 construction's accuracy with κ = 1", near(0.38, 0.02)),
    ("low-coherence", "dot with d = 12 and p = 32 is always right", near(1.0)),
    (
        "welch-bounds",
        "the least d for lin, dot with p = 1, and dot with p = T",
        equals([29, 30, 8]),
    ),
    ("narrow-dot", "dot's accuracy at d = 32, p = 4", near(0.99, 0.05)),
    ("narrow-dot-sftm", "dot+sftm's accuracy at d = 32, p = 4", near(0.40, 0.05)),
    ("narrow-lin-sftm", "lin+sftm's accuracy at d = 32, p = 4", near(0.33, 0.05)),
    ("lin-width", "lin+sftm's accuracy at d = p = 32 and 64", near([0.78, 1.0], 0.05)),
    ("lin-boundaries", "lin+sftm's boundaries are evenly spaced", near(_EVEN, 0.02)),
    ("dot-boundaries", "dot+sftm's boundaries are the midpoints for r = 3", near(_CROWDED, 0.02)),
    (
        "dot-midpoints",
        "dot+sftm's boundaries lie at the midpoints of its own α (largest distance)",
        at_most(0.02, "near"),
    ),
    ("bos-attention", "learned attention to BOS at counts 1, 3, 5", near([0.33, 0.38, 0.46], 0.02)),
    ("bos-rises", "learned attention to BOS rises with the count", monotone("increasing")),
    ("spectrum", "lin+sftm's 32nd and 33rd singular values of W₁", _CLIFF),
]
_CONJECTURES = [
    (
        "lin-staircase",
        "lin+sftm learns one letter at a time (share of letters midway)",
        at_most(STAIRCASE, "a staircase"),
    ),
    (
        "dot-no-staircase",
        "dot+sftm learns its letters together (share of letters midway)",
        Expectation("no staircase", f"> {STAIRCASE}", lambda shares: np.min(shares) > STAIRCASE),
    ),
    (
        "bos-abrupt",
        "bos+sftm's counting direction appears abruptly (time to 10% of its rise, over 90%)",
        at_least(ABRUPT, "abrupt"),
    ),
    *(
        (
            f"{name}-phases",
            f"{shape} count at the same sizes as one (share of cells on the same side of 90%)",
            at_least(SAME_PHASES, "the same phases"),
        )
        for name, shape in (("two-layer", "two layers"), ("four-head", "four heads"))
    ),
]
CLAIMS = {
    name: Claim(name, statement, expect, source)
    for source, claims in ((SOURCE, _CLAIMS), (REPLIES, _CONJECTURES))
    for name, statement, expect in claims
}


def tally(claim: Claim, measured: Any) -> str:
    """For how many of the models, each with its own measurement, the claim holds."""
    return f"it holds for {sum(bool(claim.check(each)) for each in measured)} of {len(measured)}"
