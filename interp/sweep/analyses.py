"""The analyses that a sweep can name. Each gives a few columns of its table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from circuits import partition, verify
from circuits.files import to_json
from circuits.model import Model
from interp import scaling, universality
from interp.decompile import SOURCE, TREE, decompile
from interp.histogram import diagnose
from models import Histogram, Lists, MaxOfList, Task, UniqueCount
from models.tasks import TASKS
from models.tasks.numeric import NumericTask


class Analysis(NamedTuple):
    """`measure` gives columns, and the bytes of its `files`. Without one, it watches training.

    It is for instances of `tasks`, and among them `only` those that pass that test.
    """

    tasks: Any
    measure: Callable[[Any, Any], dict[str, Any]] | None
    files: tuple[str, ...] = ()
    only: Callable[[Task], bool] | None = None

    def applies(self, task: Task) -> bool:
        return isinstance(task, self.tasks) and (self.only is None or self.only(task))


class Emergence:
    """Called at each checkpoint, to find from which step each symbol stays with its last head."""

    CHECKPOINTS = 40

    def __init__(self, task: Any) -> None:
        self.task, self.owners = task, dict[int, dict[str, str]]()
        self.error: Exception | None = None

    def __call__(self, steps: int, model: Model) -> None:
        try:
            self.owners[steps] = self._owners(model)
        except Exception as error:  # It must not end the training, so `summary` raises it.
            self.error = error

    def _owners(self, model: Model) -> dict[str, str]:
        groups = partition.discover(model, self.task, n=1000).groups
        return {symbol: head for head, group in groups.items() for symbol in group}

    def summary(self, model: Model, task: Any) -> dict[str, Any]:
        if self.error:
            raise self.error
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


def scaling_columns(model: Model, task: Any, seed: int = 0) -> dict[str, Any]:
    found = scaling.errors({"mse": model}, task, seed=seed).frame.stack()
    return {f"{row}.{scale}": value for (row, scale), value in found.items()}


def held_columns(model: Model, task: Any, seed: int = 0) -> dict[str, Any]:
    found = scaling.held(model, task, (3, 10), seed=seed).frame.drop("nothing").stack()
    return {f"held.{row.split()[0]}.{scale}": value for (row, scale), value in found.items()}


def _decompile(model: Model, task: Any) -> dict[str, Any]:
    found = decompile(model, task, threads=1).content
    return {
        **{name: found[name] for name in ("verdict", "match", "forcing")},
        "out_of_time": bool(found["cut_short"]),  # Then the cell is not repeatable.
        "needed": " ".join(found["needed"]),
        "disagreements": found["exact"] and found["exact"]["disagreements"],
        SOURCE: found["source"].encode(),
        TREE: to_json(found["program"]),
    }


def _discrete(task: Task) -> bool:
    return not isinstance(task, NumericTask)


def _verifiable(task: Task) -> bool:
    is_own = type(task) not in TASKS.values()
    return isinstance(task, UniqueCount | MaxOfList) or (is_own and _discrete(task))


ANALYSES = {
    "partition": Analysis(UniqueCount, _partition),
    "mechanisms": Analysis(UniqueCount, universality.signature),
    "routes": Analysis(UniqueCount, universality.symbol_routes),
    "emergence": Analysis(UniqueCount, None),
    "verify": Analysis(Task, _verify, only=_verifiable),
    "decompile": Analysis(Task, _decompile, files=(SOURCE, TREE), only=_discrete),
    "diagnosis": Analysis(Histogram, lambda model, task: diagnose(model, task).to_json()),
    "scaling": Analysis(NumericTask, scaling_columns),
    "held": Analysis(Lists, held_columns),
}
