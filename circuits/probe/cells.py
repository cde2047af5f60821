"""Where a variable is looked for, and the activations there, a batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits import where
from circuits.data import Data
from circuits.data.convert import as_integer
from circuits.data.vocab import Vocab
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.language.inputs import IS_ANSWERED, Marked
from circuits.language.values import NUMBER
from circuits.language.variables import Variable
from circuits.model import Adapter, Model
from circuits.model.sites import Site
from circuits.probe.values import Values, is_expression
from circuits.runtime.progress import progress
from circuits.where import At, Where

_BATCH_NUMBERS = 2**23


def as_site(name: Any, adapter: Adapter) -> Site:
    """One site of the model, which has a vector at each position."""
    site = Site.parse(name)
    site.check(adapter)
    if site.part == "pattern":
        raise CircuitsError(
            f"{site} is attention, not a vector that could hold a variable. Use the head's "
            "output, query, key or value."
        )
    return site


def locate(given: Any, values: Values, at: At, data: Data) -> tuple[Values, Where]:
    """The values, and where to look for them: `at`; or by default at the answer position if an
    input has one value, and otherwise wherever there are values.

    An expression with one value for an input can also be sought where it has none.
    """
    own = Where.of(given.where) if isinstance(given, Variable) else where.ANYWHERE
    if at is not None:
        condition = where.as_where(at)
        if is_expression(given) and values.steady:
            return values.spread().only(data.unpadded), condition
        return values, condition & own
    if values.per_input:
        return values, where.ANSWER
    if values.known.equal(own.mask(data)):
        return values, own
    if not is_expression(given):
        return values, _common_positions(values.known, data) or own
    # NaN is unequal to itself.
    valued = own & (given.eq(given) if given.type == NUMBER else given.ne(None))
    return values, valued if values.known.equal(valued.mask(data)) else own


@dataclass(frozen=True, eq=False)
class Positions:
    """A condition on positions, with what it needs from the fitted inputs to serve on bare tokens:
    their names, and where they were answered. That is None if it differs between them.
    """

    at: Where
    vocab: Vocab | None
    answered: Where | None

    @classmethod
    def of(cls, at: Where, data: Data) -> "Positions":
        marks, columns = data.answer_positions.cpu(), torch.arange(data.tokens.shape[1])
        at_end = marks.equal(columns == data.last.cpu()[:, None])
        return cls(at, data.vocab, where.ANSWER if at_end else _common_positions(marks, data))

    def named(self, data: Data) -> Data:
        return data if data.vocab or not self.vocab else replace(data, vocab=self.vocab)

    def mask(self, data: Data) -> Bool[Tensor, "n pos"]:
        bare = data.answers is None and data.answer_at is None
        if bare and self.answered != where.ANSWER and IS_ANSWERED in self.at.expr.below():
            if self.answered is None:
                raise CircuitsError(
                    "This was fitted at answer positions, which bare tokens do not show. Give "
                    "Data with its answers, or say where with at=."
                )
            data = replace(data, answers=torch.where(self.answered.mask(data), 0, -100))
        return self.at.mask(self.named(data))

    @property
    def condition(self) -> Where:
        """What an intervention takes as its `at`."""
        if any(isinstance(part, Marked) for part in self.at.expr.below()):
            return self.at  # It names rows of the run, and so must see the batch itself.
        return Where(str(self.at), self.mask, self.at.reads)


def _common_positions(marks: Bool[Tensor, "n pos"], data: Data) -> Where | None:
    """If the marks are at the same positions of every input, those."""
    positions = data.positions.cpu().expand_as(marks)[marks].unique().tolist()
    common = where.position(*positions) if positions else None
    return common if common is not None and common.mask(data).cpu().equal(marks) else None


def activations(
    model: Model,
    data: Data,
    rows: Bool[Tensor, " n"],
    sites: Sequence[Site],
    batch_size: int | None = None,
) -> Iterator[tuple[Int[Tensor, " batch"], Mapping[str, Tensor]]]:
    """Some of these rows at a time, with each site's [batch, pos, d] on the CPU, by its name."""
    cfg, chosen = Adapter(model).cfg, rows.nonzero()[:, 0]
    widths = sum(width_bound(site, cfg) for site in sites)
    size = as_integer(batch_size) or _BATCH_NUMBERS // (data.tokens.shape[1] * widths + cfg.d_vocab)
    # Without answers, no logits are kept but one position's.
    bare = Data(data.tokens, mask=data.unpadded, answer_at=data.answer_at)
    with progress("probe", len(chosen), unit=" inputs") as bar:
        for batch in chosen.split(max(1, size)):
            yield batch, run(model, bare[batch], read=sites, batch_size=batch_size).activations
            bar.update(len(batch))


def width_bound(site: Site, cfg: Any) -> int:
    """About how many numbers the site has at a position."""
    if site.part == "neurons":
        return getattr(cfg, "d_mlp", None) or 4 * cfg.d_model
    return cfg.d_model if site.head is None else cfg.d_head
