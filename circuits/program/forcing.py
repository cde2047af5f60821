"""The edits that make a part work only as the program's lines say."""

from collections.abc import Sequence
from functools import partial

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.engine.intervention import Intervention
from circuits.language.attention import OfHead
from circuits.language.edge import EMBED, PORTS
from circuits.language.expr import Expr
from circuits.language.inputs import POSITION
from circuits.language.variables import Attends
from circuits.program.demand import visible_from
from circuits.program.hypothesis import Hypothesis, Region
from circuits.program.lines import Line, inputs, turn
from circuits.program.sample import Mask, Sample, overwrite

Edits = list[Intervention]
Pattern = Float[Tensor, "n pos pos"]


def head_inputs(hypothesis: Hypothesis, head: str) -> Edits:
    """Its query, key and value keep only what its lines read there, the kind of token, and
    the position.
    """
    lines = hypothesis.lines_at(head)
    if any(line.routed for line in lines):
        return _by_routes(hypothesis, head, lines)
    reads = {port: inputs(*(read for line in lines for read in line.reads[port])) for port in PORTS}
    return ports(hypothesis, head, reads, [hypothesis.kind_of_token, POSITION])


def ports(
    hypothesis: Hypothesis, head: str, reads: dict[str, list[Expr]], background: Sequence[Expr]
) -> Edits:
    queries = partial(hypothesis.cells, hypothesis.lines_at(head))
    regions: dict[str, Region] = dict.fromkeys("kv", lambda one: visible_from(queries(one), one))
    return [
        edit
        for port, exprs in reads.items()
        for edit in hypothesis.keeping(
            f"{head}.{port}", regions.get(port, queries), exprs, background
        )
    ]


def _by_routes(hypothesis: Hypothesis, head: str, lines: Sequence[Line]) -> Edits:
    """Each port hears only the embedding, its lines' variables and its routes' edges."""
    sample, edits = hypothesis.sample, []
    route = [edge for line in lines for step in line.routed for edge in step.route]
    earlier = [part for part in hypothesis.parts if turn(part) < turn(f"{head}.q")]
    for site in (f"{head}.{port}" for port in PORTS):
        read = {variable for line in lines for variable in line.reads[site[-1]]}
        silenced = []
        for part in earlier:
            places = {
                edge.at_answer for edge in route if (edge.sender, edge.receiver) == (part, site)
            }
            if not any(line.variable in read for line in hypothesis.lines_at(part)):
                silenced += hypothesis.keeping(part, partial(_elsewhere, places))
        edits.append(overwrite(site, sample.under(silenced, site), sample.data.unpadded))
    return edits


def _elsewhere(at_answer: set[bool], sample: Sample) -> Mask:
    kept = torch.where(sample.scored, True in at_answer, False in at_answer)
    return sample.data.unpadded & ~kept


def stated(lines: Sequence[Line], head: str) -> list[Attends]:
    """How the head attends, if the program says so for every variable that it gives."""
    claims = [[claim for claim in line.variable.attention if claim.head == head] for line in lines]
    return list(dict.fromkeys(claim for own in claims for claim in own)) if all(claims) else []


def attention(hypothesis: Hypothesis, head: str) -> Edits:
    """The head attends as is stated, or else only within its lines' keys. Where that gives a query
    no key, it is ablated. A head that counts needs the other keys too, and is left to attend.
    """
    if (ours := pattern(hypothesis, head, hypothesis.sample)) is None:
        return []

    def without_a_key(sample: Sample) -> Mask:
        forced = ours if sample is hypothesis.sample else pattern(hypothesis, head, sample)
        assert forced is not None
        return hypothesis.cells(hypothesis.lines_at(head), sample) & ~forced.any(2)

    return [
        overwrite(f"{head}.pattern", ours, ours.any(2)),
        *hypothesis.keeping(head, without_a_key),
    ]


def pattern(hypothesis: Hypothesis, head: str, sample: Sample) -> Pattern | None:
    """Rules for the same query share its attention equally, so that none goes untested."""
    lines = hypothesis.lines_at(head)
    if claims := stated(lines, head):
        confining = any(isinstance(node, OfHead) for claim in claims for node in claim.walk())
        values = sample.with_head(head) if confining else sample.values
        forced = torch.zeros(*sample.scored.shape, sample.scored.shape[1])
        for claim in claims:
            own = [line for line in lines if claim in line.variable.attention]
            for cells in values.chunks(hypothesis.cells(own, sample) & values(claim.queries)):
                forced[cells] += claim.rule.weights(values, cells, values.visible(cells))
    elif all(line.carrying for line in lines):
        allowed = torch.stack([keys_of(hypothesis, line, sample) for line in lines]).any(0)
        if sample.alphabet.start is not None:  # It holds nothing, so may take spare attention.
            allowed[..., 0] |= allowed.any(2)
        forced = sample.read(f"{head}.pattern")[0] * allowed
    else:
        return None
    total = forced.sum(2, keepdim=True)
    return forced / total.where(total > 0, 1)


def keys_of(
    hypothesis: Hypothesis, line: Line, sample: Sample, counted: bool = False
) -> Bool[Tensor, "n pos pos"]:
    """The keys whose values a line takes, and if asked those that are `counted`, from the queries
    where it is needed and has a value.
    """
    values, shape = sample.values, sample.scored.shape
    keys = torch.zeros(*shape, shape[1], dtype=torch.bool)
    queries = hypothesis.cells([line], sample) & values(line.has_value)
    for gather in line.gathers if counted else line.carrying:
        for cells in values.chunks(hypothesis.needed(gather, sample) & queries):
            keys[cells] |= gather.keys.select(values, cells, values.visible(cells))
    return keys


def mlp_inputs(hypothesis: Hypothesis, mlp: str) -> Edits:
    """Where it holds a variable, the real MLP is given only what that line reads."""
    lines, stream = hypothesis.lines_at(mlp), hypothesis.mlp_input(turn(mlp)[0])
    region, reads = (
        partial(hypothesis.cells, lines),
        inputs(*(line.variable.expr for line in lines)),
    )
    return _output(hypothesis.sample, mlp, region, hypothesis.keeping(stream, region, reads))


def helper_inputs(hypothesis: Hypothesis, mlp: str) -> Edits:
    """Elsewhere, an MLP that takes part is given only the program's earlier variables."""
    region, stream = partial(hypothesis.idle_cells, mlp), hypothesis.mlp_input(turn(mlp)[0])
    given = hypothesis.keeping_earlier(stream, region, turn(mlp))
    return _output(hypothesis.sample, mlp, region, given)


def _output(sample: Sample, mlp: str, region: Region, given: Edits) -> Edits:
    """Only the MLP sees its edited input; the stream goes on as it was."""
    return [overwrite(mlp, sample.under(given, mlp), region(sample))] if given else []


def other_site(hypothesis: Hypothesis, line: Line, site: str) -> Edits:
    """A stream or a port computes nothing itself. It keeps only the variables that it may hold."""
    if site == EMBED:
        return []
    layer, step = turn(site)
    return hypothesis.keeping_earlier(site, partial(hypothesis.cells, [line]), (layer, step + 1))
