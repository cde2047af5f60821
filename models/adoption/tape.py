"""Record the operations that lead from a module's tokens to its outputs, and replay any part."""

import linecache
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

from circuits.errors import CircuitsError

_PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1}  # where the two factors start
_LIBRARIES = ("torch.", "einops.", "jaxtyping.", f"{__package__}.")


class Differs(CircuitsError):
    """The first place at which a module is not a transformer that can be adopted."""

    def __init__(self, site: str, step: "Step | None", problem: str) -> None:
        place = f", in {step.place}" if step is not None and step.place else ""
        super().__init__(f"Cannot adopt this module. It first differs at {site}{place}: {problem}")

    def __reduce__(self) -> tuple[Any, ...]:
        return CircuitsError, self.args


@dataclass(eq=False)
class Step:
    """A tensor that depends on the tokens. Its `arguments` hold steps, and constants in float64."""

    order: int
    shape: torch.Size
    floating: bool
    place: str = ""
    size: float = 1.0
    """The root mean square of its entries, on the recorded input."""
    operation: Any = None
    arguments: tuple[Any, Any] = ((), {})
    output: int = 0
    parents: list["Step"] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        return "tokens" if self.operation is None else self.operation.overloadpacket.__name__

    @property
    def factors(self) -> tuple[Any, ...]:
        """The left and right factor of a matrix product; nothing for another operation."""
        start = _PRODUCTS.get(self.name)
        return () if start is None else tuple(self.arguments[0][start : start + 2])

    def skip(self) -> None:
        """Make this step pass its input on as it is."""
        self.operation, self.arguments = torch.ops.aten.clone.default, ((self.parents[0],), {})

    def lineage(self, until: Collection["Step"] = ()) -> list["Step"]:
        """This step and those that it is computed from, in order, back to any in `until`."""
        seen, waiting = {self}, [self]
        while waiting:
            if (step := waiting.pop()) not in until:
                waiting += [parent for parent in set(step.parents) if parent not in seen]
                seen.update(step.parents)
        return sorted(seen, key=lambda step: step.order)

    def __repr__(self) -> str:
        return f"Step({self.order}, {self.name}, {list(self.shape)})"


def replay(target: Step, given: Mapping[Step, Tensor]) -> Tensor:
    """The value of a step in float64, where the steps in `given` have those values."""
    steps, values = [step for step in target.lineage(given) if step not in given], dict(given)
    last_use = {parent: step for step in steps for parent in step.parents}
    for step in steps:
        arguments, keywords = tree_map(
            lambda x: values[x] if isinstance(x, Step) else x, step.arguments
        )
        if step.name in ("view", "_unsafe_view"):  # What is given may have other strides.
            values[step] = arguments[0].reshape(arguments[1])
        else:
            if step.name.endswith("_"):
                arguments = (arguments[0].clone(), *arguments[1:])
            values[step] = tree_leaves(step.operation(*arguments, **keywords))[step.output]
        for parent in step.parents:
            if last_use[parent] is step:
                values.pop(parent, None)
    return values[target]


@dataclass(frozen=True)
class TakenNumber:
    """A plain number that the module took out of a `source` that depends on the tokens."""

    value: Any
    source: Step
    place: str


@dataclass(frozen=True)
class Tape:
    """What a call returned, with each tensor's step if it depends on the tokens."""

    outputs: list[Tensor]
    steps: list[Step | None]
    numbers: list[TakenNumber]


def record(
    module: nn.Module,
    call: Callable[[Tensor], list[Tensor]],
    tokens: Int[Tensor, "1 pos"],
    instead: Mapping[int, Any],
) -> Tape:
    """One pass, in which the taken numbers whose indices are in `instead` have those values."""
    tokens = tokens.clone()
    with _unfused(), _Recorder(module, tokens, instead) as recorder:
        # That turns writing into a tensor, or into a view of one, into plain data flow.
        outputs = torch.func.functionalize(call)(tokens)
    return Tape(outputs, [recorder.steps.get(output) for output in outputs], recorder.numbers)


@contextmanager
def _unfused() -> Iterator[None]:
    """Torch's attention as separate products, and not as one kernel."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


class _Recorder(TorchDispatchMode):
    def __init__(self, module: nn.Module, tokens: Tensor, instead: Mapping[int, Any]) -> None:
        super().__init__()
        self.instead, self.numbers = instead, list[TakenNumber]()
        self.names = {id(part): name for name, part in module.named_modules()}
        self.steps, self.count = WeakIdKeyDictionary(), 0
        self.steps[tokens] = Step(0, tokens.shape, floating=False)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, arguments = op.overloadpacket.__name__, (args, kwargs or {})
        tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]
        parents = [self.steps[tensor] for tensor in tensors if tensor in self.steps]
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Differs(self._place(), None, "it draws random numbers, even after eval().")
        if not parents or name.startswith("new_") or name.endswith("_like"):  # Only a shape.
            return op(*args, **arguments[1])

        kept, place = tree_map(self._kept, arguments), self._place()
        result = op(*args, **arguments[1])
        if isinstance(result, int | float):
            self.numbers.append(TakenNumber(result, parents[0], place))
            return self.instead.get(len(self.numbers) - 1, result)
        for index, output in enumerate(tree_leaves(result)):
            if isinstance(output, Tensor):
                self.count += 1
                floating = output.is_floating_point()
                size = float(output.norm()) / max(1, output.numel()) ** 0.5 if floating else 1.0
                self.steps[output] = Step(
                    self.count, output.shape, floating, place, size, op, kept, index, parents
                )
        return result

    def _kept(self, argument: Any) -> Any:
        if isinstance(argument, torch.dtype) and argument.is_floating_point:
            return torch.float64
        if not isinstance(argument, Tensor):
            return argument
        if argument in self.steps:
            return self.steps[argument]
        return argument.to(self._kept(argument.dtype), copy=True)

    def _place(self) -> str:
        """The innermost module, and the author's line that is running."""
        module, line = "", ""
        for frame, number in traceback.walk_stack(sys._getframe()):
            path, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
            if (path, frame.f_code.co_name) == (__file__, "record") or (module and line):
                break
            if not module and id(owner := frame.f_locals.get("self")) in self.names:
                module = self.names[id(owner)] or type(owner).__name__
            if not line and not f"{package}.".startswith(_LIBRARIES):
                code = linecache.getline(path, number).strip()
                line = f" ({Path(path).name}, line {number}{f': `{code[:100]}`' if code else ''})"
        return (module or "the module") + line
