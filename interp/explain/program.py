"""The model's algorithm as a program, searched for within a budget."""

import time

from circuits import CircuitsError, Data
from circuits.program.outcome import MATCH
from circuits.program.sample import Sample
from circuits.runtime.progress import notice
from circuits.table import percent
from interp.decompile import program_results, search, statements
from interp.decompile.presentation import Presentation
from interp.decompile.standing import ESTABLISHED, GUESS, UNDECIDED
from interp.explain.stage import Contribution, Experiment, Stage, on_transformer
from interp.report.document import group
from models.tasks.file import FileTask

NO_PROGRAM = dict.fromkeys(("verdict", "match", "program"))


def program(case: Experiment) -> Contribution:
    budget = f"{case.minutes:g} minute{'s' * (case.minutes != 1)}"
    end = time.monotonic() + 60 * case.minutes
    notice(f"Searching for a program, for at most {budget}.")
    try:
        decompiled, data = search(case.model, case.task, case.seed, end)
    except CircuitsError as error:
        return Contribution(findings=[f"There was no search for a program. {error}"])
    evidence = decompiled.evidence
    if not statements.lines(decompiled, {})["statements"]:
        said = (
            f"A search of at most {budget} established no line of a program. The closest gives all "
            f"the model's answers on {percent(evidence.match)} of {evidence.tested_on}."
        )
        gaps = statements.gaps(decompiled)
        return Contribution(program_results(decompiled), [" ".join([said, *gaps, *evidence.notes])])

    shown = Presentation.of(decompiled, case.model, data, case.seed, end, _counterexamples(case))
    # What the program says of a head, the summary of the rules must not call unexplained.
    tags = [(site, line.tag) for line in shown.standings.values() for site in line.variable.sites]
    case.found["explained"] = {site for site, tag in tags if tag in (ESTABLISHED, UNDECIDED)}
    case.found["in program"] = {site for site, tag in tags if tag != GUESS}
    limit = f"The program was searched for within {budget}; --minutes, or minutes=, sets that."
    return Contribution(
        program_results(decompiled) | shown.results,
        [limit],
        shown.sections(Sample.of(case.model, data)),
        mechanism=list(evidence.notes),
        summary=[group("", statements.verdict(decompiled)), shown.lines, shown.gaps],
        diagram=[] if shown.is_routed or evidence.match < MATCH else shown.diagram,
    )


def _counterexamples(case: Experiment) -> list[Data]:
    """Those that the search for mistakes found. A file's wrong rows are among its inputs."""
    if isinstance(case.task, FileTask):
        return []
    return [case.task.parse(wrong["input"]) for wrong in case.found.get("counterexamples", ())]


PROGRAM = Stage(
    program,
    applies=lambda case: on_transformer(case) and case.minutes > 0,
    passes=lambda case: 0,
)
