"""The table of docs/circuits.md: `python -m benchmarks.edges MODEL SEARCH TEST --out DIR`."""

from pathlib import Path
from typing import Annotated

import typer

import models
from benchmarks.programs import interp
from circuits import graph


def main(
    source: str, search: Path, test: Path, out: Annotated[Path, typer.Option()], edges: int = 500
) -> None:
    """Time `interp circuit` on one file, and judge its circuit on another, beside attribution."""
    cost = interp("circuit", source, "--data", search, "--edges", edges, "--out", out)
    print(f"{cost.wall_seconds:.0f} s, {cost.peak_gb:.1f} GB")

    model, task = models.load(source)
    pairs, others = (models.read_pairs(path, model, task) for path in (search, test))
    ranking, found = graph.attribute(model, pairs), graph.Circuit.load(out / "circuit.json")
    circuits = {
        "found": found,
        "attribution": graph.Circuit.of(model, ranking.edges[:edges]),
        "attribution, joined up": ranking.top(edges),
    }
    for name, circuit in circuits.items():
        print(name, graph.judge(model, circuit, others, nodes=False), sep="\n")
    print(*found.nodes)


if __name__ == "__main__":
    typer.run(main)
