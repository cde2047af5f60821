"""How the symbols are embedded: main directions, and waves where the symbols are numbers."""

from dataclasses import asdict
from typing import Any

from circuits import CircuitsError, Data, embeddings
from circuits.table import listing, percent
from interp.explain import budget
from interp.explain.stage import Contribution, Experiment, Stage, on_transformer
from interp.report import figure, section

_MOST_SHOWN = 200
_NO_WAVES = (
    "No frequencies are named. They would have to stand well above the rest, repeat over the "
    "symbols as a smooth code for size does not, keep the answers alone, and be needed for them."
)


def explain_embedding(case: Experiment) -> Contribution:
    data = budget.samples(case, budget.mlp_inputs(case))[0]
    result: dict[str, Any] = {"spectrum": None, "waves": None}
    blocks: list[Any] = []
    mechanism = []
    try:
        if len(shown := _commonest(case)) > 2:
            places = embeddings.directions(case.model, case.task.vocab, shown)
            blocks.append(figure("scatter", places))
        if names := embeddings.ordered(case.task.vocab):
            spectrum = embeddings.spectrum(case.model, case.task.vocab)
            result["spectrum"] = spectrum.frame.iloc[:, 0].to_dict()
            blocks.append(figure("bars", spectrum, y_title="share of variance"))
            if waves := embeddings.waves(case.model, data):
                result["waves"] = asdict(waves)
                blocks.append(f"The frequencies were tested on {data.describe()}.")
                mechanism = [_sentence(waves, names)]
            else:
                blocks.append(_NO_WAVES)
    except CircuitsError as error:
        blocks.append(f"Not analysed. {error}")
    sections = [section("The embeddings", *blocks)] if blocks else []
    return Contribution({"embedding": result}, [], sections, mechanism)


def _commonest(case: Experiment) -> list[str]:
    """The symbols that occur, since the others' embeddings may never have been trained."""
    vocab = case.task.vocab
    data: Data = case.task.sample(1000, case.seed)
    counts = data.tokens[data.unpadded].bincount(minlength=len(vocab.tokens)).tolist()
    seen = {
        name: counts[i] for name, i in zip(vocab.symbols, vocab.ids(vocab.symbols), strict=True)
    }
    common = set(sorted(seen, key=lambda name: -seen[name])[:_MOST_SHOWN])
    return [name for name in vocab.symbols if name in common and seen[name]]


def _sentence(waves: embeddings.Waves, names: list[str]) -> str:
    noun = "frequencies" if len(waves.frequencies) > 1 else "frequency"
    return (
        f"The numbers {names[0]} to {names[-1]} are embedded as waves of {noun} "
        f"{listing(map(str, waves.frequencies))} (cycles in {len(names)}): with only these, "
        f"{percent(waves.alone, 0)} of answers stay, and without them {percent(waves.without, 0)}."
    )


EMBEDDING = Stage(explain_embedding, applies=on_transformer, passes=budget.embedding_passes)
