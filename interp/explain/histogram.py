"""How a token mixer counts: by relation or by inventory, and its α-simplex."""

import math
from typing import Any

from circuits import Table, attention, simplex
from circuits.model import Model
from interp.explain.stage import Contribution, Experiment, Stage, on_mixer
from interp.histogram import diagnose
from interp.histogram.words import figure_letters, figure_words
from interp.report import figure, section, table
from models import Histogram

_SIMPLEX = (
    "The mixer is bypassed: the readout gets the query's embedding plus a mixture α of three "
    "embeddings. Dots are the α that real words of these letters produce, and a red cross "
    "marks one that is answered wrongly. Bands that depend on the query letter's α alone mean "
    "that the readout looks up that letter."
)
_PAPER_WORD = (0, 0, 1, 0, 0, 0, 2, 3, 3, 3)  # BBCBBBDEEE


def counting(case: Experiment) -> Contribution:
    model, task = case.model, case.task
    if not isinstance(task, Histogram):
        return Contribution(
            {"diagnosis": None}, ["The counting diagnosis needs the histogram task."]
        )
    found = diagnose(model, task, min(case.n, 2000), case.seed)
    chart = figure("lines", found.spectrum, y_title="singular value")
    return Contribution(
        {"diagnosis": found.to_json()}, [repr(found)], [section("W₁'s spectrum", chart)]
    )


def mixtures(case: Experiment) -> Contribution:
    model, task = case.model, case.task
    if not model.cfg.softmax:
        return Contribution(
            findings=["There is no α-simplex: this mixer's weights do not sum to one."]
        )
    if model.cfg.n_layers * model.cfg.n_heads > 1 or task.length < 3:
        return Contribution(
            findings=["The α-simplex is drawn for one head, and words of three or more."]
        )
    assert isinstance(task, Histogram)
    sections = [section("The α-simplex", _SIMPLEX, figure_four(model, task, case.seed))]
    if task.bos:
        query, other = task.vocab.symbols[:2]
        sweep = simplex.mixture(model, task, ["BOS", other], query).sweep(201)
        answers = Table(sweep.title, sweep.frame.loc[["answer"]], sweep.method)
        return Contribution(
            sections=[*sections, section("The BOS sweep", figure("lines", answers))]
        )
    found = simplex.spacing(model, task, min(case.n, 5000), case.seed)
    finding = "Some boundaries between counts are missing for some letters."
    if not math.isnan(found.unevenness):
        finding = f"Its boundaries lie up to {found.unevenness:.3f} from even spacing."
    sections.append(section("Boundaries", figure("lines", found.table), table(found.table)))
    weight = f"It gives a copy of the query's letter {found.ratio:.2f} times another's weight."
    return Contribution({"ratio": found.ratio}, [f"{weight} {finding}"], sections)


def figure_four(model: Model, task: Histogram, seed: int) -> dict[str, Any]:
    """A panel for each query letter, beside the mixing matrix. BOS, if any, is the third corner."""
    symbols, letters, words = task.vocab.symbols, figure_letters(task), figure_words(task, seed)
    probes = [
        simplex.probe(model, task, [*letters, *task.prefix], query, None, 120, words)
        for query in letters
    ]
    word = [symbols[(1 + _PAPER_WORD[i % 10]) % len(symbols)] for i in range(task.length)]
    (mixing,) = attention.patterns(model, task.parse(" ".join(word))).values()
    return figure("simplex", [*probes, Table("mixing matrix", mixing.frame)])


COUNTING = Stage(counting, applies=on_mixer)
MIXTURES = Stage(mixtures, applies=on_mixer)
