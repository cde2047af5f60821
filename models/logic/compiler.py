"""From a program to a transformer, with a record of what is where."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from circuits.errors import CircuitsError
from models.formulas.expression import Expression, ordered, spell
from models.formulas.parser import as_program
from models.formulas.program import Program
from models.formulas.syntax import Formula, Term
from models.formulas.task import Language, split_alphabet
from models.logic import precision, schedule
from models.logic.channels import Channels, mix
from models.logic.compiled import Compiled
from models.logic.gates import GateCircuit
from models.logic.post_norm import PostNormWiring
from models.logic.weights import Wiring

MAX_OPERATIONS, MAX_BLOCKS = 2000, 128
_CONFIDENCE = 20
_NARROW = 128  # Up to this width, a matrix product rounds two equal neurons alike.


def compile(
    program: Program | Formula | str,
    alphabet: str | Sequence[str],
    max_length: int = 1000,
    *,
    normalised: bool = False,
    post_norm: bool = False,
    dtype: str | torch.dtype | None = None,
    next_token: Mapping[str, str] | None = None,
    check_precision: bool = True,
) -> Compiled:
    """A model whose logits at each position say whether the prefix is accepted.

    `dtype` defaults to float32 where that is certain up to `max_length`, and else to float64.
    In a `normalised` model, and in the paper's `post_norm`, `max_length` only sizes the position
    table. With `next_token`, a formula for each symbol and for EOS, the logits say instead which
    of those may come next.

    >>> built = compile("#a > #b", "ab", max_length=10)
    >>> built.accepts("aab"), built.accepts("abb")
    (True, False)
    """
    if normalised and post_norm:
        raise CircuitsError("Normalised and post-norm are two different wirings. Choose one.")
    program, bounded = as_program(program), not (normalised or post_norm)
    _check_size(program.nodes)
    task = Language(repr(program), split_alphabet(alphabet), max_length, dict(next_token or {}))
    program, outputs = task.parsed, task.formulas
    roots = [*program.definitions.values(), *outputs]
    _check_size(ordered(roots))
    circuit = GateCircuit(roots, exactly=outputs if task.next_token else ())
    named = [circuit.exact[node] for node in program.definitions.values() if isinstance(node, Term)]
    blocks = schedule.earliest(circuit) if bounded else schedule.in_rounds(circuit, named)
    if len(blocks) > MAX_BLOCKS:
        raise CircuitsError(f"This program needs {len(blocks)} blocks; the limit is {MAX_BLOCKS}.")
    exact_bits = bounded and len(circuit.gates) + len(task.alphabet) <= _NARROW
    limits = {
        name: precision.longest_word(circuit, name, exact_bits, post_norm)
        for name in precision.ROUNDOFF
    }
    dtype = _choose_dtype(dtype, limits, max_length if check_precision else -1)
    wiring: Channels = (
        PostNormWiring(circuit, blocks, task.vocab.tokens)
        if post_norm
        else Wiring(circuit, blocks, task.vocab.tokens, max_length if bounded else None)
    )

    leads = [mix((1, wiring.read(circuit.reading[each])), (-0.5, wiring.one)) for each in outputs]
    if task.next_token:  # Ties go to the earliest output, so that greedy decoding is definite.
        leads = [
            mix((1, lead), (-0.002 * i / len(leads), wiring.one)) for i, lead in enumerate(leads)
        ]
    else:
        leads = [mix((-1, leads[0])), leads[0]]
    architecture: Any = wiring.architecture(max_length + 1, len(leads), dtype)
    model = wiring.build(architecture, [mix((_CONFIDENCE, lead)) for lead in leads])
    record = _record(circuit, blocks, wiring, program.definitions, roots)
    record |= {"normalised": normalised, "post_norm": post_norm, "certain_up_to": limits[dtype]}
    return Compiled(model, task, record)


def _check_size(nodes: Sequence[Expression]) -> None:
    if len(nodes) > MAX_OPERATIONS:
        raise CircuitsError(
            f"This program has {len(nodes):,} operations; the limit is {MAX_OPERATIONS:,}."
        )


def _choose_dtype(dtype: str | torch.dtype | None, limits: Mapping[str, int], length: int) -> str:
    names = list(limits) if dtype is None else [str(dtype).removeprefix("torch.")]
    if names[0] not in limits:
        raise CircuitsError(
            f"A compiled model is float32 or float64, not {names[0]}: half precision cannot tell "
            "neighbouring counts apart."
        )
    for name in names:
        if limits[name] >= length:
            return name
    remedy = "use float64" if name == "float32" else "use smaller constants and factors"
    raise CircuitsError(
        f"In {name}, this program is certain only up to length {max(0, limits[name]):,}, "
        f"not {length:,}. Lower the maximum length, or {remedy}."
    )


def _record(
    circuit: GateCircuit,
    blocks: Sequence[schedule.Block],
    wiring: Channels,
    definitions: Mapping[str, Expression],
    roots: Sequence[Expression],
) -> dict[str, Any]:
    """What each head counts, and the direction and site of each expression, as plain JSON."""
    texts, directions, sites = spell(definitions, roots)[1], {}, {}
    for node, total in circuit.reading.items():
        sums = [total] if isinstance(node, Formula) else [total, circuit.unit]
        needed = {gate for each in sums[1:] for gate, _ in total + each}
        for index, frame in enumerate(wiring.frames):
            if needed <= frame.keys():
                text = texts[node]
                directions[text] = [[*map(list, wiring.read(s, frame).items())] for s in sums]
                if needed and (site := wiring.site(index)):
                    sites[text] = site
                break
    heads = {
        f"L{layer}H{head}": texts[gate.source] if isinstance(gate.source, Expression) else "BOS"
        for layer, block in enumerate(blocks)
        for head, gate in enumerate(block.counts)
    }
    return {"heads": heads, "directions": directions, "sites": sites}
