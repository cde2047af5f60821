"""The analyses that a sweep can name. Each gives a few columns of its table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from circuits import partition, verify
from circuits.model import Model
from interp import scaling, universality
from interp.histogram import diagnose
from models import Histogram, MaxOfList, UniqueCount
from models.tasks.numeric import NumericTask


class Analysis(NamedTuple):
    tasks: Any
    measure: Callable[[Any, Any], dict[str, Any]] | None


class Emergence:
    """Called at each checkpoint, to find from which step each symbol stays with its last head."""

    CHECKPOINTS = 40

    def __init__(self, task: Any) -> None:
        self.task, self.owners = task, dict[int, dict[str, str]]()

    def __call__(self, steps: int, model: Model) -> None:
        self.owners[steps] = self._owners(model)

    def _owners(self, model: Model) -> dict[str, str]:
        groups = partition.discover(model, self.task, n=1000).groups
        return {symbol: head for head, group in groups.items() for symbol in group}

    def summary(self, model: Model, task: Any) -> dict[str, Any]:
        since: dict[str, int | None] = dict.fromkeys(task.vocab.symbols)
        for symbol, head in self._owners(model).items():
            for steps in reversed(self.owners):
                if self.owners[steps].get(symbol) != head:
                    break
                since[symbol] = steps
        return {f"settled.{symbol}": steps for symbol, steps in since.items()}


def _partition(model: Model, task: Any) -> dict[str, Any]:
    found = partition.discover(model, task)
    return {
        "partition": "; ".join(f"{head} {' '.join(group)}" for head, group in found.groups.items()),
        "groups": len(found.groups),
        "sizes": "+".join(map(str, sorted(map(len, found.groups.values())))),
        "shared": len(found.shared),
        "unassigned": len(found.unassigned),
    }


def _verify(model: Model, task: Any) -> dict[str, Any]:
    found = verify.exhaustive(model, task, threads=1)
    return {"wrong": found.wrong, "min_margin": found.min_margin}


def _scaling(model: Model, task: Any) -> dict[str, Any]:
    found = scaling.errors({"mse": model}, task).frame.stack()
    return {f"{row}.{scale}": value for (row, scale), value in found.items()}


ANALYSES = {
    "partition": Analysis(UniqueCount, _partition),
    "mechanisms": Analysis(UniqueCount, universality.signature),
    "emergence": Analysis(UniqueCount, None),  # measured while training
    "verify": Analysis(UniqueCount | MaxOfList, _verify),
    "diagnosis": Analysis(Histogram, lambda model, task: diagnose(model, task).to_json()),
    "scaling": Analysis(NumericTask, _scaling),
}
