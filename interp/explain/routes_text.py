"""Sentences about routes. Each clause is said only where its measurement passes a threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from circuits.language import patterns, places
from circuits.model.sites import Site
from circuits.routes import Route
from circuits.routes.measuring import AT_ANSWER, AT_CHANGE, COSINE, LATER, WHOLE_COSINE, WHOLE_SIZE
from circuits.rules import Finding
from circuits.table import listing, percent
from interp.explain.groups import some

_NEARLY_ALL, _MOST, _SOME = 0.9, 2 / 3, 0.2
_OPPOSED = -0.8  # A change with this cosine works against the query.
_MOVED = 0.05  # of a head's attention, or of what is not on its favourite token


@dataclass(frozen=True)
class Traced:
    """A symbol's route. `turns` has the row of `Effects.receivers` for each query."""

    symbol: str
    route: Route
    alphabet: Sequence[str]
    turns: Mapping[str, Mapping[str, float]]

    @property
    def receivers(self) -> list[str]:
        return list(dict.fromkeys(edge.receiver for edge in self.route.edges))

    @property
    def heads(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(edge.target for edge in self.route.edges))

    @property
    def senders(self) -> list[str]:
        return list(dict.fromkeys(edge.sender for edge in self.route.edges))

    def attention(self, column: str) -> pd.Series:
        assert self.route.effects is not None
        return self.route.effects.attention.frame[column]

    def read(self, receiver: str) -> dict[str, float]:
        """Where the head reads the change of its value."""
        assert self.route.effects is not None
        answer = next((str(edge.at) for edge in self.route.edges if edge.at_answer), "the answer")
        places = {AT_CHANGE: "the symbol", LATER: "later symbols", AT_ANSWER: answer}
        return {name: self.route.effects.receivers[receiver, key] for key, name in places.items()}


def mechanism(traced: Sequence[Traced], rules: Mapping[str, Sequence[Finding]]) -> list[str]:
    """One statement for the symbols that reach the same heads from the same places."""
    alike: dict[tuple[object, ...], list[Traced]] = {}
    for each in sorted(traced, key=lambda each: each.heads):
        places = frozenset(edge.at for edge in each.route.edges)
        into = tuple(each.route.method["into"])
        alike.setdefault((into, each.heads, _rest(each) or places), []).append(each)
    return [_statement(group, rules) for group in alike.values()]


def _rest(each: Traced) -> str:
    """For a head that attends wholly to the symbol, where it attends without it."""
    head = each.heads[0]
    if each.heads[1:] or each.attention(f"{head} on inputs")[each.symbol] < _NEARLY_ALL:
        return ""
    ranked = each.attention(f"{head} on twins").sort_values(ascending=False)
    keys = sorted(ranked.index[: int((ranked.cumsum() < _NEARLY_ALL).sum()) + 1])
    if len(keys) == 1:
        return str(keys[0])
    others = "other symbols" if set(keys) <= set(each.alphabet) else "other tokens"
    return f"{others} (mostly {listing(keys)})" if len(keys) <= 4 else others


def _statement(group: Sequence[Traced], rules: Mapping[str, Sequence[Finding]]) -> str:
    first, symbols = group[0], [each.symbol for each in group]
    if rest := _rest(first):
        if len(group) == 1:
            return f"{first.heads[0]} attends to {first.symbol} if it is present, else to {rest}."
        return f"For {some(symbols)}, {first.heads[0]} attends to the symbol, else to {rest}."
    opening = f"For {some(symbols)}, {_carriers(group)}"
    if len(sharers := first.route.method["into"]) > 1:
        enough = ", which is enough to change the answer" if sharers[len(first.heads) :] else ""
        link = "to" if opening.endswith("presence") else "for"
        return f"{opening} {link} {listing(first.heads)}{enough}."
    head, said = first.heads[0], dict[str, list[str]]()
    for each in group:
        for clause in _clauses(each, head, _reading_rule(rules.get(head, ()))):
            said.setdefault(clause, []).append(each.symbol)
    clauses = [
        text if its == symbols else f"{text} (for {some(its)})" for text, its in said.items()
    ]
    moves = [clause for clause in clauses if not clause.startswith(head)]
    reads = [clause for clause in clauses if clause.startswith(head)]
    link = "where it" if all(edge.at_answer for edge in first.route.edges) else "which"
    text = f"{opening}, {link} {listing(moves)}" if moves else opening
    return f"{text}{';' if moves else ', and'} {'; '.join(reads)}." if reads else f"{text}."


