"""The model's logits as a function of how one head shares its attention among a few keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuits import force, where
from circuits.attention import position_labels
from circuits.data import Data, Task
from circuits.data.convert import as_integer
from circuits.engine.intervention import edit
from circuits.engine.runs import run, run_each
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.checks import gap, tolerance, working
from circuits.model.sites import Site, heads, parse_head
from circuits.table import Table

Key = str | int
"""A token's name, or a position."""


@dataclass(frozen=True)
class Mixture:
    """`logits(alpha)` takes [n, corner] weights whose rows sum to one."""

    head: str
    corners: tuple[str, ...]
    query: str
    example: Data
    method: dict[str, Any]
    keys: tuple[where.Where, ...] = field(repr=False)
    queries: where.Where = field(repr=False)
    _evaluate: Callable[[Tensor], Tensor] = field(repr=False)

    def logits(self, alpha: Float[Tensor, "n corner"]) -> Float[Tensor, "n output"]:
        whole = bool(((alpha.sum(-1) - 1).abs() <= 1e-4).all() and (alpha >= -1e-6).all())
        if alpha.shape[-1] != len(self.corners) or not whole:
            raise CircuitsError(
                f"Each row of α needs {len(self.corners)} weights, from 0 to 1, that sum to one."
            )
        with torch.no_grad():
            return self._evaluate(alpha)

    def sweep(self, points: int = 101) -> Table:
        """The answer (its value, if ordered) and margin, from the second corner to the first."""
        steps, vocab = torch.linspace(0, 1, points), self.example.require_vocab()
        top = self.logits(self._line(steps, None, None)).topk(2)
        values = [vocab.values[i] if vocab.values else i for i in top.indices[:, 0].tolist()]
        rows = [values, (top.values[:, 0] - top.values[:, 1]).tolist()]
        across = (f"α({self.corners[0]})", [f"{step:.5g}" for step in steps.tolist()])
        title = f"From {self.corners[1]} to {self.corners[0]}, at query {self.query}"
        return Table.of(title, rows, ("", ["answer", "margin"]), across, self.method)

    def boundaries(
        self, start: Sequence[float] | None = None, end: Sequence[float] | None = None
    ) -> Table:
        """Where the answer changes along a line, from 0 at `start` to 1 at `end`, within 1e-6.

        The default line runs from the second corner to the first. A band narrower than 1/256
        is missed if the same answer lies on both its sides.
        """

        def answer(steps: Tensor) -> Tensor:
            return self.logits(self._line(steps, start, end)).argmax(-1)

        steps = torch.linspace(0, 1, 257)
        answers = answer(steps)
        for _ in range(12):
            changes = (answers[1:] != answers[:-1]).nonzero()[:, 0]
            if len(changes):
                middle = (steps[changes] + steps[changes + 1]) / 2
                steps, order = torch.cat([steps, middle]).sort()
                answers = torch.cat([answers, answer(middle)])[order]
        changes = (answers[1:] != answers[:-1]).nonzero()[:, 0]
        names = self.example.require_vocab().outputs
        rows = ("change", [f"{names[answers[i]]}→{names[answers[i + 1]]}" for i in changes])
        places = (steps[changes] + steps[changes + 1]) / 2
        return Table.of("Boundaries along a line", places, rows, ("", ["at"]), self.method)

    def _line(
        self, steps: Tensor, start: Sequence[float] | None, end: Sequence[float] | None
    ) -> Float[Tensor, "n corner"]:
        corners = torch.eye(len(self.corners))
        a, b = (
            default if given is None else torch.tensor(given, dtype=torch.float32)
            for given, default in ((start, corners[1]), (end, corners[0]))
        )
        if not a.shape == b.shape == (len(corners),):
            raise CircuitsError(f"Each end of the line needs {len(corners)} weights.")
        return a + steps[:, None] * (b - a)


