"""What each head of a circuit attends to."""

from contextlib import suppress

from circuits import CircuitsError, Pairs, rules
from circuits.graph import Circuit
from circuits.model import Adapter, Model
from circuits.rules.habits import habits

_RULE_WORK, _FEWEST, _MOST = 2e10, 100, 500  # as in explain; inputs


def captions(model: Model, pairs: Pairs, circuit: Circuit, seed: int) -> dict[str, list[str]]:
    """A head's accepted rules; or, if it has none, where its attention is seen to go."""
    heads = [name for name in circuit.nodes if not name.endswith(".mlp")]
    seen, tested = habits(model, pairs, heads), _accepted(model, pairs, heads, seed)
    return {
        head: tested.get(head) or [f"Seen {line}" for line in seen[head]] or ["No simple pattern"]
        for head in heads
    }


def _accepted(model: Model, pairs: Pairs, heads: list[str], seed: int) -> dict[str, list[str]]:
    """Forcing takes passes for each head, which a large model cannot afford."""
    work = Adapter(model).work(pairs.clean.longest)
    n = min(_MOST, int(_RULE_WORK / (work * max(1, len(heads)))))
    if min(n, len(pairs)) >= _FEWEST:
        with suppress(CircuitsError):  # A model whose attention cannot be forced has no rules.
            found = rules.discover(model, pairs.clean, n, seed, of=heads)
            return {head: accepted(findings) for head, findings in found.items()}
    return {}


def accepted(findings: list[rules.Finding]) -> list[str]:
    return [
        f"Tested from {each.queries}: {each.action}{', if any' if each.coverage < 0.99 else ''}"
        for each in findings
        if each.survives
    ]
