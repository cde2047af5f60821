from typing import Annotated

from typer import Argument

from interp.commands import shared


def predict(
    model: shared.Model,
    inputs: Annotated[list[str], Argument(help="Inputs typed as abca…, 'a b c a …' or A,B,C,A,…")],
    device: shared.Device = "cpu",
    as_json: shared.Json = False,
) -> None:
    """Print the model's answer to each input, beside the true one."""
    import models
    from circuits import run

    with shared.quiet_stdout():
        loaded, task = models.load(model, device)
        if len(inputs) == task.length > 1 and all(len(task.vocab.split(i)) == 1 for i in inputs):
            inputs = [" ".join(inputs)]  # One input, typed with spaces and no quotes.
        rows = []
        for text, data in [(text, task.parse(text)) for text in inputs]:
            prediction = task.decode(run(loaded, data, fast=False).predicted[0])
            rows.append(
                {"input": text, "prediction": prediction, "answer": task.decode(data.truth[0])}
            )
    lines = [
        f"{row['input']}  {_text(row['prediction'])}"
        + (f"  (wrong: {_text(row['answer'])})" if row["prediction"] != row["answer"] else "")
        for row in rows
    ]
    shared.show(as_json, {"predictions": rows}, "\n".join(lines))


def _text(answer: object) -> str:
    if isinstance(answer, list):
        return " ".join(map(_text, answer))
    return str(answer).lower() if isinstance(answer, bool) else str(answer)
