"""A program beside a model: the inputs on which it is tested, and others that give the means."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import torch

from circuits.engine.intervention import Intervention
from circuits.errors import CircuitsError
from circuits.language.expr import Expr
from circuits.language.inputs import TOKEN
from circuits.language.program import Program
from circuits.language.tables import table
from circuits.language.variables import Variable, is_head
from circuits.model import Adapter, Model
from circuits.model.sites import Site, heads, mlps
from circuits.program.coding import EMBEDDING, Coding, hook
from circuits.program.demand import demand
from circuits.program.lines import Line, gathers, inputs, turn
from circuits.program.sample import Mask, Sample

Region = Callable[[Sample], Mask]
"""Some cells, said in the same way of the tested inputs and of the reference."""


class Hypothesis:
    def __init__(self, program: Program, sample: Sample, reference: Sample, seed: int = 0) -> None:
        self.program, self.sample, self.reference, self.seed = program, sample, reference, seed
        self.parts = parts_of(sample.model)
        self._parts = {v: parts_at(v.sites, self.parts) for v in program.variables if v.sites}
        self.lines = [
            Line(variable, tuple(filter(is_head, parts))) for variable, parts in self._parts.items()
        ]
        self._demand = {one: demand(program.answer, one) for one in (sample, reference)}

    def line(self, name: str) -> Line:
        return next(line for line in self.lines if line.name == name)

    def lines_at(self, part: str) -> list[Line]:
        return [line for line in self.lines if part in self._parts[line.variable]]

    def variables_beside(self, line: Line) -> list[Variable]:
        """Those that share a site with the line, its own among them."""
        sites = set(line.variable.sites)
        return [other.variable for other in self.lines if sites & set(other.variable.sites)]

    @cached_property
    def helpers(self) -> list[str]:
        """The MLPs that may work on the program's variables where they hold none of their own."""
        listed = self.program.mlps
        return list(mlps(self.sample.model) if listed is None else listed)

    @cached_property
    def senders(self) -> list[str]:
        edges = (edge for line in self.lines for step in line.routed for edge in step.route)
        names = {edge.sender for edge in edges}
        return [part for part in self.parts if part in names]

    @cached_property
    def unused(self) -> list[str]:
        """The heads and MLPs to which the program gives no work."""
        working = {*self.helpers, *self.senders}
        return [part for part in self.parts if part not in working and not self.lines_at(part)]

    def cells(self, lines: Sequence[Line], sample: Sample) -> Mask:
        """Where any of these variables exists and is needed."""
        cells = torch.zeros_like(sample.scored)
        for line in lines:
            cells |= self.needed(line.variable, sample)
        return cells

    def idle_cells(self, part: str, sample: Sample) -> Mask:
        """Where a part could reach an answer, and holds no variable."""
        return sample.live(part) & ~self.cells(self.lines_at(part), sample)

    def needed(self, expr: Expr, sample: Sample) -> Mask:
        return self._demand[sample][expr]

    def obstacles(self, line: Line) -> Iterator[str]:
        """Why this model could not compute the line at its sites, whatever its weights."""
        yield from line.obstacles()
        if not all(map(self._is_layout, gathers(line.variable.where))):
            yield "its positions depend on the symbols at others; say that in the line, with choose"
        first = min(line.variable.sites, key=turn)
        if first.endswith((".mlp", ".neurons")):
            stream = turn(self.mlp_input(turn(first)[0]))
            for read in (v for v in inputs(line.variable.expr) if isinstance(v, Variable)):
                if min(map(turn, read.sites)) > stream:
                    yield f"{first} runs beside the heads, so cannot read {read.name}"

    def _is_layout(self, expr: Expr) -> bool:
        """Whether it stays the same when every symbol becomes the same one."""
        sample, symbols = self.reference, self.reference.alphabet.symbols
        if not symbols:
            return True
        tokens = sample.data.tokens.masked_fill(
            sample.data.holds(symbols), sample.vocab.token_ids[symbols[0]]
        )
        real, blank = (
            one.values(expr)[sample.data.unpadded].double()
            for one in (sample, sample.on(replace(sample.data, tokens=tokens)))
        )
        return torch.allclose(real, blank, equal_nan=True)

    @cached_property
    def kind_of_token(self) -> Expr:
        """A special token's name, and None for a symbol. A head may always know this."""
        return table(TOKEN, {name: name for name in self.reference.alphabet.special})

    def keeping(
        self,
        site: str,
        region: Region,
        exprs: Sequence[Expr] = (),
        background: Sequence[Expr] = EMBEDDING,
    ) -> list[Intervention]:
        """In this region, the site keeps only what these predict."""
        return keeping(self.sample, self.reference, site, region, exprs, background)

    def keeping_earlier(
        self, site: str, region: Region, when: tuple[int, int]
    ) -> list[Intervention]:
        """The site keeps only what the variables before then predict, each where it is needed."""
        earlier = [line for line in self.lines if min(map(turn, line.variable.sites)) < when]
        views = []
        for sample in (self.sample, self.reference):
            masks = {line.variable: self.cells([line], sample) for line in earlier}
            masked = {
                v: sample.values(v).double().where(mask, torch.nan) for v, mask in masks.items()
            }
            views.append(sample.given(masked))
        regions = {
            view: region(one)
            for view, one in zip(views, (self.sample, self.reference), strict=True)
        }
        return keeping(
            views[0], views[1], site, regions.__getitem__, [line.variable for line in earlier]
        )

    def mlp_input(self, layer: int) -> str:
        with suppress(CircuitsError):  # An MLP that cannot be checked is taken to follow the heads.
            return f"L{layer}.{Adapter(self.sample.model).weights.mlp(layer).reads}"
        return f"L{layer}.resid_mid"


def parts_of(model: Model) -> list[str]:
    """The heads and MLPs, in the order that they run."""
    return sorted([*heads(model), *mlps(model)], key=turn)


def parts_at(sites: Sequence[str], parts: Sequence[str]) -> list[str]:
    """Those of the heads and MLPs whose output these sites are."""
    named = [Site.parse(hook(site)) for site in sites]
    return [part for part in parts if any(_is_output(site, part) for site in named)]


def keeping(
    sample: Sample,
    reference: Sample,
    site: str,
    region: Region,
    exprs: Sequence[Expr] = (),
    background: Sequence[Expr] = EMBEDDING,
) -> list[Intervention]:
    if not (cells := region(sample)).any():
        return []
    theirs = region(reference)
    theirs = theirs if theirs.any() else reference.live(hook(site))
    # A search tests many programs that treat most parts alike.
    key = site, tuple(exprs), tuple(background), theirs.contiguous().numpy().tobytes()
    if key not in reference.codings:
        reference.codings[key] = Coding(reference, [site], theirs, exprs, background)
    return reference.codings[key].edits(sample, cells)


def _is_output(site: Site, part: str) -> bool:
    own = Site.parse(part)
    if site.layer != own.layer:
        return False
    if own.part == "mlp":
        return site.part in ("mlp", "neurons")
    return site.part == "attn" or (site.part in ("z", "pattern") and site.head == own.head)
