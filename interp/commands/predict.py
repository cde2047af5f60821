from typing import Annotated, Any

from typer import Argument

from interp.commands import shared


def predict(
    model: shared.Model,
    inputs: Annotated[list[str], Argument(help="Inputs typed as abca…, 'a b c a …' or A,B,C,A,…")],
    task_file: shared.TaskFile = None,
    device: shared.Device = "cpu",
    as_json: shared.Json = False,
) -> None:
    """Print the model's answer to each input, beside the true one."""
    import models
    from circuits import run

    with shared.quiet_stdout():
        loaded, task = models.load(model, device, task_file)
        if _is_one_input(task, inputs):
            inputs = [" ".join(inputs)]  # One input, typed with spaces and no quotes.
        rows = []
        for text, data in [(text, task.parse(text)) for text in inputs]:
            result = run(loaded, data, fast=False)
            said, true = (task.decode(each[0]) for each in (result.predicted, data.truth))
            right = bool(result.correct.all()) if data.real_valued else said == true
            rows.append({"input": text, "prediction": said, "answer": true, "correct": right})
    lines = [
        f"{row['input']}  {_text(row['prediction'])}"
        + (f"  (wrong: {_text(row['answer'])})" if not row["correct"] else "")
        for row in rows
    ]
    shared.show(as_json, {"predictions": rows}, "\n".join(lines))


def _is_one_input(task: Any, texts: list[str]) -> bool:
    from models.tasks import Lists

    if isinstance(task, Lists):
        return not any(" " in text or "," in text for text in texts)
    whole = not task.takes(1) and task.takes(len(texts))
    return whole and all(len(task.vocab.split(text)) == 1 for text in texts)


def _text(answer: object) -> str:
    if isinstance(answer, list):
        return " ".join(map(_text, answer))
    return str(answer).lower() if isinstance(answer, bool) else str(answer)
