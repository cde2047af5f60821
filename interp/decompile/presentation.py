"""What `decompile` and `explain` both say of a program: summary, diagram, lines and traces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from circuits import CircuitsError, Data, run
from circuits.language.prose import Prose, is_named
from circuits.model import Model
from circuits.program import Decompiled, Trace, Tracer
from circuits.program.clock import tick, until
from circuits.program.outcome import MATCH
from circuits.program.sample import Sample
from interp.decompile import sections, statements
from interp.decompile.cards import Profile, cards
from interp.decompile.circuit import diagram
from interp.decompile.standing import ESTABLISHED, Standing
from interp.report.document import Block, figure, group, section

NO_TIME = "The time ran out before the variables were traced."
_MISTAKES, _SEARCHED_TOKENS = 3, 200_000
_DIAGRAM = (
    "One input, and only what its answer depends on in the program. A node has a variable's value; "
    "a dotted one is not established. A shaded one has, after ≠, the model's other value."
)


@dataclass
class Presentation:
    """`wrong` are inputs that the model is known to miss, beyond those in `data`.

    What is refused, or not measured by the `end`, is left out, and `omission` says so. The search
    that came before is not lost for that.
    """

    decompiled: Decompiled
    example: Trace | None = None
    mistakes: list[Trace] = field(default_factory=list)
    disagreements: list[Trace] = field(default_factory=list)
    profiles: dict[str, Profile] = field(default_factory=dict)
    omission: str = NO_TIME

    @classmethod
    def of(
        cls,
        decompiled: Decompiled,
        model: Model,
        data: Data,
        seed: int,
        end: float,
        wrong: Sequence[Data] = (),
    ) -> "Presentation":
        made = cls(decompiled)
        try:
            with until(end):
                made._measure(model, data, seed, wrong)
                made.omission = ""
        except CircuitsError as error:
            made.omission = f"The variables could not be traced. {error}"
        return made

    def _measure(self, model: Model, data: Data, seed: int, wrong: Sequence[Data]) -> None:
        tick()
        program, match = self.decompiled.program, self.decompiled.evidence.match
        tracer = Tracer(program, model, data, seed)
        self.example = tracer.example()
        known = program.tokens or data.require_vocab().tokens
        wrong = [one for one in wrong if one.holds(known)[one.unpadded].all()]
        missed = [*_mistakes(model, data), *wrong] if match >= MATCH else []
        traces = {trace.tokens: trace for trace in map(tracer.trace, missed[:_MISTAKES])}
        self.mistakes = list(traces.values())
        others = [trace for trace in tracer.disagreements() if trace.tokens not in traces]
        self.disagreements = others[: max(1, _MISTAKES - len(traces))]
        for line in tracer.hypothesis.lines:
            self.profiles[line.name] = Profile.of(tracer, line, self.example)

    @property
    def standings(self) -> dict[str, Standing]:
        variables, evidence = self.decompiled.program.variables, self.decompiled.evidence
        return {v.name: Standing.of(v, evidence) for v in variables if v.sites}

    @property
    def lines(self) -> Block:
        codes = {name: profile.code for name, profile in self.profiles.items()}
        return statements.lines(self.decompiled, codes, self.example)

    @property
    def gaps(self) -> Block:
        said = [*statements.gaps(self.decompiled), *filter(None, [self.omission])]
        return group("What is not explained", *said)

    @property
    def results(self) -> dict[str, Any]:
        program, standings, variables = self.decompiled.program, self.standings, {}
        for variable in filter(is_named, program.variables):
            name, profile = variable.name, self.profiles.get(variable.name)
            variables[name] = {
                "meaning": Prose(program.ahead).meaning(variable.expr),
                "sites": variable.sites,
                "standing": standings[name].tag if name in standings else None,
                **(profile.to_json() if profile else {"attention": {}, "code": None}),
            }
        traces = [trace.to_json() for trace in (*self.mistakes, *self.disagreements)]
        return {"variables": variables, "traces": traces}

    @property
    def is_routed(self) -> bool:
        """Routes run through parts that hold no variable, which only a diagram of parts shows."""
        return any(variable.route for variable in self.decompiled.program.variables)

    @property
    def diagram(self) -> list[Block]:
        """The section that stands beside the summary, if there is anything to draw."""
        if self.example is not None and self.example.links and not self.is_routed:
            return [section("The diagram", self._drawn(self.example))]
        parts = diagram(self.decompiled.program)
        return [section("The diagram", figure("diagram", parts))] if parts.flows else []

    def sections(self, sample: Sample) -> list[Block]:
        decompiled = self.decompiled
        made = [section("The program, line by line", *cards(decompiled, self.profiles))]
        if self.example is not None:
            drawn = [self._drawn(self.example, " The routes are not drawn.")] * self.is_routed
            made.append(section("An example, traced", _block(self.example), *drawn))
        for title, traces in (
            ("Why the model makes mistakes", self.mistakes),
            ("Where the model leaves the program", self.disagreements),
        ):
            blocks = [block for trace in traces for block in (_block(trace), self._drawn(trace))]
            made += [section(title, *blocks)] if traces else []
        return [*made, *sections.sections(decompiled, sample)]

    def _drawn(self, trace: Trace, remark: str = "") -> Block:
        doubtful = [
            name for name, standing in self.standings.items() if standing.tag != ESTABLISHED
        ]
        return figure("trace", trace, caption=_DIAGRAM + remark, doubtful=doubtful)


def _block(trace: Trace) -> Block:
    return {"trace": trace.to_json()}


def _mistakes(model: Model, data: Data) -> Iterator[Data]:
    """The shortest inputs on which the model misses a true answer."""
    tick()
    out = run(model, data[: max(1, _SEARCHED_TOKENS // data.longest)])
    if out.input_accuracy < 1:
        wrong = out.mistakes()
        yield from (wrong[row] for row in wrong.lengths.argsort(stable=True)[:_MISTAKES].tolist())