def _carriers(group: Sequence[Traced]) -> str:
    senders = sorted({sender for each in group for sender in each.senders})
    edges = [edge for each in group for edge in each.route.edges]
    writers = [Site.parse(sender) for sender in senders if sender != "embed"]
    relays = len(writers) == len(senders) and all(site.head is not None for site in writers)
    who = listing(["the embedding" if sender == "embed" else sender for sender in senders])
    one = len(senders) == 1
    own = len(senders) == len(group) and all(len(each.senders) == 1 for each in group)
    if relays and own and not one and len({site.layer for site in writers}) == 1:
        each_one = ", ".join(f"{each.senders[0]} for {each.symbol}" for each in group)
        who, one = f"a layer-{writers[0].layer} head each ({each_one})", True
    elif any(len(each.senders) < len(senders) for each in group):
        who += " between them"

    if relays and all(edge.at_answer for edge in edges):
        return f"{who} {'fetches' if one else 'fetch'} the symbol to {edges[0].at}"
    into_values = not any(edge.at_answer or edge.port != "v" for edge in edges)
    if relays and into_values:
        later = [each.read(r)["later symbols"] for each in group for r in each.receivers]
        if min(later) >= 0.5:
            return f"{who} {'marks' if one else 'mark'} later symbols"
    return f"{who} {'carries' if one else 'carry'} the symbol's presence"


def _clauses(each: Traced, head: str, rule: str) -> list[str]:
    """What the route does to the head. Those about reading start with the head's name."""
    clauses = []
    for receiver in each.receivers:
        if receiver.endswith("v"):
            places = [place for place, share in each.read(receiver).items() if share >= _SOME]
            if where := rule or (places and listing(places)):
                clauses.append(f"{head} reads that at {where}")
            continue
        turn = each.turns.get(receiver, {})
        # A little overshoot still leaves nearly nothing of the query; more would reverse it.
        if turn and turn[WHOLE_COSINE] <= _OPPOSED and 0.1 <= turn[WHOLE_SIZE] <= 1.2:
            verb = "cancels" if turn[WHOLE_SIZE] >= 1 else "partly cancels"
            clauses.append(f"{verb} {head}'s query")
            if move := _move(each, receiver, "its"):
                clauses.append(move)
        else:
            part = "query" if receiver.endswith("q") else "keys"
            clauses.append(_move(each, receiver, f"{head}'s") or f"changes {head}'s {part}")
    return list(dict.fromkeys(clauses))


def _move(each: Traced, receiver: str, whose: str) -> str:
    """Which token has most of the attention that is gained or lost."""
    change, usual = each.attention(f"{receiver} adds"), each.attention(f"{receiver[:-2]} on inputs")
    moved = change.clip(lower=0).sum()
    if moved <= max(1e-5, _MOVED * (1 - usual.max())):
        return ""
    gainer = change.idxmax() if change.max() >= _MOST * moved else None
    loser = change.idxmin() if -change.min() >= _MOST * moved else None
    if gainer == each.symbol:
        return f"draws {whose} attention to the symbol"
    if loser is not None:
        onto = "" if gainer is None else f" and onto {gainer}"
        return (
            f"takes {whose} attention off {'the symbol' if loser == each.symbol else loser}{onto}"
        )
    return "" if gainer is None else f"draws {whose} attention to {gainer}"


def _reading_rule(findings: Sequence[Finding]) -> str:
    """The one position that the head can be forced to read, if its accepted rule names one."""
    if len(findings) != 1 or not (found := findings[0]).accepted or found.lost:
        return ""
    picked = patterns.picked(found.rule.expr) if found.rule else None
    if picked is None or picked[0] not in ("first", "last"):
        return ""
    left_out = places.left_out(picked[1])
    if left_out is None or found.fallback_rate > 1 - _NEARLY_ALL:
        return ""
    but = f" that is not {' or '.join(map(str, left_out))}" if left_out else ""
    return f"the {picked[0]} symbol{but}"


def details(each: Traced) -> str:
    """The measurements behind the clauses."""
    facts = []
    for receiver in each.receivers:
        if receiver.endswith("v"):
            shares = [
                (place, share) for place, share in each.read(receiver).items() if share > 0.01
            ]
            found = [f"{percent(share, 0)} read at {place}" for place, share in shares]
        else:
            change = each.attention(f"{receiver} adds")
            ends = dict.fromkeys([change.idxmax(), change.idxmin()])
            found = [f"attention to {key} {change[key]:+.2g}" for key in ends]
            if turn := each.turns.get(receiver):
                found.append(
                    f"cosine {turn[WHOLE_COSINE]:.2f} for the symbol's whole change (of relative "
                    f"size {turn[WHOLE_SIZE]:.2f}) and {turn[COSINE]:.2f} for the route's part"
                )
        facts.append(f"{receiver}: {', '.join(found)}.")
    if _rest(each):
        share = each.attention(f"{each.heads[0]} on inputs")[each.symbol]
        facts.append(f"{each.symbol} has {share:.2f} of the attention.")
    return " ".join(facts)
