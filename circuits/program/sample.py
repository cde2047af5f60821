"""A model on some inputs, with its own answers in a program's terms. It holds no labels."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits import targets
from circuits.data import Data, Inputs, splitting
from circuits.engine.intervention import Context, Intervention, Plan, Reader
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.language.interpreter import AttentionBatch, Cells, Interpreter
from circuits.language.values import NONE, Codes
from circuits.model import Adapter, Model
from circuits.model.checks import working
from circuits.model.sites import Site, parse_head
from circuits.program.clock import tick
from circuits.rules.alphabet import Alphabet
from circuits.targets import Target
from circuits.where import as_where

Mask = Bool[Tensor, "n pos"]
_PAIRS, _FEWEST_ROWS = 20_000_000, 20
MOST_FOR_ALL = 50_000  # tokens, for every input to be tested


class Sample:
    """`data` is padded on the right, and its answers only mark the positions that are scored."""

    def __init__(self, model: Model, data: Data, target: Target, codes: Codes, ahead: bool) -> None:
        self.model, self.data, self.target, self.codes = model, data, target, codes
        self.vocab, self.scored = data.require_vocab(), data.answer_positions & data.unpadded
        self.values = Interpreter(data, ahead, codes)
        self.complete = False
        """Whether these are all the inputs that there are, of their lengths."""
        self.codings: dict[Any, Any] = {}
        """What has been fitted with this sample as the reference."""
        self._read: dict[Site, Tensor] = {}
        self._writers: dict[int, Tensor] = {}

    @classmethod
    def of(cls, model: Model, inputs: Inputs) -> "Sample":
        """The distinct inputs that have an answer."""
        adapter = Adapter(model)
        if adapter.real_inputs or (data := adapter.named(inputs).to("cpu")).real_valued:
            raise CircuitsError(
                "A program is about tokens and named answers, and this model works on real numbers."
            )
        adapter.check_weights()
        columns = (data.first[:, None] + torch.arange(data.longest)).minimum(data.last[:, None])
        real = torch.arange(data.longest) < data.lengths[:, None]
        tokens = data.tokens.long().gather(1, columns)
        scored = data.answer_positions.gather(1, columns) & real
        if not data.per_position:
            scored &= data.scored[:, None]
        layers = range(model.cfg.n_layers)
        ahead = any(adapter.attention(i, data.longest).mask.triu(1).any() for i in layers)
        if not ahead:  # What follows the last answer cannot make an input a different one.
            real &= scored.flip(1).cumsum(1).flip(1) > 0
        tokens = tokens * real
        kinds = tokens.where(real, -1).unique(dim=0, return_inverse=True)[1]
        answered = scored.any(1).nonzero()[:, 0].tolist()
        if not (rows := sorted({int(kinds[row]): row for row in reversed(answered)}.values())):
            raise CircuitsError("None of these inputs has a position that is answered.")
        width = int(real.sum(1).max())
        tokens, real, scored = (each[rows, :width] for each in (tokens, real, scored))
        one_each = bool((scored.sum(1) == 1).all())
        blind = replace(
            data,
            tokens=tokens,
            mask=real,
            answers=tokens[:, 0] * 0 if one_each else torch.where(scored, 0, targets.NO_ANSWER),
            answer_at=scored.byte().argmax(1) if one_each else None,
            target=targets.CLASS,
        )
        sample = cls(model, blind, data.target, Codes(blind.require_vocab().token_ids), ahead)
        sample.complete = tokens.numel() <= MOST_FOR_ALL and _is_every_input(blind)
        return sample

    def __len__(self) -> int:
        return len(self.data)

    def take(self, rows: Int[Tensor, " kept"]) -> "Sample":
        """Some rows, no wider than the longest of them."""
        data = self.data[rows]
        width = data.longest
        data = replace(
            data,
            tokens=data.tokens[:, :width],
            mask=data.unpadded[:, :width],
            answers=data.truth[:, :width] if data.per_position else data.answers,
            subset=self.data.subset,
        )
        return self.on(data)

    def split(self, share: float | int, seed: int) -> tuple["Sample", "Sample"]:
        """Inputs to fit on, and a share of others that are not even their beginnings."""
        fitted, held = splitting.split(self.data, float(share), seed, not self.values.ahead)
        return self.take(fitted), self.take(held)

    def first(self, tokens: int) -> "Sample":
        """The first rows: as many as have this many tokens, and whose patterns fit in memory."""
        most = min(
            int((self.data.lengths.cumsum(0) <= tokens).sum()), _PAIRS // self.data.longest**2
        )
        return self.take(torch.arange(min(len(self), max(most, _FEWEST_ROWS))))

    def on(self, data: Data, model: Model | None = None) -> "Sample":
        """Other inputs, and perhaps another model, with the same codes for names."""
        model = self.model if model is None else model
        return Sample(model, data, self.target, self.codes, self.values.ahead)

    def given(self, values: Mapping[Any, Tensor]) -> "Sample":
        """The same inputs and activations, with these values in place of some expressions' own."""
        other = copy.copy(self)
        other.values, other.codings = self.values.given(values), {}
        return other

    def only(self, cells: Mask) -> "Sample":
        """The same inputs and activations, with only the answers at these cells counting."""
        other = copy.copy(self)
        other.answers, other.scored = self.answers, self.scored & cells
        return other

    def names(self, row: int) -> list[str]:
        ids = self.data.tokens[row][self.data.unpadded[row]]
        return [self.vocab.tokens[i] for i in ids.tolist()]

    @cached_property
    def alphabet(self) -> Alphabet:
        return Alphabet(self.data)

    @cached_property
    def answers(self) -> Float[Tensor, "n pos"]:
        """The codes of the unedited model's answers."""
        return self.answer([])

    def logits(self, edits: Sequence[Intervention]) -> Float[Tensor, "answer output"]:
        tick()
        logits = run(self.model, self.data, edits).logits
        return logits[self.scored] if self.data.per_position else logits

    def under(self, edits: Sequence[Intervention], site: str) -> Float[Tensor, "n pos d"]:
        """A site's activation in an edited run."""
        tick()
        return working(run(self.model, self.data, edits, read=site).activations[site])

    def answer(self, edits: Sequence[Intervention]) -> Float[Tensor, "n pos"]:
        return self.named(self.logits(edits))

    def named(self, logits: Float[Tensor, "answer output"]) -> Float[Tensor, "n pos"]:
        """The codes of the answers that these logits give."""
        outputs = self.vocab.outputs
        if logits.shape[-1] != len(outputs):
            raise CircuitsError(
                f"The model has {logits.shape[-1]} outputs, but {len(outputs)} have names."
            )
        predicted = self.target.predict(logits)
        distinct, index = predicted.unique(dim=0, return_inverse=True)
        named = [self.target.name(each, outputs) for each in distinct]
        codes = [self.codes.of(n if isinstance(n, str) else tuple(sorted(n))) for n in named]
        found = torch.full(self.scored.shape, NONE, dtype=torch.float64)
        return found.masked_scatter(self.scored, found.new_tensor(codes)[index])

    def differs(self, answers: Float[Tensor, "n pos"]) -> Bool[Tensor, "n pos"]:
        return (answers != self.answers) & self.scored

    def agreement(self, answers: Float[Tensor, "n pos"]) -> float:
        """The share of inputs on which every answer is the unedited model's."""
        return float((~self.differs(answers).any(1)).double().mean())

    def read(self, *sites: str) -> list[Float[Tensor, "n pos d"]]:
        """Unedited activations, in at least single precision."""
        parsed = [Site.parse(each) for each in sites]
        if missing := [each for each in parsed if each not in self._read]:
            tick()
            found = run(self.model, self.data, read=missing).activations
            for each in missing:
                x = found[str(each)]
                self._read[each] = x.to(torch.promote_types(x.dtype, torch.float32))
        return [self._read[each] for each in parsed]

    def output_weights(self, head: str) -> Float[Tensor, "d_head d_model"]:
        layer, index = parse_head(head)
        if layer not in self._writers:
            self._writers[layer] = Adapter(self.model).weights.outputs(layer).weight.double()
        return self._writers[layer][index]

    def with_head(self, head: str) -> Interpreter:
        """For rules that read the head's own attention, which is then the unedited model's."""
        visible = self.values.visible(Cells.every(self.data))
        batch = AttentionBatch(self.data, slice(None), self.read(f"{head}.pattern")[0], visible)
        return Interpreter(self.data, self.values.ahead, self.codes, batch)

    def live(self, site: str) -> Bool[Tensor, "n pos"]:
        """The positions at which a site can reach an answer."""
        parsed = Site.parse(site)
        final = parsed.layer == self.model.cfg.n_layers - 1
        read_on = parsed.part in ("k", "v", "resid_pre") or not final
        return self.data.unpadded if read_on else self.scored


