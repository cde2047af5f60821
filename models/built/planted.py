"""A distinct-symbol counter with any partition planted in it."""

import math
from collections import Counter
from collections.abc import Mapping

from circuits.data.vocab import Names
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.model.sites import parse_head
from models.architectures import Transformer
from models.built.stream import Stream
from models.tasks import UniqueCount

_GAP = 30.0  # A score difference that makes attention negligible.
_MAX_SIZE = 256


def planted(
    groups: Mapping[str, Names], task: UniqueCount | None = None, n_heads: int = 4
) -> tuple[Model, UniqueCount]:
    """A two-layer model in which each head of `groups` (`{"L1H0": "b", …}`) counts its symbols.

    A symbol in several groups is shared equally. One in no group is never counted, so the
    model is wrong on inputs that hold it.

    L0H0 attends equally to BOS and to copies of the current symbol, so BOS gets weight 1/2 at
    a first occurrence and at most 1/3 later. A counting head attends to the m first occurrences
    of its group, and `sink` times as much to BOS: m / (m + sink) is then nearly linear in m.

    >>> model, task = planted({"L1H0": "a", "L1H1": "bcd"}, models.UniqueCount(4, 5))
    >>> run(model, task.parse("abbcc"), ablate.zero("L1H0")).predictions
    ['#2']
    """
    task = task or UniqueCount()
    if max(task.n_symbols, task.length) > _MAX_SIZE:
        raise CircuitsError(
            f"A planted model is exact in float32 up to {_MAX_SIZE} symbols and positions."
        )
    symbols = task.vocab.symbols
    members = {head: set(task.vocab.split(group)) for head, group in groups.items()}
    for head, group in members.items():
        layer, index = parse_head(head)
        if layer != 1 or index >= n_heads:
            raise CircuitsError(f"Groups belong to L1H0 to L1H{n_heads - 1}, not to {head}.")
        if strays := group - set(symbols):
            raise CircuitsError(f"{min(strays)} is not a symbol.")
    bits = task.n_symbols.bit_length()
    model = Transformer(
        d_vocab=len(task.vocab.tokens),
        n_ctx=task.n_positions,
        n_heads=n_heads,
        d_model=max(32, task.n_symbols + 4),
        d_head=max(8, bits + 1),
    ).build()
    stream = Stream(model, task, ["first", "count"])

    codes = [
        {s: 1.0 if i >> bit & 1 else -1.0 for i, s in enumerate(symbols)} for bit in range(bits)
    ]
    same_symbol = [(code, {s: _GAP / 2 * sign for s, sign in code.items()}) for code in codes]
    stream.score("L0H0", *same_symbol, (dict.fromkeys(symbols, 1.0), {"BOS": _GAP / 2 * bits}))
    stream.move("L0H0", ({"BOS": 1}, {"first": 1}))

    sink, steep = 20.0 * min(task.n_symbols, task.length) ** 2, 6 * _GAP
    owners = Counter(symbol for group in members.values() for symbol in group)
    for head, group in members.items():
        key = {name: -steep / 2 if name in group else -steep for name in stream.inputs}
        stream.score(head, ({"ANS": 1}, key | {"first": steep, "BOS": math.log(sink) - steep}))
        stream.move(head, ({symbol: sink / owners[symbol] for symbol in group}, {"count": 1}))
    stream.answer_nearest("count")
    return model, task
