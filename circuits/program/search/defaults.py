"""Variables that no head was seen to offer. A program may use them, at a price."""

from circuits.program.language import commonest, count, pick, rarest, seen
from circuits.program.search.alphabet import Alphabet
from circuits.program.search.pool import Offer, Pool, with_differences
from circuits.program.search.selectors import places
from circuits.program.syntax import POSITION, TOKEN, TRUE, Expr, key

_LARGEST_PERIOD, _FEW = 6, 6
_POSITION, _UNSEEN = 2.5, 4.0  # surcharges


def positions(alphabet: Alphabet) -> Pool:
    """What the embedding gives, and where the separators stand."""
    remainders = [POSITION % period for period in range(2, _LARGEST_PERIOD + 1)]
    pool: Pool = {TOKEN: Offer(0.0), POSITION: Offer(2 * _POSITION)}
    pool |= {alphabet.place_of(name): Offer(_UNSEEN) for name in alphabet.separators}
    return pool | {each: Offer(_POSITION) for each in remainders}


def unseen(alphabet: Alphabet) -> Pool:
    """The language's plain uses of one head or two, for a model whose attention is hard to read."""
    here, earlier = key(TOKEN), key(POSITION) < POSITION
    previous, before = (pick(TOKEN, key(POSITION).eq(POSITION - k)) for k in (1, 2))
    found: list[Expr] = [pick(TOKEN, where) for where in places(alphabet)]
    found += [
        pick(TOKEN, key(previous).eq(TOKEN), "first"),
        pick(TOKEN, key(previous).eq(TOKEN) & key(before).eq(previous), "first"),
        pick(previous, here.eq(TOKEN) & earlier, "first"),
        count(here.eq(TOKEN)),
    ]
    for name in alphabet.separators:
        found += [alphabet.after(name), pick(previous, here.eq(name))]
    for size in alphabet.sizes:
        for where, order in ((TRUE, "smallest"), (TRUE, "largest")):
            found.append(pick(TOKEN, where, order, size))
        found.append(pick(TOKEN, key(size) > size, "smallest", size))
        found.append(pick(TOKEN, key(size) < size, "largest", size))
    if len(alphabet.symbols) > 2:
        found += [gather(TOKEN, alphabet.plain_key) for gather in (commonest, rarest)]
    for name in (each for each in alphabet.named if each in alphabet.symbols):
        found += [count(here.eq(name)), seen(here.eq(name))]
    for name in alphabet.symbols if len(alphabet.symbols) <= _FEW else ():
        found.append(pick(TOKEN, here.ne(name), "last"))
        for other in alphabet.symbols:
            found.append(count(here.eq(name) & key(previous).eq(other)))
        for period in (2, 3) if len(alphabet.symbols) <= 3 else ():
            for remainder in range(period):
                alike = ((POSITION - key(POSITION)) % period).eq(remainder)
                found.append(count(alike & here.eq(name)))
    return with_differences({each: Offer(_UNSEEN) for each in found})