def _is_every_input(data: Data) -> bool:
    """Whether, at each length, every symbol stands in every place but those of fixed tokens."""
    vocab = data.require_vocab()
    symbols = set(vocab.ids(vocab.symbols))
    for length in data.lengths.unique().tolist():
        rows = data.tokens[data.lengths == length, :length]
        columns = [set(column.tolist()) for column in rows.T]
        free = [column for column in columns if len(column) > 1]
        every = symbols - {min(column) for column in columns if len(column) == 1}
        lone = not free and len(symbols) > 1 and any(column & symbols for column in columns)
        if (
            lone
            or any(column != every for column in free)
            or len(rows) != math.prod(map(len, free))
        ):
            return False
    return True


def overwrite(
    site: str, values: Float[Tensor, "#n #pos d"], cells: Bool[Tensor, "n pos"]
) -> Intervention:
    """At these cells, the site holds these values."""
    whole = values.expand(*cells.shape, -1)
    return _Overwrite((Site.parse(site),), as_where(None), whole, cells)


@dataclass(frozen=True, eq=False, repr=False)
class _Overwrite(Intervention):
    values: Tensor
    cells: Tensor

    any_rows = True
    overwrites = False

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        def put(x: Tensor, context: Context) -> Tensor:
            cells = self.cells[context.rows].to(x.device)
            return torch.where(cells[..., None], self.values[context.rows].to(x), x)

        return [Plan(self.sites[0], put)]

    def describe(self) -> str:
        return "what a program says"

    @property
    def tied_to_rows(self) -> bool:
        return True