def mixture(
    model: Model,
    example: Data | Task,
    corners: str | Sequence[Key],
    query: Key | None = None,
    head: str | None = None,
) -> Mixture:
    """Mix the values that `head` has at `corners` of one input, as read from `query`.

    A task can stand for the input where values depend on the token alone: in a single layer
    without positions. `query` is the answer position unless every position has an answer.

    >>> model, task = models.load("histogram-dot-sftm")
    >>> edge = mixture(model, task, "BC", query="B")
    >>> edge.logits(torch.tensor([[0.5, 0.5], [1.0, 0.0]])).shape
    torch.Size([2, 11])
    """
    head = only_head(model) if head is None else head
    site = Site(*parse_head(head))
    site.check(model)
    if not Adapter(model).softmax:
        raise CircuitsError(
            "This mixer has no softmax, so its weights do not sum to one and real inputs do not "
            "lie on the α-simplex. Probe a +sftm mixer."
        )
    if isinstance(example, Data):
        example = Adapter(model).named(example)
    vocab = example.require_vocab() if isinstance(example, Data) else example.vocab
    listed = [corners] if isinstance(corners, str) else corners
    keys: list[Key] = []
    for each in listed:
        position = as_integer(each)
        keys += vocab.split(str(each)) if position is None else [position]
    if isinstance(query, str):
        if len(names := vocab.split(query)) != 1:
            raise CircuitsError(f"The query is one token, which {query!r} is not.")
        query = names[0]
    if len(keys) < 2 or len(set(keys)) < len(keys):
        raise CircuitsError(f"A mixture needs two or more different corners, not {keys}.")
    data = example if isinstance(example, Data) else _holding(model, example, [*keys, query])
    if len(data) != 1:
        raise CircuitsError(f"A mixture is made from one input, not {len(data):,}. Use data[i].")
    data = _without_padding(Adapter(model).prepare(data))
    masks = torch.cat([where.as_where(key).mask(data) for key in keys])
    queries = where.ANSWER if query is None else where.as_where(query)
    for key, mask in [*zip(keys, masks, strict=True), (query, queries.mask(data))]:
        if not mask.any():
            raise CircuitsError(f"The input {data.texts()[0]!r} has no {key}.")
    if (masks.sum(0) > 1).any():
        raise CircuitsError(f"The corners {keys} share a position, so they are not different.")
    at = int(queries.mask(data)[0].nonzero()[-1])

    def label(key: Key) -> str:
        return key if isinstance(key, str) else position_labels(data)[key]

    method = {"head": head, "query": label(at if query is None else query)}
    method |= {"input": data.texts()[0]} if isinstance(example, Data) else {}
    return Mixture(
        head=head,
        corners=tuple(map(label, keys)),
        query=method["query"],
        example=data,
        method=method,
        keys=tuple(map(where.as_where, keys)),
        queries=queries,
        _evaluate=_evaluator(model, data, site, keys, at),
    )


def _without_padding(example: Data) -> Data:
    if not example.padded:
        return example
    real = example.unpadded[0]
    return replace(
        example,
        tokens=example.tokens[:, real],
        answers=example.truth[:, real] if example.per_position else example.answers,
        answer_at=example.answer_column - example.first,
        mask=example.unpadded[:, real],
    )


def only_head(model: Model) -> str:
    if len(names := heads(model)) > 1:
        raise CircuitsError(f"This model has {len(names)} heads. Name one, as in head='L0H0'.")
    return names[0]


def _holding(model: Model, task: Task, keys: Sequence[Key | None]) -> Data:
    """An input that holds every key, for a model in which the rest of it does not matter."""
    encoding = getattr(model.cfg, "positional_embedding_type", "standard")
    positional = encoding == "standard" and Adapter(model).weights.position_codes is not None
    if len(heads(model)) > 1 or positional or any(type(key) is int for key in keys):
        raise CircuitsError(
            "Here the result depends on the whole input, so give one: task.parse('…')."
        )
    data, vocab = task.sample(1), task.vocab
    letters = vocab.ids([str(key) for key in dict.fromkeys(keys) if key in vocab.symbols])
    tokens, places = data.tokens.clone(), data.holds(vocab.symbols)[0].nonzero()[:, 0]
    if len(letters) > len(places):
        raise CircuitsError(f"{len(letters)} letters do not fit in a word of {len(places)}.")
    tokens[0, places[: len(letters)]] = tokens.new_tensor(letters)
    return task.label(tokens)


def _evaluator(
    model: Model, data: Data, head: Site, keys: Sequence[Key], at: int
) -> Callable[[Tensor], Tensor]:
    def answered(logits: Tensor) -> Tensor:
        return logits[:, at] if data.per_position else logits

    adapter = Adapter(model)
    at_answer = data.per_position or at == int(data.answer_column)
    shortcut = adapter.readout() if at_answer and head.layer == model.cfg.n_layers - 1 else None
    stream = Site(head.layer, None, shortcut[0] if shortcut else "resid_pre")
    forced = {key: force.attention(head, force.to(key), at) for key in keys}
    runs = run_each(model, data, forced, read=[head, stream]).values()
    outputs, streams = (
        working(torch.cat([out.activations[str(site)][:, at] for out in runs]))
        for site in (head, stream)
    )

    def by_hooks(alpha: Tensor) -> Tensor:
        mixed = edit(head, lambda z, ctx: (alpha[ctx.rows].to(outputs) @ outputs)[:, None], at)
        return answered(run(model, data[[0] * len(alpha)], mixed).logits)

    if shortcut is None:
        return by_hooks

    # From the last layer, the stream is affine in α, and only the readout remains to be run.
    def directly(alpha: Tensor) -> Tensor:
        return shortcut[1](alpha.to(streams) @ streams)

    trial = torch.cat([torch.eye(len(keys)), torch.full((1, len(keys)), 1 / len(keys))])
    with torch.no_grad():
        error = gap(working(directly(trial)), working(by_hooks(trial)))
    return directly if error <= tolerance(adapter.dtype) else by_hooks
