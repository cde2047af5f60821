"""Split logits, queries, keys and scores into the components that wrote them.

Normalisations and caps are held at the scale that they have on each input, which makes the split
exact. So are the norms on the stream of a post-norm model, whose biases go to `biases`. Every split
is compared with the real activation, and refused if its parts do not add up.
"""

from collections.abc import Iterable

import numpy as np
import torch
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor

from circuits import metrics
from circuits.data import Inputs
from circuits.data.convert import Array, as_integer
from circuits.decompose.split import Split
from circuits.decompose.stream import BIASES, WrittenStream, require_small
from circuits.engine.runs import Interventions
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.model.checks import tolerance, working
from circuits.model.norms import capped, shrinkage
from circuits.model.sites import Site, parse_head
from circuits.where import ANSWER, At, as_where


def logits(
    model: Model, data: Inputs, *interventions: Interventions, of: Array | None = None
) -> Split:
    """Direct logit attribution at the answers: [n, part, logit].

    The parts are `embed`, each head, each MLP and `biases`. `of` picks logits by name or id.

    >>> decompose.logits(model, data[:5], of=["#6", "#7"])["L1H3"].shape
    torch.Size([5, 2])
    """
    stream = WrittenStream(model, data, interventions, None)
    parts = stream.parts(stream.at_answers)
    return _to_logits(stream, "Direct logit attribution", parts, stream.n_parts, of, BIASES)


def logit_difference(
    model: Model, data: Inputs, right: Array, wrong: Array, *interventions: Interventions
) -> Split:
    """Direct attribution to the right answer's logit less the wrong one's: [n, part, 1].

    Each is an output's id or name, or has one for each input or for each position.

    >>> decompose.logit_difference(model, data, data.answers, "#1")["L1H3"].shape
    torch.Size([200, 1])
    """
    stream = WrittenStream(model, data, interventions, None)
    out, title = stream.out, "Direct attribution to the logit difference"
    ids = torch.stack([metrics.output_ids(out, answer) for answer in (right, wrong)], -1)
    ids = stream.at_answers(ids) if out.data.per_position else ids
    given = (ids >= 0).all(1) & (True if stream.scored is None else stream.scored)
    if not given.any():
        raise CircuitsError("No input has both a right and a wrong answer where it is scored.")
    parts = stream.parts(stream.at_answers)
    names, both = _shares(stream, parts, ids.clamp(min=0), BIASES)
    values = (both[..., :1] - both[..., 1:]).masked_fill(~given[:, None, None], torch.nan)
    return Split(title, names, values, ("", ["logit difference"]), out.method)


def sources(
    model: Model, data: Inputs, head: str, *interventions: Interventions, of: Array | None = None
) -> Split:
    """Like `logits`, with one head's part split further by the token that it attended to.

    The parts are that head's source tokens, and `rest` for everything else in the model.

    >>> decompose.sources(model, task.parse("aabbbbbbbb"), "L1H3").parts
    ['a', 'b', 'BOS', 'ANS', 'rest']
    """
    layer, index = parse_head(head)
    pattern, values = Site(layer, index, "pattern"), Site(layer, index, "v")
    stream = WrittenStream(model, data, interventions, None, [pattern, values])
    given, writer = stream.data, stream.writers.by_layer[layer]
    rows = given.answer_positions.nonzero()[:, 0]
    present = given.tokens[given.unpadded].unique().tolist()
    names = [given.vocab.tokens[i] if given.vocab else str(i) for i in present]
    # A token may be called what the remainder is.
    names = [f"token {name}" if name == "rest" else name for name in names]

    def parts() -> Iterable[tuple[str, Tensor]]:
        weights = stream.at_answers(stream.read(pattern))
        total = stream.total(layer, stream.at_answers)
        mixed = stream.adapter.clipped(stream.read(values))[rows]
        onward = stream.onward(Site(layer, index), stream.at_answers)
        for name, token in zip(names, present, strict=True):
            z = einsum(weights * (given.tokens[rows] == token), mixed, "a key, a key d -> a d")
            yield name, onward(writer.share(z @ writer.weight[index], total))
        others = (
            x for name, x in stream.parts(stream.at_answers) if name != str(Site(layer, index))
        )
        yield "rest", torch.stack([*others]).sum(0)

    title = f"{head}'s logits by source token"
    return _to_logits(stream, title, parts(), len(names) + 1, of, "rest")


def inputs(
    model: Model, data: Inputs, site: str, *interventions: Interventions, position: At = None
) -> Split:
    """A head's query, key or value (`L1H3.q`) by writer: [n, part, d_head].

    It is taken at the answers, or at `position`, which every input must have.

    >>> decompose.inputs(model, data[:5], "L1H3.q").parts
    ['embed', 'L0H0', 'L0H1', 'L0H2', 'L0H3', 'biases']
    """
    target, at = Site.parse(site), ANSWER if position is None else as_where(position)
    if target.part not in ("q", "k", "v"):
        raise CircuitsError(f"Expected a head's .q, .k or .v, not {target}.")
    stream = WrittenStream(model, data, interventions, target.layer, [target])
    chosen = at.mask(stream.data)
    if at != ANSWER and not chosen.any(1).all():
        raise CircuitsError(f"Not every input has a {at}.")
    parts = stream.into_head(target, lambda x: x[chosen])
    values = torch.stack([*parts.values()], 1)
    return Split(
        title=f"{target} at {at}",
        parts=list(parts),
        values=values,
        axis=("dimension", [str(i) for i in range(values.shape[-1])]),
        method=stream.out.method,
        scored=stream.scored if at == ANSWER else None,
    )


