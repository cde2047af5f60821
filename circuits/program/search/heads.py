"""Read a layer's heads: enumerate what one step of attention can give, and see what they hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.language.attention import Keys, Seen
from circuits.language.expr import TRUE, Const, Expr, all_of, conjuncts, is_op
from circuits.language.functions import as_number, number
from circuits.language.gathers import Gather
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.interpreter import Cells
from circuits.language.loops import equal_to
from circuits.language.tables import table
from circuits.language.values import NAME, NUMBER, TRUTH
from circuits.program.clock import tick
from circuits.program.lines import inputs
from circuits.program.sample import Mask, Sample
from circuits.program.search.outputs import Column, Outputs
from circuits.program.search.pool import length
from circuits.program.search.settings import SearchSettings
from circuits.rules import relations
from circuits.rules.alphabet import FEW, Alphabet
from circuits.rules.describing import Describer
from circuits.rules.fitting import Observed

_DESCRIBED_PAIRS, _READ_PAIRS = 30_000, 150_000  # of a query and a key
_FEWEST_DESCRIBED, _MOST_DESCRIBED, _FEWEST_READ, _MOST_READ = 500, 1000, 1500, 3000  # cells
_FEW_KEYS = 4
_POINTED, _CHANCE = 0.35, 0.8  # of the attention, above this much of an even share, to pick a key
_IN_LINE = 0.98
_PAIRS, _PAIRED = 4, 0.12  # for each head; of its attention
_SOMETIMES = 0.3  # of the queries; keys that fewer have count for less
_LARGEST_WEIGHT, _ROUNDED = 3, 0.15  # in a sum over tokens; how near a whole number each must be


@dataclass(frozen=True)
class Gathered:
    """A gather at the sampled cells. From 0 to 1, each head's attention lends it `support`.

    A head may hold it `otherwise`: a count or a sum as a mean, and a position as a distance.
    """

    gather: Gather
    column: Column
    otherwise: Column | None
    support: Float[Tensor, " head"]
    where: Expr

    @property
    def length(self) -> float:
        return length(self.gather) + length(self.where) / 2


def some_cells(mask: Mask, most: int) -> Mask:
    """At most so many of the cells, always the same ones."""
    drawn = torch.rand(mask.shape, generator=torch.Generator().manual_seed(0)).where(mask, 2)
    return mask & (drawn <= drawn.flatten().kthvalue(min(most, mask.numel())).values)


class Layer:
    """Some heads of one layer, at the cells where each is `needed`. They read the `variables`."""

    def __init__(
        self,
        sample: Sample,
        alphabet: Alphabet,
        needed: dict[str, Mask],
        variables: Sequence[Expr],
        settings: SearchSettings,
    ) -> None:
        self.sample, self.alphabet, self.needed = sample, alphabet, needed
        self.variables, self.settings, self.heads = variables, settings, list(needed)
        self.anywhere = torch.stack(list(needed.values())).any(0)
        most = min(_MOST_READ, max(_FEWEST_READ, _READ_PAIRS // sample.scored.shape[1]))
        self.mask = some_cells(self.anywhere, most) | some_cells(sample.scored, most // 2)
        self.cells = Cells.of(self.mask)
        self.visible = sample.values.visible(self.cells)
        self._patterns = sample.read(*(f"{head}.pattern" for head in needed))

    def outputs(self, written: dict[str, tuple[Tensor, Mask]]) -> Outputs:
        return Outputs.at(self.sample, self.mask, written, self.alphabet)

    def gathered(self) -> list[Gathered]:
        """One of each set of gathers that agree on the cells: the one nearest to the attention."""
        values, cells, settings = self.sample.values, self.cells, self.settings
        present = torch.stack([mask[cells] for mask in self.needed.values()], 1).float()
        present = present / present.sum(0).clamp(min=1)
        patterns = torch.stack([pattern[cells] for pattern in self._patterns], 1).float()

        def overlap(chosen: Seen) -> Float[Tensor, " head"]:
            even = chosen.float() / chosen.sum(1, keepdim=True).clamp(min=1)
            return (patterns.minimum(even[:, None]).sum(2) * present).sum(0)

        evenness, in_sight = overlap(self.visible), self.visible.sum(1)
        held = {e: values(e)[cells.rows] for e in (POSITION, *self.variables, *self._summed())}
        best: dict[bytes, tuple[float, Gathered]] = {}
        at_answers = self.sample.scored[cells].float() / self.sample.scored[cells].sum()
        for keys, where, chosen, attended in self._keys():
            tick()
            if where != TRUE:
                chosen = chosen & values(where)[cells][:, None]
            counts, shared = chosen.sum(1), overlap(chosen)
            applies = ((counts > 0).float() @ present).clamp(min=_SOMETIMES)
            above_chance = (shared - _CHANCE * (counts / in_sight).float() @ present) / applies
            pointed = (above_chance / _POINTED).clamp(0, 1)
            if by_place := is_place(keys):
                notable = shared.maximum(at_answers @ (patterns * chosen[:, None]).sum(2))
                pointed = pointed.maximum(0.5 * (notable >= settings.notable_place))
            elif not (
                attended or pointed.max() > 0.5 or keys.order == "all" or self._is_simple(keys)
            ):
                continue
            for gather, column in self._gathers(keys, chosen, counts, held, attended):
                if self._says_nothing(gather, column) or (where != TRUE and gather.how != "pick"):
                    continue
                # A count needs no attention to its own keys: even attention will do.
                support = pointed if gather.how == "pick" else shared.maximum(evenness)
                support = support.maximum(pointed) if gather.how == "seen" else support
                merit = by_place + settings.attention_credit * float(shared.max())
                over = {"count": in_sight, "total": counts.clamp(min=1)}.get(gather.how)
                otherwise = None
                if over is not None and over.min() < over.max():
                    otherwise = column / over
                elif gather.value == POSITION:
                    otherwise = values(POSITION)[cells] - column
                gathered = Gathered(gather, column, otherwise, support, where)
                merit -= settings.variance_per_operation * gathered.length
                contents = _contents(column, gather.type)
                if contents not in best or merit > best[contents][0]:
                    best[contents] = merit, gathered
        return [gathered for _, gathered in best.values()]

    def _is_simple(self, keys: Keys) -> bool:
        """Whether the keys name no symbol, or one of so few that each may have its role."""
        named = {name for part in keys.where.below() for name in part._names}
        return len(self.alphabet.symbols) <= _FEW_KEYS or named <= set(self.alphabet.special)

    def _says_nothing(self, gather: Gather, column: Column) -> bool:
        """A constant; or the query's own value, which at most says that there is a key."""
        if (column == column[0]).all() or column.isnan().all():
            return True
        if gather.how == "total" or gather.value is None:
            return False
        # What would be the same at the query may be held only at one place.
        if gather.value != TOKEN and isinstance(equal_to(gather.keys.where, POSITION), Const):
            return False
        own = self.sample.values(gather.value)[self.cells]
        return bool(((column == own) | ~_has_value(column, gather)).all())

    def _keys(self) -> Iterator[tuple[Keys, Expr, Seen, bool]]:
        """The sets of keys that the heads are seen to attend to, and then every simple one."""
        values, width = self.sample.values, self.mask.shape[1]
        most = min(_MOST_DESCRIBED, max(_FEWEST_DESCRIBED, _DESCRIBED_PAIRS // width))
        cells = Cells.of(some_cells(self.anywhere, most))
        visible = values.visible(cells)
        describer = Describer(self.alphabet, values, cells, visible, self.variables, length)
        attended: list[tuple[Keys, Expr]] = []
        for pattern, needed in zip(self._patterns, self.needed.values(), strict=True):
            tick()
            head = Observed(values, cells, visible, pattern[cells])
            composer = describer.composer(head)
            attended += composer.terms(head, needed[cells].float()) if needed[cells].any() else []
        # Positions that the token alone gives a variable are found later, if a program uses it.
        conditional = [
            (keys, where) for keys, where in attended if inputs(where) not in ([], [TOKEN])
        ]
        nearby = [(near, TRUE) for keys, _ in attended for near in _near(keys)]
        numeric = number(TOKEN) in self.alphabet.sizes or len(self.alphabet.symbols) > _FEW_KEYS
        pairs = [(keys, TRUE) for keys in self._pairs()] if numeric else []
        for keys, where in dict.fromkeys(nearby + conditional + pairs):
            yield keys, where, keys.select(values, self.cells, self.visible), True
        for where in (TRUE, *composer.tests):
            allowed = Keys(where).select(values, self.cells, self.visible)
            single = bool(allowed.sum(1).max() <= 1)
            for order in composer.orders[: 1 if single else 3 + 2 * len(self.alphabet.sizes)]:
                chosen = order.select(values, self.cells, allowed)
                yield Keys(where, order.order, order.by), TRUE, chosen, single or where == TRUE

    def _pairs(self) -> Iterator[Keys]:
        """Two places between which a head divides its attention, however unevenly."""
        tests, cells = relations.places(self.alphabet), self.cells
        chosen = torch.stack(
            [Keys(test).select(self.sample.values, cells, self.visible) for test in tests]
        ).float()
        place = self.sample.values(POSITION)[cells].long()
        at_place = chosen.new_zeros(len(tests), int(place.max()) + 1)
        index = at_place.index_copy(1, place, chosen.argmax(2).float())
        apart = index[:, None] != index[None]
        shares = []
        for pattern, needed in zip(self._patterns, self.needed.values(), strict=True):
            here = needed[cells].float() / needed[cells].sum().clamp(min=1)
            mass = at_place.index_add(1, place, (chosen * pattern[cells].float()).sum(2) * here)
            shares.append(2 * mass[:, None].minimum(mass[None]) * apart)
        # Heads may also take turns, from position to position.
        for both in (*shares, torch.stack(shares).amax(0)):
            for share, pair in zip(*both.sum(2).triu().flatten().topk(_PAIRS), strict=True):
                if share >= _PAIRED:
                    one, other = divmod(int(pair), len(tests))
                    yield Keys(tests[one] | tests[other])

    def _gathers(
        self,
        keys: Keys,
        chosen: Seen,
        counts: Tensor,
        held: dict[Expr, Tensor],
        every_value: bool,
    ) -> Iterator[tuple[Gather, Column]]:
        several = bool(counts.max() > 1)
        carried = [TOKEN, POSITION, *self.variables[1:]] if every_value else [TOKEN, POSITION]
        ways = [("pick", value) for value in carried]
        if keys.order == "all":
            yield Gather("seen", keys), counts > 0
        if any(is_place(Keys(test)) for test in conjuncts(keys.where)):
            ways.remove(("pick", POSITION))  # It would only say whether there is such a key.
        if several:
            # All keys but one symbol's say no more than that symbol's count.
            if not isinstance(equal_to(~keys.where, TOKEN), Const):
                yield Gather("count", keys), counts.double()
            ways = [way for way in ways if way[1] != POSITION]
        if counts.max() > _FEW_KEYS:  # Each of fewer keys has its own pick.
            ways += [("commonest", TOKEN), *[("rarest", TOKEN)] * every_value]
        if several and (every_value or keys.where == self.alphabet.plain_key):
            for value in held if counts.max() > _FEW_KEYS else self.alphabet.sizes:
                if value in held and value.type == NUMBER and value != POSITION:
                    yield Gather("total", keys, value), held[value].where(chosen, 0).sum(1)
        for how, value in ways:
            gather = Gather(how, keys, value)
            column = gather.taken(chosen, held[value])
            # A pick among keys that differ has no value, and would only say whether they do.
            if not (several and how == "pick") or _has_value(column, gather)[counts > 1].all():
                yield gather, column

    def _summed(self) -> list[Expr]:
        """The numbers that a head might add up: a token's own, or whole weights for the tokens."""
        sample, alphabet = self.sample, self.alphabet
        summed = relations.numbers(TOKEN, alphabet, sample.values)
        if not 2 <= len(alphabet.symbols) <= FEW:
            return summed
        where = [sample.data.holds([symbol]) & sample.data.unpadded for symbol in alphabet.symbols]
        where = [cells if cells.any() else sample.data.unpadded for cells in where]
        for value in sample.read(*(f"{head}.v" for head in self.heads)):
            means = torch.stack([value[cells].mean(0) for cells in where])
            for direction in torch.linalg.svd(means - means.mean(0))[0].T[:2]:
                for weights in _whole_weights(direction):
                    entries = {s: w for s, w in zip(alphabet.symbols, weights, strict=True) if w}
                    if not _is_in_line(weights, [*map(as_number, alphabet.symbols)]):
                        summed.append(table(TOKEN, entries, 0))
        return list(dict.fromkeys(summed))


def is_place(keys: Keys) -> bool:
    place = equal_to(keys.where, POSITION)
    return place is not None and set(inputs(place)) <= {POSITION}


def is_pair(keys: Keys) -> bool:
    return is_op(keys.where, "or") and all(is_place(Keys(test)) for test in keys.where.parts)


def _near(keys: Keys) -> Iterator[Keys]:
    """The keys, and those with one test less. Where values agree, attention hides the order."""
    tests = conjuncts(keys.where)
    fewer = [all_of(*(t for t in tests if t != test)) for test in tests if len(tests) > 1]
    for where in (keys.where, *fewer):
        yield Keys(where, keys.order, keys.by)
        yield from (Keys(where, order) for order in ("all", "first", "last"))


def _whole_weights(direction: Float[Tensor, " symbol"]) -> Iterator[list[int]]:
    """Small whole numbers on this line, about zero. Its scale, sign and origin are arbitrary."""
    spread = (direction - direction.min()) / (direction.max() - direction.min()).clamp(min=1e-9)
    spread = spread if spread[0] >= 0.5 else 1 - spread
    for steps in range(1, 2 * _LARGEST_WEIGHT + 1):
        weights = spread * steps
        if (weights - weights.round()).abs().mean() <= _ROUNDED:
            whole = weights.round().long()
            centred = 2 * whole - steps if steps % 2 else whole - steps // 2
            yield centred.tolist()
            return


def _is_in_line(weights: Sequence[int], numbers: Sequence[float | int]) -> bool:
    """Whether the weights say no more than the numbers that the symbols spell."""
    both = torch.tensor([weights, numbers], dtype=torch.float64)
    return len(weights) > 2 and bool(both.corrcoef()[0, 1].abs() > _IN_LINE)


def _has_value(column: Column, gather: Gather) -> Bool[Tensor, " cell"]:
    return column >= 0 if gather.type == NAME else column == column


def _contents(column: Column, type_: str) -> bytes:
    plain = column if type_ == TRUTH else column.float().nan_to_num(torch.inf)
    return type_.encode() + plain.contiguous().numpy().tobytes()
