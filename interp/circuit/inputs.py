"""How the pairs were read, and what about them a reader must know."""

from jaxtyping import Bool
from torch import Tensor

from circuits import Data, Pairs, Result, run, targets
from circuits.data import splitting
from circuits.model import Adapter, Model
from circuits.pairs.grouping import inputs_of
from circuits.table import percent

_WORKS, _SHOWN, _ENOUGH = 0.9, 24, 20


def held_out(model: Model, pairs: Pairs, share: float, seed: int) -> tuple[Pairs, Pairs]:
    """Pairs to search on, and pairs of inputs that it will not see, if enough such are left."""
    searched, held = pairs.split(share, seed)
    unseen = ~_seen(model, searched, held)
    if min(_ENOUGH, len(held) / 2) <= unseen.sum() < len(held):
        held = held.where(unseen, "less those that the search saw")
    return searched, held


def overlap(model: Model, searched: Pairs, held: Pairs) -> list[str]:
    if not (shared := int(_seen(model, searched, held).sum())):
        return []
    how = ", whole or as beginnings" if Adapter(model).causal else ""
    return [
        f"{shared:,} of the {len(held):,} test inputs are in the search's pairs too{how}, so these "
        "figures may be better than on new inputs."
    ]


def _seen(model: Model, searched: Pairs, held: Pairs) -> Bool[Tensor, " n"]:
    causal = Adapter(model).causal
    as_clean = splitting.seen(held.clean, searched.clean, causal)
    return as_clean | splitting.seen(held.clean, searched.corrupt, causal)


def findings(model: Model, searched: Pairs, held: Pairs) -> list[str]:
    said = [f"The search had {searched.describe()}. {_example(searched)}"]
    if held.clean.target == targets.POSITIVE_SET:
        said.append("Each output is taken as a yes or no, so KL is summed over the outputs.")
    if (right := (out := run(model, held.clean)).input_accuracy) < _WORKS:
        said.append(
            f"The model's own answer is the right one on only {percent(right, 0)} of the clean "
            "test inputs. The circuit is fitted to what the model does, right or wrong."
        )
        if _prefers_a_space(out):
            said.append(
                "The right answers seem to lack a leading space, with which the model finds them "
                "likelier. That changes the faithfulness, and not the circuit or its KL."
            )
    return said + overlap(model, searched, held)


def _example(pairs: Pairs) -> str:
    data, vocab = pairs.clean, pairs.clean.vocab
    if vocab is None:
        return ""
    said = f"The first is {_typed(data)}, against {_typed(pairs.corrupt)}."
    if data.per_position:
        return f"{said} Figures are means over each input's answers."
    said += f" The right answer is {data.target.name(data.truth[0], vocab.outputs)!r:.60}"
    if pairs.wrong is None:
        return f"{said}, and the margin is its logit's lead over all others."
    return f"{said}, and the wrong one {vocab.outputs[pairs.wrong[0]]!r}."


def _typed(data: Data) -> str:
    vocab, ids = data.require_vocab(), inputs_of(data[:1])[0]
    joiner = " " if vocab.joiner is None else vocab.joiner
    return repr("… " * (len(ids) > _SHOWN) + joiner.join(vocab.tokens[i] for i in ids[-_SHOWN:]))


def _prefers_a_space(out: Result) -> bool:
    data = out.data
    if data.vocab is None or data.per_position or data.target != targets.CLASS:
        return False
    names = data.vocab.outputs
    spaced = {name[1:]: i for i, name in enumerate(names) if name.startswith(" ")}
    rows = zip(out.logits, data.truth.tolist(), strict=True)
    return sum(bool(x[spaced.get(names[i], i)] > x[i]) for x, i in rows) > len(data) / 2
