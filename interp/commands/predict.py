from typing import Annotated, Any

from typer import Argument, Option

import models
from circuits import CircuitsError
from circuits.runtime.choices import EXPLAIN_MINUTES, check_minutes
from interp.commands import shared

Inputs = Annotated[
    list[str] | None, Argument(help="Inputs typed as abca…, 'a b c a …' or A,B,C,A,…, or texts.")
]
_RUNNERS_UP = 5


def predict(
    model: shared.Model,
    inputs: Inputs = None,
    task_file: shared.TaskFile = None,
    device: shared.Device = "cpu",
    as_json: shared.Json = False,
    data: shared.DataFile = None,
    answers_at: shared.AnswersAt = None,
    sets: shared.Sets = None,
    trace: Annotated[
        bool, Option("--trace", help="Show each variable in the program and in the model.")
    ] = False,
    program: shared.ProgramFile = None,
    minutes: Annotated[
        float, Option(help="The most that the search for a program to trace takes.")
    ] = EXPLAIN_MINUTES,
    seed: shared.Seed = 0,
) -> None:
    """Print the model's answer to each input or row of --data, beside the true one if known."""
    if not inputs and data is None:
        raise CircuitsError("Give at least one input, or a file of them with --data.")
    if program is not None and not trace:
        raise CircuitsError("--program says what to trace. Give it with --trace.")
    check_minutes(minutes)
    shared.check_data(data, answers_at, sets)
    source = shared.locate(model, task_file)

    from models.tasks.file import FileTask

    given = None if program is None else shared.load_program(program)
    if data is None and not trace:
        loaded, task = models.load(source, device, task_file)
    else:
        loaded, task = shared.load(source, device, task_file, data, answers_at, sets)
    if inputs:
        rows, cases = zip(*_typed(loaded, task, inputs), strict=True)
    else:
        assert isinstance(task, FileTask)
        rows, cases = zip(
            *(_of_file(loaded, task, row) for row in range(len(task.rows))), strict=True
        )
    lines = [_line(row) for row in rows]
    content: dict[str, Any] = {"predictions": rows}
    if trace:
        from interp.decompile import tracing

        traced = range(len(rows)) if inputs else tracing.chosen(rows)
        tracer, said = tracing.tracer(loaded, task, given, minutes, seed)
        for index in traced:
            followed = tracer.trace(cases[index])
            rows[index]["trace"] = followed.to_json()
            lines[index] += f"\n\n{followed!r}\n"
        lines = [*said, "", *(lines[index] for index in traced)]
        content |= {"program": tracer.program.to_json(), "findings": said}
    replies = task.word_lengths and task.layout.reply
    if replies and not all(row["correct"] for row in rows):
        lines.append("Each token of a reply is predicted after reading the true ones before it.")
    shared.show(as_json, content, "\n".join(lines))


def _typed(model: Any, task: Any, inputs: list[str]) -> list[tuple[dict[str, Any], Any]]:
    """Each prediction, and its input. One that is a row of the task's file has its answers."""
    from models.tasks.file import FileTask

    file = task if isinstance(task, FileTask) else None
    task = file.source if file else task
    if task.is_one_input(inputs):
        inputs = [" ".join(inputs)]
    rows = []
    for text, data in [(text, task.parse(text)) for text in inputs]:
        if file and (row := file.find(data.tokens[0].tolist())) is not None:
            judged, data = _of_file(model, file, row)
            rows.append((judged | {"input": text}, data))
        elif data.answers is None:
            rows.append(({"input": text, **_next_token(model, data, file)}, data))
        else:
            rows.append(({"input": text, **_judged(model, task, data)}, data))
    return rows


def _of_file(model: Any, task: Any, row: int) -> tuple[dict[str, Any], Any]:
    judged = _judged(model, task, data := task.take([row]))
    if task.own_answers:
        judged |= {"answer": None, "correct": None}
    return {"input": task.typed(row), "line": task.lines[row], **judged}, data


def _judged(model: Any, task: Any, data: Any) -> dict[str, Any]:
    from circuits import run

    result = run(model, data, fast=False)
    said, true = task.decode_result(result)
    # Numbers may be close enough, and a set may allow several outputs.
    exact = not data.real_valued and task.set_target is None
    right = said == true if exact else bool(result.correct.all())
    return {"prediction": said, "answer": true, "correct": right}


def _next_token(model: Any, data: Any, file: Any) -> dict[str, Any]:
    """With no task, it is not known how the logits are meant, so the largest few are given."""
    from circuits import run

    logits, names = run(model, data, fast=False).logits[0], data.vocab.outputs
    best = logits.argsort(descending=True, stable=True)[:_RUNNERS_UP].tolist()
    top = {names[i]: float(logits[i]) for i in best}
    said = names[best[0]]
    if file is not None:  # Its rows do say how they are meant: as a set, perhaps.
        said = file.rows.target.name(file.rows.target.predict(logits[None])[0], names)
    return {"prediction": said, "answer": None, "correct": None, "logits": top}


def _line(row: dict[str, Any]) -> str:
    line = f"{row['input']}  {_text(row['prediction'])}"
    if "logits" in row:
        if isinstance(row["prediction"], list):
            line = f"{row['input']}  {_text([row['prediction']])}"
        top = ", ".join(f"{_text(name)} {logit:.2f}" for name, logit in row["logits"].items())
        return f"{line}  (largest logits: {top})"
    wrong = row["correct"] is False
    return f"{line}  (wrong; the true answer is {_text(row['answer'])})" if wrong else line


def _text(answer: object) -> str:
    if isinstance(answer, list):
        return " ".join(f"{{{_text(e)}}}" if isinstance(e, list) else _text(e) for e in answer)
    if isinstance(answer, str) and answer != answer.strip():
        return repr(answer)
    return str(answer).lower() if isinstance(answer, bool) else str(answer)
