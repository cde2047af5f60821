from typing import Annotated

import torch
import typer

from benchmarks.cases import Cases
from circuits.verify.lattice import cores

CASES: tuple[str, ...] = ("verify", "table", "ablation", "training", "scaling", "sweep")
CASES += ("table_threads", "ablation_threads", "training_threads")


def main(
    cases: Annotated[list[str] | None, typer.Argument(help=", ".join(CASES))] = None,
    model: Annotated[str, typer.Option(help="A ten-symbol counter.")] = "unique-count",
    threads: Annotated[int, typer.Option(help="For both sides.")] = cores(),
) -> None:
    """Time each case beside its baseline, and print a Markdown table."""
    if unknown := set(cases or ()) - set(CASES):
        raise typer.BadParameter(f"there is no case {min(unknown)}")
    torch.set_num_threads(threads)
    bench = Cases(model)
    print(f"{threads} threads\n| Work | Ours | Baseline | Ratio | |\n|---|---|---|---|---|")
    for name in cases or CASES:
        t = getattr(bench, name)()
        ratio = t.baseline / t.ours
        print(
            f"| {t.work} | {t.ours:.3g} s | {t.baseline:.3g} s | {ratio:,.1f}× | {t.note} |",
            flush=True,
        )


typer.run(main)
