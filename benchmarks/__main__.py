from functools import cache
from typing import Annotated

import torch
import typer

from benchmarks.cases import Cases
from benchmarks.dense import Gpt2, Small
from benchmarks.start_up import StartUp
from circuits.verify.lattice import cores

CASES = {
    **dict.fromkeys(("verify", "table", "ablation", "training", "scaling", "sweep"), "counter"),
    **dict.fromkeys(("table_threads", "ablation_threads", "training_threads"), "counter"),
    **dict.fromkeys(("dense_ablation", "dense_training", "dense_scaling", "means"), "small"),
    **dict.fromkeys(("gpt2_heads", "gpt2_stream"), "gpt2"),
    **dict.fromkeys(("help", "missing_file", "import_run", "predict"), "start"),
}


def main(
    cases: Annotated[list[str] | None, typer.Argument(help=", ".join(CASES))] = None,
    model: Annotated[str, typer.Option(help="A ten-symbol counter.")] = "unique-count",
    threads: Annotated[int, typer.Option(help="For both sides.")] = cores(),
) -> None:
    """Time each case beside its baseline, and print a Markdown table."""
    if unknown := set(cases or ()) - set(CASES):
        raise typer.BadParameter(f"there is no case {min(unknown)}")
    torch.set_num_threads(threads)
    groups = {
        "counter": cache(lambda: Cases(model)),
        "small": cache(Small),
        "gpt2": cache(Gpt2),
        "start": cache(StartUp),
    }
    print(f"{threads} threads\n| Work | Ours | Baseline | Ratio | |\n|---|---|---|---|---|")
    for name in cases or CASES:
        t = getattr(groups[CASES[name]](), name)()
        ratio = t.baseline / t.ours
        print(
            f"| {t.work} | {t.ours:.3g} s | {t.baseline:.3g} s | {ratio:,.1f}× | {t.note} |",
            flush=True,
        )


typer.run(main)
