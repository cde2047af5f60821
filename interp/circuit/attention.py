"""What each head of a circuit attends to."""

from contextlib import suppress

from circuits import CircuitsError, Pairs, rules
from circuits.graph import Circuit
from circuits.model import Adapter, Model
from circuits.rules.habits import habits

_RULE_WORK, _FEWEST, _MOST = 2e10, 100, 500  # as in explain; inputs


def captions(model: Model, pairs: Pairs, circuit: Circuit, seed: int) -> dict[str, list[str]]:
    """A head's rules; or, if it has none, where its attention is seen to go."""
    heads = [name for name in circuit.nodes if not name.endswith(".mlp")]
    seen, tested = habits(model, pairs, heads), _rules(model, pairs, heads, seed)
    return {
        head: tested.get(head) or [f"Seen {line}" for line in seen[head]] or ["No simple pattern"]
        for head in heads
    }


def _rules(model: Model, pairs: Pairs, heads: list[str], seed: int) -> dict[str, list[str]]:
    """Forcing takes passes for each head, which a large model cannot afford."""
    work = Adapter(model).work(pairs.clean.longest)
    n = min(_MOST, int(_RULE_WORK / (work * max(1, len(heads)))))
    if min(n, len(pairs)) >= _FEWEST:
        with suppress(CircuitsError):  # A model whose attention cannot be forced has no rules.
            found = rules.discover(model, pairs.clean, n, seed, of=heads)
            return {head: accepted(found[head]) + _untested(found[head]) for head in found}
    return {}


def accepted(findings: list[rules.Finding]) -> list[str]:
    return [f"Tested {_line(finding)}{finding.caveat}" for finding in findings if finding.accepted]


def _untested(findings: list[rules.Finding]) -> list[str]:
    few = [finding for finding in findings if finding.too_few]
    return [f"Seen {_line(finding)} (too few inputs to test it)" for finding in few]


def _line(finding: rules.Finding) -> str:
    return f"from {finding.queries}: {finding.action}{', if any' * (finding.coverage < 0.99)}"
