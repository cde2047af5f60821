"""Variables that no head was seen to offer. A program may use them, at a price."""

from circuits.language.expr import TRUE, Expr, key
from circuits.language.gathers import commonest, count, pick, rarest, seen
from circuits.language.inputs import POSITION, TOKEN
from circuits.program.search.pool import Offer, Pool, with_differences
from circuits.program.search.settings import SearchSettings
from circuits.rules.alphabet import Alphabet, after, place_of
from circuits.rules.composing import places


def positions(alphabet: Alphabet, settings: SearchSettings) -> Pool:
    """The variables that the embedding gives, and the separators' positions."""
    remainders = [POSITION % period for period in range(2, settings.largest_period + 1)]
    pool: Pool = {TOKEN: Offer(0.0), POSITION: Offer(settings.position_price)}
    pool |= {place_of(name): Offer(settings.unseen_price) for name in alphabet.separators}
    return pool | {remainder: Offer(settings.remainder_price) for remainder in remainders}


def unseen(alphabet: Alphabet, settings: SearchSettings) -> Pool:
    """The language's plain uses of one head or two, for a model whose attention is hard to read."""
    here, earlier = key(TOKEN), key(POSITION) < POSITION
    previous, before = (pick(TOKEN, key(POSITION).eq(POSITION - k)) for k in (1, 2))
    candidates: list[Expr] = [pick(TOKEN, where) for where in places(alphabet)]
    candidates += [
        pick(TOKEN, key(previous).eq(TOKEN), "first"),
        pick(TOKEN, key(previous).eq(TOKEN) & key(before).eq(previous), "first"),
        pick(previous, here.eq(TOKEN) & earlier, "first"),
        count(here.eq(TOKEN)),
    ]
    for name in alphabet.separators:
        candidates += [after(name), pick(previous, here.eq(name))]
    for size in alphabet.sizes:
        for where, order in ((TRUE, "smallest"), (TRUE, "largest")):
            candidates.append(pick(TOKEN, where, order, size))
        candidates.append(pick(TOKEN, key(size) > size, "smallest", size))
        candidates.append(pick(TOKEN, key(size) < size, "largest", size))
    if len(alphabet.symbols) > 2:
        candidates += [gather(TOKEN, alphabet.plain_key) for gather in (commonest, rarest)]
    for name in (token for token in alphabet.named if token in alphabet.symbols):
        candidates += [count(here.eq(name)), seen(here.eq(name))]
    for name in alphabet.symbols if len(alphabet.symbols) <= settings.symbols_for_pairs else ():
        candidates.append(pick(TOKEN, here.ne(name), "last"))
        for other in alphabet.symbols:
            candidates.append(count(here.eq(name) & key(previous).eq(other)))
        for period in (2, 3) if len(alphabet.symbols) <= settings.symbols_for_periods else ():
            for remainder in range(period):
                alike = ((POSITION - key(POSITION)) % period).eq(remainder)
                candidates.append(count(alike & here.eq(name)))
    return with_differences({expr: Offer(settings.unseen_price) for expr in candidates}, settings)
