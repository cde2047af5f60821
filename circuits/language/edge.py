"""The one edge, of which circuits, routes, wiring and diagrams are made."""

from circuits.errors import CircuitsError
from circuits.language.conditions import ANSWER, Where
from circuits.model.sites import Site

EMBED, LOGITS = "embed", "logits"
SYMBOLS = "symbols"
PORTS = ("q", "k", "v")


class Edge(tuple[str, ...]):
    """What `sender` writes, as `receiver` reads it. It is the tuple of its arguments.

    It goes from `embed`, a head or an MLP to a head's `.q`, `.k` or `.v`, an MLP or `logits`. A
    place between the two limits it to some positions: the answers, named by their token or as
    `answer`, or `symbols` for all others.

    >>> graph.Edge("L0H2", "L1H3.q"), graph.Edge("L0H2", "ANS", "L1H3.q")
    (L0H2 → L1H3.q, L0H2 at ANS → L1H3.q)
    """

    __slots__ = ()

    def __new__(cls, sender: str, at: str | None = None, receiver: str | None = None) -> "Edge":
        names = [name for name in (sender, at, receiver) if name is not None]
        if len(names) < 2:
            raise CircuitsError(f"An edge needs a receiver, as in Edge({sender!r}, 'logits').")
        return super().__new__(cls, names)

    def __getnewargs__(self) -> tuple[str, ...]:
        return tuple(self)

    @property
    def sender(self) -> str:
        return self[0]

    @property
    def at(self) -> str | None:
        """The name of its place, or None if it holds at every position."""
        return self[1] if len(self) == 3 else None

    @property
    def receiver(self) -> str:
        return self[-1]

    @property
    def at_answer(self) -> bool:
        """Whether it holds at the answers alone."""
        return self.at not in (None, SYMBOLS)

    @property
    def positions(self) -> Where | None:
        """Its place, as the `at` of an intervention."""
        if self.at is None:
            return None
        return ANSWER if self.at_answer else ~ANSWER

    @property
    def source(self) -> Site:
        """The site that holds the sender's output."""
        return Site.parse("L0.resid_pre" if self.sender == EMBED else self.sender)

    @property
    def target(self) -> str:
        """The node that it ends in."""
        return self.receiver[:-2] if self.port else self.receiver

    @property
    def port(self) -> str:
        """`q`, `k` or `v` if it ends in a head, and otherwise empty."""
        return self.receiver[-1] if self.receiver.endswith((".q", ".k", ".v")) else ""

    head, part = target, port  # A route's edges all end in a part of a head.

    def __repr__(self) -> str:
        place = "" if self.at is None else f" at {self.at}"
        return f"{self.sender}{place} → {self.receiver}"

    def to_json(self) -> dict[str, str]:
        """As in a report: `from`, `to`, and `at` if it has a place."""
        place = {} if self.at is None else {"at": self.at}
        return {"from": self.sender, **place, "to": self.receiver}
