"""How much of the model's behaviour a circuit keeps, beside what chance and nothing keep."""

from dataclasses import dataclass

import torch

from circuits.errors import CircuitsError
from circuits.graph.circuit import Circuit
from circuits.graph.intervals import Resampled
from circuits.graph.ranking import Ranking
from circuits.graph.trials import Trials
from circuits.model import Model
from circuits.pairs import Pairs
from circuits.runtime import notebook
from circuits.table import Table, Tabular


@dataclass(frozen=True, repr=False)
class Judgement(Tabular):
    """`table` has a row for the `circuit`, a `random` one of its size, the `empty` one and the
    `whole` model. `nodes` has the rise in KL when each head or MLP is taken out of the circuit.

    A faithfulness is NaN if the whole model and the empty circuit have the same score. Its
    interval is NaN if chance could make it so, and so is every interval on under five inputs.
    """

    table: Table
    nodes: Table | None

    @property
    def kl(self) -> float:
        """From the whole model's distribution to the circuit's, in nats."""
        return self.table["circuit", "KL"]

    @property
    def faithfulness(self) -> float:
        """The circuit's mean score, where the empty circuit's is 0 and the whole model's 1."""
        return self.table["circuit", "faithfulness"]

    def _repr_html_(self) -> str:
        if self.nodes is None:
            return self.table._repr_html_()
        return self.table._repr_html_() + notebook.folded("Nodes", self.nodes._repr_html_())


def judge(
    model: Model,
    circuit: Circuit,
    pairs: Pairs,
    against: str = "pairs",
    *,
    nodes: bool = True,
    seed: int = 0,
) -> Judgement:
    """Run the clean inputs with only the circuit kept. Give pairs that no search has seen.

    `against` is as in `Circuit.keep`, with the corrupt inputs as the source. Intervals are 95%,
    from resampling the pairs. `nodes=False` saves a pass for each node.

    >>> pairs = Pairs.resampled(model, data)
    >>> graph.judge(model, graph.Circuit.whole(model), pairs, nodes=False).faithfulness
    1.0
    """
    if not isinstance(circuit, Circuit):
        raise CircuitsError(
            f"Expected a Circuit, not {type(circuit).__name__}. Use a search's .circuit, or "
            "a ranking's .top(n)."
        )
    trials = Trials(model, pairs, against, seed)
    circuit.graph.check_same(trials.graph)
    return judged(trials, circuit, nodes, seed)


def judged(trials: Trials, circuit: Circuit, nodes: bool, seed: int) -> Judgement:
    graph, mask, pairs = trials.graph, circuit.mask, trials.pairs
    rows = {"whole": ~graph.mask(), "empty": graph.mask(), "random": _random(circuit, seed).mask}
    rows["circuit"] = mask
    # The last node first, so that each pass starts where the one before it is still right.
    names = circuit.nodes[::-1] if nodes else []
    without = [mask & (graph.ends[0] != graph.nodes.index(name)) for name in names]
    kl, score, same = trials.figures([*rows.values(), *without], "judging")
    gain, means = score - score[1], Resampled(pairs.distinct, seed)

    values = [
        [
            int(each.sum()),
            *means.interval(kl[row]),
            *means.ratio(gain[row], gain[0], float(score[:2].abs().mean())),
            float(score[row].mean()),
            float(same[row].mean()),
        ]
        for row, each in enumerate(rows.values())
    ]
    columns = ["edges", *_with_interval("KL"), *_with_interval("faithfulness")]
    columns += [pairs.score_name, "same answer"]
    method = trials.method | {"intervals": f"95%, by bootstrap with seed {seed}"}
    order, labels = (3, 2, 1, 0), ["circuit", "random", "empty", "whole"]
    shown = [values[row] for row in order]
    table = Table.of("Keeping only a circuit", shown, ("kept", labels), ("", columns), method)
    if not names:
        return Judgement(table, None)

    rises = {name: means.interval(each - kl[3]) for name, each in zip(names, kl[4:], strict=True)}
    names.sort(key=lambda name: -rises[name][0])
    axes = ("node", names), ("", ["KL rise", "95% low", "95% high"])
    title = "Taking one node out of the circuit"
    return Judgement(table, Table.of(title, [rises[name] for name in names], *axes, method))


def _with_interval(name: str) -> list[str]:
    return [name, f"{name} low", f"{name} high"]


def _random(circuit: Circuit, seed: int) -> Circuit:
    """As many nodes; or as many edges, all joined up, since loose ones would do nothing."""
    graph = circuit.graph
    if circuit.chosen is None:
        return Ranking.random(graph, seed).top(len(circuit))
    order = torch.randperm(len(graph.nodes) - 2, generator=torch.Generator().manual_seed(seed))
    return Circuit.of_nodes(graph, [graph.nodes[1 + i] for i in order[: len(circuit.chosen)]])
