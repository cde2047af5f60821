from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

import models
from circuits.runtime.choices import METHODS, check_method
from interp.commands import shared


def circuit(
    model: shared.Model,
    data: Annotated[
        Path | None,
        Option(help="A JSON Lines or CSV file of pairs: clean, corrupt, right, wrong. Or inputs."),
    ] = None,
    edges: Annotated[
        int | None,
        Option(min=1, help="The most edges to keep. Default: as few as leave 1% of the KL."),
    ] = None,
    out: shared.ReportFolder = None,
    test: Annotated[
        Path | None, Option(help="A file of pairs to judge on. Default: a fifth of --data.")
    ] = None,
    method: Annotated[str, Option(metavar="|".join(METHODS), help="How to search.")] = "auto",
    steps: Annotated[
        int | None, Option(min=1, help="Steps of learning a mask, or of integrating gradients.")
    ] = None,
    task_file: shared.TaskFile = None,
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
    answers_at: shared.AnswersAt = None,
    sets: shared.Sets = None,
) -> None:
    """Find the edges that matter, and judge that circuit on inputs that the search never saw."""
    check_method(method)
    if test is not None:
        shared.check_data(test, answers_at, sets)
    shared.check_data(data, answers_at, sets)
    source = shared.locate(model, task_file)

    import interp.circuit
    from circuits.graph import Graph
    from circuits.graph.cost import check_lengths
    from circuits.model import Adapter

    loaded, task = models.load(source, device, task_file)
    graph = Graph.of(loaded)  # A model that has none is refused before its file is read.
    check = partial(check_lengths, Adapter(loaded), graph)
    read = partial(models.read_pairs, seed=seed, answers_at=answers_at, sets=sets, check=check)
    pairs = interp.circuit.drawn(loaded, task, seed) if data is None else read(data, loaded, task)
    held = None if test is None else read(test, loaded, task)
    settings = interp.circuit.Settings(edges, method, steps, seed)
    subject = interp.circuit.subject(loaded, pairs, held, settings)
    with shared.report_folder(out, model, subject, overwrite) as folder:
        interp.circuit.check_replaceable(folder, overwrite)
        report = interp.circuit.circuit(loaded, pairs, settings, held, model, models.about(source))
        shared.publish(report, folder, overwrite, as_json)
