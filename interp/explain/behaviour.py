"""What the model does, before any intervention: its accuracy, its mistakes, and its attention."""

from circuits import CircuitsError, Data, Result, attention, run, verify
from circuits.engine.retention import KEPT, Retention
from circuits.table import percent
from circuits.verify.space import Space
from interp.explain.answers import by_answer
from interp.explain.stage import Contribution, Experiment, Stage, on_symbols
from interp.report import figure, section
from interp.report.verification import counterexamples
from models import Task
from models.datafile import check_rows
from models.tasks.file import FileTask

_BEST_EXAMPLE, _LONGEST_EXAMPLE = 12, 32  # positions
_SEARCH_WORK, _ENUMERATION_WORK = 2e10, 5e10
_MOST_ENUMERATED = 200_000


def accuracy(case: Experiment) -> Contribution:
    task, n = case.task, case.n
    out = run(case.model, task.sample(n, case.seed, task.training_distribution))
    results = {
        "accuracy": out.accuracy,
        "input_accuracy": out.input_accuracy,
        "accuracy_method": {**out.method, "interval": out.interval},
        "own_answers": task.own_answers,
    }
    if isinstance(task, FileTask) and task.own_answers:
        where = task.answered_where
        finding = (
            f"{task.title} has no answers, so the model's own stand in, at {where} of each input. "
            "Accuracy here means agreement with the unedited model, and not that it is right."
        )
        return Contribution(results, [finding])
    return Contribution(results, [_accuracy_finding(task, out) + _missed(out)], by_answer(out))


def _missed(out: Result) -> str:
    """A high accuracy can hide an answer that is rare, and mostly missed."""
    truth = out.data.truth[out.data.answered]
    right = Retention(out.data, truth, out.correct)
    if out.accuracy < KEPT or not (missed := right.lost):
        return ""
    name, share = next(iter(missed.items()))
    return (
        f" Where the answer is “{name}”, it is right on only {percent(share, 0)}; always giving "
        f"the commonest answer would score {percent(right.commonest)}."
    )


def _accuracy_finding(task: Task, out: Result) -> str:
    finding = f"The model answers {int(out.correct.sum()):,} of {len(out.correct):,} correctly"
    if len(out.correct) > len(whole := out.correct_inputs):
        finding += f", with every answer right on {int(whole.sum()):,} of {len(whole):,} inputs"
    if isinstance(task, FileTask) and task.n_distinct < len(task.rows):
        # An interval would take each repeat for new evidence.
        return f"{finding} ({out.data.describe()}, which has {task.n_distinct:,} distinct ones)."
    low, high = (percent(end, 2) for end in out.interval)
    return f"{finding} ({out.data.describe()}; 95% interval {low} to {high})."


def _searched(case: Experiment) -> int:
    if isinstance(case.task, FileTask):
        return min(len(case.task.rows), case.n)
    return case.affordable(_SEARCH_WORK, least=2000, most=max(100, min(5 * case.n, 50_000)))


def mistakes(case: Experiment) -> Contribution:
    """A file's wrong rows; or every wrong input, if there are few to try; or else a search."""
    model, task = case.model, case.task
    found: verify.Verification
    try:
        if isinstance(task, FileTask):
            found = check_rows(model, task, first=_searched(case))
        elif Space.of(task).n_words <= case.affordable(_ENUMERATION_WORK, 2000, _MOST_ENUMERATED):
            found = verify.exhaustive(model, task, bounds=False)
        else:
            found = verify.search(model, task, n=_searched(case), seed=case.seed)
    except CircuitsError as error:
        return Contribution(findings=[f"There was no search for wrong answers. {error}"])
    results = found.to_json()
    case.found["counterexamples"] = results["counterexamples"]
    # That a file has no wrong row is already in the sentence on accuracy.
    findings = [] if isinstance(task, FileTask) and not found.wrong else [found.summary]
    return Contribution({"search": results}, findings, counterexamples(found, brief=False))


def _can_be_wrong(case: Experiment) -> bool:
    return on_symbols(case) and not case.task.own_answers


def examples(case: Experiment) -> Contribution:
    data, charts = _short_inputs(case), []
    for row, text in enumerate(data.texts()):
        patterns = list(attention.patterns(case.model, data[row]).values())
        charts.append(figure("attention", patterns, title=f"Attention on {text}"))
    intro = "Each row of a panel is a query position, and shows the keys that it attends to."
    return Contribution(sections=[section("Attention on examples", intro, *charts)])


def _short_inputs(case: Experiment) -> Data:
    """Up to two different inputs, as near as may be to a length that is easy to read."""
    data = case.task.sample(500, case.seed)
    chosen: dict[str, int] = {}
    for row in (data.lengths - _BEST_EXAMPLE).abs().argsort(stable=True).tolist():
        if len(chosen) == 2 or (chosen and data.lengths[row] > _LONGEST_EXAMPLE):
            break
        chosen.setdefault(data[row].texts()[0], row)
    return data[list(chosen.values())]


def _has_short_words(case: Experiment) -> bool:
    return on_symbols(case) and _short_inputs(case).longest <= _LONGEST_EXAMPLE


ACCURACY = Stage(accuracy, applies=on_symbols)
MISTAKES = Stage(mistakes, applies=_can_be_wrong, passes=_searched)
EXAMPLES = Stage(examples, applies=_has_short_words, passes=lambda case: 2)