def scores(
    model: Model, data: Inputs, head: str, *interventions: Interventions, by: str = "query"
) -> Split:
    """Scaled scores from the answers, by the query's or the key's writer: [n, part, key].

    A key that the query cannot see is NaN. With ALiBi, `distance` is one more part.

    >>> decompose.scores(model, data[:5], "L1H3", by="key")["L0H0"].shape
    torch.Size([5, 12])
    """
    if by not in ("query", "key"):
        raise CircuitsError(f"Scores are split by 'query' or by 'key', not {by!r}.")
    layer, index = parse_head(head)
    q, k, pattern = (Site(layer, index, part) for part in ("q", "k", "pattern"))
    stream = WrittenStream(model, data, interventions, layer, [q, k, pattern])
    given, adapter = stream.data, stream.adapter
    scorer, positions = adapter.scorer(layer, given.longest), given.positions
    rows, columns = given.answer_positions.nonzero().T

    split, other = (q, k) if by == "query" else (k, q)
    fixed, products = scorer.ready(other.part, stream.read(other), positions), {}
    for name, part in stream.into_head(split, lambda x: x).items():
        ready = scorer.rotated(scorer.limited(split.part, part, stream.read(split)), positions)
        queries, keys = (ready, fixed) if by == "query" else (fixed, ready)
        products[name] = einsum(queries[rows, columns], keys[rows], "a d, a key d -> a key")
    values = torch.stack([*products.values()], 1) / scorer.divisor
    raw, names = values.sum(1, keepdim=True), list(products)
    values = values * shrinkage(raw, capped(raw, scorer.cap))
    if scorer.slopes is not None:
        distance = scorer.distance_penalty(index, given.tokens.shape[1])[columns]
        values, names = torch.cat([values, distance[:, None]], 1), [*names, "distance"]

    seen = adapter.visible(layer, given, given.longest)[rows, columns]
    off = scorer.softmax(index, values.sum(1), seen) - stream.at_answers(stream.read(pattern))
    size = (values * seen[:, None]).abs().max().clamp(min=1)
    if off.abs().max() > tolerance(adapter.dtype) * size or not adapter.rotates_alike(layer, given):
        raise CircuitsError(
            f"q·k does not give {pattern} on these inputs, so its scores cannot be split. The "
            "pattern is edited, or the model rescales its attention with the input's length."
        )
    return Split(
        title=f"{head}'s scores by {by} writer",
        parts=names,
        values=values.masked_fill(~seen[:, None], torch.nan),
        axis=("key position", [str(i) for i in range(values.shape[-1])]),
        method=stream.out.method,
        scored=stream.scored,
    )


def _to_logits(
    stream: WrittenStream,
    title: str,
    parts: Iterable[tuple[str, Tensor]],
    n_parts: int,
    of: Array | None,
    constant: str,
) -> Split:
    out, vocab, ids = stream.out, stream.data.vocab, _output_ids(stream, of)
    answers = int(stream.data.answer_positions.sum())
    require_small(answers * n_parts * len(ids), "Pick some logits with `of`")
    writers, values = _shares(stream, parts, torch.tensor([ids]), constant)
    names = [vocab.outputs[i] if vocab else str(i) for i in ids]
    numbers = [vocab.values[i] for i in ids] if vocab and vocab.values else []
    return Split(title, writers, values, ("logit", names), out.method, numbers, stream.scored)


def _shares(
    stream: WrittenStream,
    parts: Iterable[tuple[str, Tensor]],
    ids: Int[Tensor, "rows logit"],
    constant: str,
) -> tuple[list[str], Float[Tensor, "answer part logit"]]:
    """`ids` has one row for all the answers, or a row for each."""
    out, final = stream.out, stream.adapter.weights.unembedding
    whole, weight = stream.at_answers(stream.read(stream.whole)), final.out.weight.T[ids]

    def unembedded(x: Tensor) -> Tensor:
        return x @ weight[0].T if len(ids) == 1 else einsum(x, weight, "a d, a logit d -> a logit")

    shares = {name: unembedded(final.norm.linear(part, whole)) for name, part in parts}
    offset = unembedded(final.norm.offset + torch.zeros_like(whole))
    shares[constant] = shares[constant] + offset + final.out.offset[ids]

    values = rearrange([*shares.values()], "part answer logit -> answer part logit")
    raw = values.sum(1, keepdim=True)
    values = values * shrinkage(raw, capped(raw, final.cap))
    real = stream.at_answers(out.logits) if out.data.per_position else out.logits
    stream.check(values, working(real.gather(1, ids.expand(len(real), -1))), "the logits")
    return list(shares), values


def _output_ids(stream: WrittenStream, of: Array | None) -> list[int]:
    count = stream.out.logits.shape[-1]
    of = of.tolist() if isinstance(of, Tensor | np.ndarray | np.integer) else of
    listed = [of] if isinstance(of, str | int) else list(of or range(count))
    ids = [
        stream.data.require_vocab().output_id(output)
        if isinstance(output, str)
        else as_integer(output)
        for output in listed
    ]
    if not all(i is not None and 0 <= i < count for i in ids):
        raise CircuitsError(f"The model's logits have the ids 0 to {count - 1}.")
    return [i for i in ids if i is not None]
