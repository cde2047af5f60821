"""Lower a program to the few gates that a transformer has; the rest is linear.

A formula becomes a sum of bits that is 0 or 1, and a term a sum of counts. Equal gates are
shared, and those that nothing reads are dropped.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from models.formulas.expression import Expression, ordered
from models.formulas.interpreter import evaluate
from models.formulas.syntax import Formula

Sum = tuple[tuple["Gate", int], ...]
EMBEDDED = ("one", "token", "position")
BITS = (*EMBEDDED, "positive", "all")


@dataclass(frozen=True, eq=False)
class Gate:
    """`count` adds up `bits` over the prefix; `positive` is [terms ≥ 1]; `all` is [bits ≥ 1],
    for a sum that is at most 1; `relu` is max(terms, 0); `select` is bits × terms.
    The embeddings give `token` and `position`, whose `source` is a name and a modular predicate.
    """

    kind: Literal["one", "token", "position", "count", "positive", "all", "relu", "select"]
    index: int
    bits: Sum = ()
    terms: Sum = ()
    source: Expression | str | None = None

    @property
    def inputs(self) -> list["Gate"]:
        return [gate for gate, _ in self.bits + self.terms]


def combine(*parts: tuple[int, Sum]) -> Sum:
    total: Counter[Gate] = Counter()
    for factor, part in parts:
        for gate, weight in part:
            total[gate] += factor * weight
    return tuple(sorted(((g, w) for g, w in total.items() if w), key=lambda each: each[0].index))


class GateCircuit:
    """`exact[node]` is a node's value. `reading[node]` is the same for a term, and for a formula
    is at least 1 exactly where it holds, which spares a last connective its own block.
    """

    def __init__(self, roots: Iterable[Expression], exactly: Iterable[Expression] = ()) -> None:
        """The formulas in `exactly` are read as 0 or 1."""
        self._gates: dict[object, Gate] = {}
        self.one, self.bos = self._gate("one"), self._gate("token", source="BOS")
        self.unit = self._gate("count", self.bos, source="BOS")
        self.exact: dict[Expression, Sum] = {}
        self.reading: dict[Expression, Sum] = {}
        # A formula is a conjunction of literals, or the negation of one.
        self._conjunctions: dict[Expression, tuple[bool, tuple[Sum, ...]]] = {}
        nodes = ordered(roots)
        self._when_empty = evaluate(nodes, "")
        for node in nodes:
            if isinstance(node, Formula):
                self._formula(node)
            else:
                self.exact[node] = self.reading[node] = self._term(node)
        self.reading |= {node: self.exact[node] for node in exactly}
        live = {gate for each in (self.unit, *self.reading.values()) for gate, _ in each}
        for gate in reversed(self._gates.values()):
            live.update(gate.inputs if gate in live else ())
        self.gates = [gate for gate in self._gates.values() if gate in live]
        self.reading |= {n: s for n, s in self.exact.items() if all(g in live for g, _ in s)}

    def _gate(self, kind: str, bits: Sum = (), terms: Sum = (), source: object = None) -> Sum:
        key = kind, bits, terms, source if kind in EMBEDDED else None
        new = Gate(kind, len(self._gates), bits, terms, source)  # type: ignore[arg-type]
        return ((self._gates.setdefault(key, new), 1),)

    def _not(self, bits: Sum) -> Sum:
        return combine((1, self.one), (-1, bits))

    def _formula(self, node: Formula) -> None:
        negated = False
        if node.op == "not":
            negated, literals = self._conjunctions[node.args[0]]
            negated = not negated
        elif node.op in ("and", "or"):
            negated, found = node.op == "or", list[Sum]()
            for arg in node.args:
                its_negated, its = self._conjunctions[arg]
                whole = self._not(self.exact[arg]) if negated else self.exact[arg]
                found += its if its_negated == negated else [whole]
            literals = tuple(dict.fromkeys(found))
        else:
            literals = (self._literal(node),)
        self._conjunctions[node] = negated, literals
        enough = combine(*((1, each) for each in literals), (1 - len(literals), self.one))
        exact = enough if len(literals) == 1 else self._gate("all", enough)
        self.exact[node], self.reading[node] = (
            self._not(s) if negated else s for s in (exact, enough)
        )

    def _literal(self, node: Formula) -> Sum:
        if node.op == "symbol":
            return self._gate("token", source=node.value)
        if node.op == "position":
            return self._gate("position", source=node)
        if not node.args:
            return self.one if node.op == "true" else ()
        x, y = (self.exact[arg] for arg in node.args)
        above, below = (self._positive(combine((s, x), (-s, y))) for s in (1, -1))
        apart = combine((1, above), (1, below))
        strict = {">": above, "<=": above, "<": below, ">=": below}.get(node.op, apart)
        return self._not(strict) if node.op in ("<=", ">=", "=") else strict

    def _positive(self, terms: Sum) -> Sum:
        complement = combine((1, self.unit), (-1, terms))
        for which, fixed in ((terms, ()), (complement, self.one)):
            if all(weight < 0 and gate.kind != "select" for gate, weight in which):
                return fixed
        if terms[-1][1] < 0:  # x ≥ 1 and 1 − x ≥ 1 are each other's negation: keep one.
            return self._not(self._gate("positive", terms=complement))
        return self._gate("positive", terms=terms)

    def _term(self, node: Expression) -> Sum:
        args = [self.exact[arg] for arg in node.args]
        if node.op == "#":
            # Attention also sees BOS, where a formula has its value for the empty word.
            bits = combine((1, args[0]), (-self._when_empty[node.args[0]][0], self.bos))
            return self._gate("count", bits, source=node) if bits else ()
        if node.op == "+":
            return combine(*((1, each) for each in args))
        if node.op in ("constant", "*"):
            return combine((node.value, args[0] if args else self.unit))
        x, y = args[-2:]
        if not (gap := combine((1, x), (-1, y))):
            return x
        if node.op == "if":
            return combine((1, y), (1, self._gate("select", args[0], gap)))
        excess = self._gate("relu", terms=gap)
        return combine((1, x), (-1, excess)) if node.op == "min" else combine((1, y), (1, excess))


def size(total: Sum, sizes: Mapping[Gate, float]) -> float:
    return sum(abs(weight) * sizes[gate] for gate, weight in total)
