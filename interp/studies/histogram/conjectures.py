"""What the paper's authors conjectured in reply to its reviewers, judged on recorded runs."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from circuits import Table
from circuits.claims import Verdict
from interp.histogram import by_shape, same_phase
from interp.report import figure, section
from interp.studies.histogram import recorded
from interp.studies.histogram.claims import CLAIMS, tally


def verdicts() -> Iterator[Verdict]:
    for name, mixer, column in (
        ("lin-staircase", "lin+sftm", "midway"),
        ("dot-no-staircase", "dot+sftm", "midway"),
        ("bos-abrupt", "bos+sftm", "abruptness"),
    ):
        values, claim = recorded.read("seeds", mixer)[column].tolist(), CLAIMS[name]
        yield claim.check(values, recorded.method(len(values)), tally(claim, values))
    accuracies = phases()
    shares = same_phase(accuracies)
    for name, shape in (("two-layer", "2 layers, 1 head"), ("four-head", "1 layer, 4 heads")):
        yield CLAIMS[f"{name}-phases"].check(shares[shape], accuracies.method)


def sections() -> list[dict[str, Any]]:
    by_letter = [letters(mixer) for mixer in ("lin+sftm", "dot+sftm")]
    return [
        section(
            "Are letters learned one at a time?",
            "In a staircase, few letters are midway, at 40% to 80% accuracy, while their mean is. "
            "The steps lie 10% apart, and the letters are in the order of their learning.",
            figure("attention", by_letter, title="Accuracy by letter, in one seed of each"),
        ),
        section(
            "Does the counting direction appear abruptly?",
            "R² is the share of the count's variance that one direction of the MLP's input "
            "explains. Abruptness is the time until it has made 10% of its rise, over the time "
            "until 90%, where time is the sum of the learning rates.",
            figure("lines", direction(), y_title="R²"),
        ),
        section(
            "Do two layers, or four heads, show the same phases?",
            "A mixer counts at a size if its mean accuracy, before rounding, is 90% or more.",
            figure("heatmap", phases()),
        ),
    ]


def phases() -> Table:
    """The mean accuracy of each mixer at three sizes, by its layers and heads."""
    return by_shape(recorded.read("phases"))


def letters(mixer: str) -> Table:
    """Each letter's accuracy by step, in the first seed; the letter learned first is on top."""
    frame = recorded.read("letters", mixer).set_index("letter").rename_axis(columns="step")
    order = frame.mean(axis=1).sort_values(ascending=False).index
    return Table(f"{mixer}, seed 0", frame.loc[order], recorded.method(1))


def direction() -> Table:
    """For each seed of bos+sftm, the R² of its counting direction by step."""
    frame = recorded.read("direction").set_index("seed").rename(lambda seed: f"seed {seed}")
    frame.columns = pd.Index([f"{math.log10(int(s)):.3f}" for s in frame], name="log₁₀ of the step")
    title = f"bos+sftm: the count along one direction, in {len(frame)} seeds"
    return Table(title, frame, recorded.method(len(frame)))
