"""One input followed through a program and a model side by side, and what that shows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from circuits.program.dependence import TOKENS, Link
from circuits.runtime import notebook
from circuits.runtime.terminal import printable
from circuits.table import describe_method, listing, percent

if TYPE_CHECKING:
    import pandas as pd

RELIABLE = 0.9  # of a variable's values are read rightly on other inputs
MISREAD, UNHELD, MISUSED = "misread", "unheld", "misused"
_SHOWN = 24  # positions


@dataclass(frozen=True)
class Course:
    """A variable along an input: its value by position, where the answers need it.

    `model` has the values read from its `sites`, and `reliability` the share of such readings that
    are right, by the trace's `method`. A step without a site has neither. `when_sound` is that
    share on the model that gave the codes, if it is another; or on the inputs on which the model
    follows the program, if the reader was fitted on those alone.
    """

    name: str
    sites: tuple[str, ...]
    program: dict[int, Any]
    model: dict[int, Any]
    reliability: float | None = None
    when_sound: float | None = None

    @property
    def reliable(self) -> bool:
        return self.reliability is None or (self.when_sound or self.reliability) >= RELIABLE

    def differs(self, position: int) -> bool:
        return position in self.model and self.model[position] != self.program[position]


@dataclass(frozen=True)
class Parting:
    """The variable at which a model leaves its program, and the `sites` that should hold it.

    The `cause` is `misread` if they hold another value at the `position`; `unheld` if they do not
    hold it on other inputs either; and `misused` if they hold it, and its value tells whether the
    answers part. With `explains`, the program gives the model's answer from what was read. With
    `mends`, setting the variable to the program's value gives the model the program's answer; that
    is `fragile` if a random step of the same length does too. `senders` are the parts whose
    output the line reads: by a route, or as an earlier variable.
    """

    variable: str
    sites: tuple[str, ...]
    cause: str
    position: int | None = None
    explains: bool = False
    mends: bool = False
    fragile: bool = False
    senders: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Trace:
    """What `Tracer.trace` gives. It follows the answer at one `position`.

    `variables` has each one's values in the `program` and in the `model`, by position, and
    `answers` the same for the answers. `truth` has the true answers that the model misses.
    `parting` is the first place where the model leaves the program, if their answers differ and
    one was found. `links` say what the answer depends on; `plot.trace` draws them.
    """

    tokens: tuple[str, ...]
    position: int
    variables: dict[str, Course]
    answers: Course
    truth: dict[int, Any]
    parting: Parting | None
    links: tuple[Link, ...]
    method: Mapping[str, Any]
    unfamiliar: bool = False
    """The inputs that gave the codes begin otherwise, or have no answer at such a place."""

    @property
    def text(self) -> str:
        """The input."""
        return spelt(self.tokens)

    @property
    def findings(self) -> list[str]:
        """What it shows, in sentences."""
        at, answers = self.position, self.answers
        ours, theirs = shown(answers.program[at]), shown(answers.model[at])
        true = f" The true answer is {shown(self.truth[at])}." if at in self.truth else ""
        if answers.differs(at):
            said = [f"At position {at} the model answers {theirs}, and the program {ours}.{true}"]
            said += self._cause()
        else:
            said = [f"At position {at} the model and the program both answer {ours}.{true}"]
            if true:
                said.append("So the mistake follows from the program's own steps.")
            courses = self.variables.values()
            if odd := [c for c in courses if c.reliable and any(map(c.differs, c.model))]:
                said.append(f"Some readings of {_names(odd)} differ without changing that answer.")
        named = self.parting.variable if self.parting else None
        if rough := [c for c in self.variables.values() if not c.reliable and c.name != named]:
            shares = listing([percent(course.reliability or 0, 0) for course in rough])
            said.append(
                f"The readings of {_names(rough)} are rough ({shares} are exact), "
                "so a difference there shows little."
            )
        if self.unfamiliar:
            said.append(
                "The other inputs begin otherwise, or are not answered at such a place, so the "
                "program may not apply."
            )
        return said

    def _cause(self) -> list[str]:
        readers = listing([*self.answers.sites, "the unembedding"], "or")
        if (parting := self.parting) is None:
            if not any(course.model for course in self.variables.values()):
                return ["The program has no variable that can be read here, so it cannot say why."]
            return [
                "No variable that can be read accounts for that. A part may write its variable too "
                f"weakly or too strongly, or the fault lies in {readers}, or in what the program "
                "leaves out."
            ]
        course, at = self.variables[parting.variable], parting.position
        name, sites = f"`{course.name}`", listing(parting.sites)
        right = percent(course.reliability or 0, 0)
        trust = f"{right} of such readings are right"
        if course.when_sound is not None:
            other = "codes" in self.method
            sound = "on the model that gave the codes" if other else "where it follows the program"
            trust += f", and {percent(course.when_sound, 0)} {sound}"
        if parting.cause == MISUSED:
            said = [
                f"No variable is misread in a way that matters. But on other inputs, the value of "
                f"{name} best tells whether the answers part. That points at how it is written in "
                f"{sites}, or at how {readers} reads it."
            ]
        elif at is None:
            said = [
                f"The first variable that the model does not hold reliably is {name}, in {sites} "
                f"({trust})."
            ]
        else:
            said = [
                f"The first difference that matters is at {name}, in {sites} at position {at}: "
                f"the program has {shown(course.program[at])}, and {shown(course.model[at])} is "
                f"read from the model ({trust}).",
                *["From that value, the program gives the model's answer too."] * parting.explains,
                f"Setting {name} to the program's value "
                f"{'gives' if parting.mends else 'does not give'} the model the program's answer.",
            ]
        if parting.fragile:
            said.append("But so can a random change of that size, so this shows little.")
        senders = listing([*parting.senders, "the embedding"])
        said.append(
            f"The cause may also lie in what is read there, from {senders}; or in a part that the "
            "program leaves out."
        )
        return said

    @property
    def frame(self) -> "pd.DataFrame":
        """A row for each position, and for each variable a column `program` and one `model`."""
        import pandas as pd

        columns: dict[tuple[str, str], list[Any]] = {(TOKENS, ""): list(self.tokens)}
        for course in (*self.variables.values(), self.answers):
            for side, values in (("program", course.program), ("model", course.model)):
                columns[course.name, side] = [values.get(at) for at in range(len(self.tokens))]
        return pd.DataFrame(columns, dtype=object).rename_axis("position")

    def marks(self, course: Course, position: int) -> bool:
        """Whether there is a difference that is more than the noise of a rough reading."""
        named = self.parting is not None and self.parting.variable == course.name
        return course.differs(position) and (course.reliable or named)

    def rows(self) -> tuple[list[dict[str, str]], list[tuple[int, str]]]:
        """As text, where something is needed; and the cells that it `marks`."""
        courses = [*self.variables.values(), self.answers]
        places = sorted({at for course in courses for at in course.program})
        if len(places) > _SHOWN:
            first = self.parting.position if self.parting else None
            places = [at for at in places if at <= self.position][-_SHOWN:]
            places = sorted({*places, self.position if first is None else first})
        rows = [
            {"i": str(at), TOKENS: self.tokens[at], **{c.name: _cell(c, at) for c in courses}}
            for at in places
        ]
        return rows, [
            (n, c.name) for n, at in enumerate(places) for c in courses if self.marks(c, at)
        ]

    @property
    def legend(self) -> str:
        """How to read its `rows`."""
        return (
            "Each cell has the program's value, and then the one read from the model; a step "
            f"without a site has only the first ({describe_method(self.method)})."
        )

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values. Positions are the keys of `program`, `model` and `truth`."""
        return asdict(self) | {"links": [*map(list, self.links)], "findings": self.findings}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Trace":
        """What `to_json` saved."""

        def by_position(values: Mapping[Any, Any]) -> dict[int, Any]:
            return {int(at): value for at, value in values.items()}

        def course(own: Mapping[str, Any]) -> Course:
            sides = by_position(own["program"]), by_position(own["model"])
            shares = own["reliability"], own.get("when_sound")
            return Course(own["name"], tuple(own["sites"]), *sides, *shares)

        parting = saved["parting"]
        if parting is not None:
            parting = Parting(**parting | {k: tuple(parting[k]) for k in ("sites", "senders")})
        return cls(
            tuple(saved["tokens"]),
            saved["position"],
            {name: course(own) for name, own in saved["variables"].items()},
            course(saved["answers"]),
            by_position(saved["truth"]),
            parting,
            tuple(Link(*link) for link in saved["links"]),
            saved["method"],
            saved["unfamiliar"],
        )

    def __repr__(self) -> str:
        import pandas as pd

        cells = pd.DataFrame(self.rows()[0]).map(lambda cell: printable(cell, keep=""))
        lines = [self.text, *self.findings]
        return "\n".join(
            [
                *(printable(line, keep="") for line in lines),
                cells.to_string(index=False),
                self.legend,
            ]
        )

    def _repr_html_(self) -> str:
        findings = notebook.paragraphs(self.findings)
        for name in self.variables:
            findings = findings.replace(f"`{name}`", f"<code>{name}</code>")
        return notebook.output(
            notebook.title(self.text),
            findings,
            notebook.grid(*self.rows()),
            notebook.small(self.legend),
        )


def spelt(tokens: Sequence[str]) -> str:
    """With a space between them, and quotes round any that is not one word."""
    return " ".join(token if token.split() == [token] else repr(token) for token in tokens)


def plain(value: Any) -> str:
    """A value as it stands in a table or a diagram."""
    if isinstance(value, list | tuple):
        return f"{{{', '.join(value)}}}"
    return "none" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def shown(value: Any) -> str:
    """A value as it stands in a sentence."""
    return repr(value) if isinstance(value, str) else plain(value)


def _cell(course: Course, at: int) -> str:
    if at not in course.model:
        return plain(course.program[at]) if at in course.program else ""
    sign = "≠" if course.differs(at) else "="
    return f"{plain(course.program[at])} {sign} {plain(course.model[at])}"


def _names(courses: list[Course]) -> str:
    return listing([f"`{course.name}`" for course in courses])
