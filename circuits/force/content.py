"""Rules that compare what positions hold: by size, by preference, or with a fetched token."""

from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.force.nodes import AttentionBatch, Pattern, Rule
from circuits.force.rule import PREVIOUS
from circuits.model.sites import Site, parse_head
from circuits.where import At, Where, as_where, symbol

Ranks = Float[Tensor, "batch pos"]


def _highest(batch: AttentionBatch, ranks: Float[Tensor, "batch #query pos"]) -> Pattern:
    """Evenly over the visible keys of the highest rank. A rank of NaN rules a key out."""
    ranks = ranks.where(batch.visible & ~ranks.isnan(), -torch.inf)
    return batch.evenly((ranks == ranks.amax(-1, keepdim=True)) & (ranks > -torch.inf))


def _ranks(batch: AttentionBatch, table: list[float]) -> Ranks:
    tokens = batch.data.tokens
    return torch.tensor(table, device=tokens.device)[tokens * batch.data.unpadded]


@dataclass(frozen=True, repr=False)
class BySize(Rule, kind="by size"):
    which: Literal["largest", "smallest", "next larger", "next smaller"]
    among: Where
    by: Literal["number", "symbol"]

    def __str__(self) -> str:
        order = "" if self.by == "number" else " in alphabetical order"
        among = "" if self.among == symbol() else f" among {self.among}"
        return f"the {self.which} {self.by}{order}{among}"

    def pattern(self, batch: AttentionBatch) -> Pattern:
        sizes = _ranks(batch, batch.data.require_vocab().ranks(self.by))
        keys = sizes.masked_fill(~self.among.mask(batch.data), torch.nan)[:, None, :]
        if self.which == "next larger":
            return _highest(batch, -keys.where(keys > sizes[..., None], torch.nan))
        if self.which == "next smaller":
            return _highest(batch, keys.where(keys < sizes[..., None], torch.nan))
        return _highest(batch, keys if self.which == "largest" else -keys)


@dataclass(frozen=True, repr=False)
class Preference(Rule, kind="preference"):
    names: tuple[str, ...]

    def __str__(self) -> str:
        return f"the token that it most prefers, in the order {' > '.join(self.names)}"

    def pattern(self, batch: AttentionBatch) -> Pattern:
        vocab = batch.data.require_vocab()
        table = [torch.nan] * len(vocab.tokens)
        for rank, token in enumerate(reversed(vocab.ids(self.names))):
            table[token] = float(rank)
        return _highest(batch, _ranks(batch, table)[:, None, :])


@dataclass(frozen=True, repr=False)
class Match(Rule, kind="match"):
    head: str
    fetches: Rule
    side: Literal["key", "query"]
    at: Where

    @property
    def is_induction(self) -> bool:
        return self.side == "key" and self.fetches == PREVIOUS

    def __str__(self) -> str:
        if self.is_induction:
            return f"the position after a copy of its token, as fetched by {self.head} (induction)"
        if self.side == "key":
            return f"positions to which {self.head} fetched its own token"
        return f"copies of the token that {self.head} fetched to it"

    def pattern(self, batch: AttentionBatch) -> Pattern:
        tokens, source = batch.data.tokens, self.fetches.pattern(batch)
        fetched = tokens.gather(1, source.argmax(-1))
        fetched = fetched.where(source.any(-1) & self.at.mask(batch.data), -1)
        queries, keys = (tokens, fetched) if self.side == "key" else (fetched, tokens)
        return batch.evenly(queries[:, :, None] == keys[:, None, :])


def _by_size(which: str, among: At, by: str) -> Rule:
    if by not in ("number", "symbol"):
        raise CircuitsError(f"Tokens are ordered by 'number' or by 'symbol', not {by!r}.")
    return BySize(which, symbol() if among is None else as_where(among), by)  # type: ignore[arg-type]


def largest(among: At = None, by: str = "number") -> Rule:
    """Every copy of the largest visible symbol: by its `number`, or as a `symbol` alphabetically.

    >>> force.largest()
    <the largest number>
    """
    return _by_size("largest", among, by)


def smallest(among: At = None, by: str = "number") -> Rule:
    """Like `largest`.

    >>> force.smallest(where.before("SEP"))
    <the smallest number among positions before SEP>
    """
    return _by_size("smallest", among, by)


def next_larger(among: At = None, by: str = "number") -> Rule:
    """The smallest visible symbol that is larger than the query's.

    >>> force.next_larger()
    <the next larger number>
    """
    return _by_size("next larger", among, by)


def next_smaller(among: At = None, by: str = "number") -> Rule:
    """The largest visible symbol that is smaller than the query's.

    >>> force.next_smaller(by="symbol")
    <the next smaller symbol in alphabetical order>
    """
    return _by_size("next smaller", among, by)


def preference(*names: str) -> Rule:
    """Like `priority` over tokens, but as quick for a long list as for a short one.

    >>> force.preference("c", "a", "b")
    <the token that it most prefers, in the order c > a > b>
    """
    if not names:
        raise CircuitsError("An order of preference needs at least one token.")
    return Preference(names)


def match(head: str, fetches: Rule, side: str = "key", at: At = None) -> Rule:
    """Keys where the token that an earlier `head` fetched is the query's own token.

    `fetches` is that head's rule, and `at` the queries for which it holds. With `side="query"`,
    it is the keys that hold the token which was fetched to the query.

    >>> force.match("L0H0", force.PREVIOUS)
    <the position after a copy of its token, as fetched by L0H0 (induction)>
    """
    if side not in ("key", "query"):
        raise CircuitsError(f"The fetched token is at the 'key' or the 'query', not {side!r}.")
    return Match(str(Site(*parse_head(head))), fetches, side, as_where(at))  # type: ignore[arg-type]
