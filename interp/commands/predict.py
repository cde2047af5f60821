from typing import Annotated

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
        if task.is_one_input(inputs):
            inputs = [" ".join(inputs)]
        rows = []
        for text, data in [(text, task.parse(text)) for text in inputs]:
            result = run(loaded, data, fast=False)
            said, true = task.decode_result(result)
            # Numbers may be close enough, and a set may allow several outputs.
            exact = not data.real_valued and task.set_target is None
            right = said == true if exact else bool(result.correct.all())
            rows.append({"input": text, "prediction": said, "answer": true, "correct": right})
    lines = [
        f"{row['input']}  {_text(row['prediction'])}"
        + (f"  (wrong: {_text(row['answer'])})" if not row["correct"] else "")
        for row in rows
    ]
    if task.word_lengths and task.layout.reply and not all(row["correct"] for row in rows):
        lines.append("Each token of a reply is predicted after reading the true ones before it.")
    shared.show(as_json, {"predictions": rows}, "\n".join(lines))


def _text(answer: object) -> str:
    if isinstance(answer, list):
        return " ".join(f"{{{_text(e)}}}" if isinstance(e, list) else _text(e) for e in answer)
    return str(answer).lower() if isinstance(answer, bool) else str(answer)
