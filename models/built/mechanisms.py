"""The four mechanisms of the post, set by hand in the puzzle's architecture.

`python -m models.built.mechanisms DIR` writes the bundled `unique-count-built`.
"""

import sys

import torch

from circuits.model import Model
from models.architectures import Transformer
from models.built.stream import Stream
from models.checkpoint import save
from models.tasks import UniqueCount

CAVEAT = (
    "This model is a construction: its weights were set by hand to follow the post's account. "
    "It is not evidence about the released model."
)
ANCHORS, SECONDARY = "ahdg", "ijce"
_GAP = 30.0  # A score difference that makes attention negligible.


def four_mechanisms() -> tuple[Model, UniqueCount]:
    task = UniqueCount()
    model = Transformer(len(task.vocab.tokens), task.n_positions).build()
    seen, has = [f"seen {s}" for s in ANCHORS], [f"has {s}" for s in SECONDARY]
    stream = Stream(model, task, [*seen, *has, "count"])
    plain = dict.fromkeys(ANCHORS + SECONDARY, 1.0)
    answer, count = {"ANS": 1.0}, {"count": 1.0}

    # Layer 0: symbols look back for an anchor and ANS for a secondary; b and f keep to themselves.
    for h, (anchor, secondary) in enumerate(zip(ANCHORS, SECONDARY, strict=True)):
        aside = [({s: 1.0}, {s: _GAP}) for s in "bf"]
        stream.score(
            f"L0H{h}", (plain, _prefer(anchor, "BOS")), (answer, _prefer(secondary, "BOS")), *aside
        )
        stream.move(f"L0H{h}", ({anchor: 1}, {seen[h]: 1}), ({secondary: 1}, {has[h]: 1}))

    stream.score("L1H0", (answer, _prefer("b", "BOS")))
    stream.move("L1H0", ({"b": 1}, count))

    stream.score("L1H1", (answer, _prefer("f", "BOS") | dict.fromkeys("dgh", 1.5 * _GAP)))
    stream.move("L1H1", ({"f": 1}, count))

    # The last plain symbol has seen every anchor, and so shares the highest score.
    eligible = dict.fromkeys(plain, 2 * _GAP) | dict.fromkeys(seen, _GAP) | {"BOS": _GAP}
    stream.score("L1H2", (answer, eligible))
    stream.move("L1H2", (dict.fromkeys(seen, 1.0), count))

    # Each secondary cancels a fifth of the query, which moves attention from BOS to ANS. The
    # scores are small, so that the softmax is nearly linear in how many there are.
    reach = 0.5
    keys = dict.fromkeys(task.vocab.symbols, -5 * _GAP) | {"BOS": reach}
    stream.score("L1H3", (answer | dict.fromkeys(has, -1 / 5), keys))
    none, four = torch.tensor([reach, reach / 5]).sigmoid().tolist()
    step = (none - four) / 4
    stream.move("L1H3", ({"BOS": (none - 1) / step, "ANS": none / step}, count))

    stream.answer_nearest("count")
    return model, task


def _prefer(first: str, second: str) -> dict[str, float]:
    return {first: 2 * _GAP, second: _GAP}


if __name__ == "__main__":
    about = {"caveat": CAVEAT, "command": "python -m models.built.mechanisms DIR"}
    save(*four_mechanisms(), sys.argv[1], about)
