"""The author's module, as a private copy: how it is called, and which inputs it takes."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from circuits.errors import CircuitsError, cause
from models.adoption.tape import Differs, Step, TakenNumber, Tape, record

Tokens = Int[Tensor, "n pos"]
_SQUASHES = {"_log_softmax": torch.log_softmax, "_softmax": torch.softmax}


class Original:
    """The copy is in evaluation mode, on the CPU, and in float32 unless it was in float64."""

    def __init__(self, module: nn.Module, example: Tokens) -> None:
        weights = list(module.parameters())
        if not weights:
            raise CircuitsError(f"This {type(module).__name__} has no parameters to adopt.")
        for name, weight in module.named_parameters():
            if not weight.isfinite().all():
                raise CircuitsError(f"The module's {name} holds NaN or infinite values.")
        self.device, self.double = weights[0].device, weights[0].dtype == torch.float64
        self.module = _copy(module).cpu().eval().requires_grad_(False)
        if not self.double:
            self.module.float()

        length = example.shape[1]
        n = 3 if length == 2 else 2  # Unlike the length, so that the axes can be told apart.
        try:
            outputs = self._outputs(example[:1].repeat(n, 1))
        except Exception as error:  # The author's own code can raise anything.
            raise CircuitsError(
                f"Calling the module on tokens of shape {[n, length]} raised "
                f"{cause(error).rstrip('.')}. It must take ids of shape [n, pos] and nothing else: "
                "if it needs more, such as a mask, wrap it in a module that supplies that."
            ) from error
        tape = self._record(example[:1])
        steps = tape.steps
        depths = [_depth(step) for step in steps]
        if max(depths, default=0) < 1:
            raise CircuitsError("The module returns no logits that depend on its tokens.")
        # Of a tuple, the logits are what most products lead to: patterns and streams come earlier.
        self.index = depths.index(max(depths))
        shape = list(outputs[self.index].shape)
        self.everywhere = shape[:-1] in ([n, length], [n * length])
        if not (self.everywhere or shape[:-1] in ([n], [n, 1])) or shape[-1] < 2:
            raise Differs(
                "the logits",
                steps[self.index],
                f"for tokens of shape {[n, length]} they have shape {shape}, and not [n, pos, "
                "outputs] or [n, outputs], with two outputs or more. Wrap the module in one that "
                "returns those; a single logit x becomes the two logits (0, x).",
            )
        self.n_outputs = shape[-1]
        squash = _final_softmax(steps[self.index])
        self.squash = _SQUASHES[squash.name] if squash else None
        self._refuse_branches(example[:1], tape)

    def __call__(self, tokens: Tokens) -> Float[Tensor, "n answered output"]:
        return self._outputs(tokens)[self.index].reshape(len(tokens), -1, self.n_outputs)

    def as_returned(self, logits: Float[Tensor, "*any output"]) -> Float[Tensor, "*any output"]:
        """Logits as the module would return them: some end in a softmax or its logarithm."""
        return logits if self.squash is None else self.squash(logits, -1)

    def trace(self, tokens: Int[Tensor, "1 pos"]) -> Step:
        """The step that gives the logits of one input."""
        step = self._record(tokens).steps[self.index]
        if step is None:
            raise Differs("the logits", None, "they do not always depend on the tokens.")
        if squash := _final_softmax(step):
            squash.skip()
        return step

    def takes(self, tokens: Tokens) -> bool:
        try:
            self(tokens)
        except (RuntimeError, LookupError, ValueError, AssertionError):
            return False
        return True

    def _outputs(self, tokens: Tensor, module: nn.Module | None = None) -> list[Tensor]:
        return _tensors((self.module if module is None else module)(tokens.clone()))

    def _record(self, tokens: Tokens) -> Tape:
        try:
            return self._record_with(tokens, {})
        except RuntimeError as error:
            raise CircuitsError(
                "Cannot adopt this module: its pass cannot be followed. Does it turn tensors into "
                "lists or arrays, or write into one that outlives the pass, as max_norm does?"
            ) from error

    def _record_with(self, tokens: Tokens, instead: Mapping[int, Any]) -> Tape:
        # Another copy, since what a module keeps of a recorded pass is of no use in a plain one.
        module = _copy(self.module)
        return record(module, lambda tokens: self._outputs(tokens, module), tokens, instead)

    def _refuse_branches(self, tokens: Tokens, tape: Tape) -> None:
        """A number that is read out of a tensor may be checked or logged, and do nothing else.

        Inputs that take a rare branch would never be drawn, so the number itself is changed.
        """

        def matters(index: int, value: Any) -> bool:
            try:
                logits = self._record_with(tokens, {index: value}).outputs[self.index]
            except Exception:  # The author's check has failed, in whatever way it does.
                return False
            return not logits.equal(tape.outputs[self.index])

        for index, number in enumerate(tape.numbers):
            others = _other_values(number)
            if not others or any(matters(index, value) for value in others):
                problem = "which code runs there depends on the input, or a number in it does."
                raise Differs(number.place, None, problem)


def _other_values(number: TakenNumber) -> tuple[Any, ...]:
    """Enough to show whether it matters; none for a whole number, which may be one rare token."""
    if isinstance(number.value, bool):
        return (not number.value,)
    if isinstance(number.value, float):
        return 0.0, -1e30, 1e30
    is_extreme = number.source.name in ("aminmax", "min", "max")  # as in a check of the ids
    return (-1, number.value + 1, 10**4) if is_extreme else ()


def _final_softmax(step: Step | None) -> Step | None:
    """One that follows the last product, though positions may be picked or moved after it."""
    while step is not None and len(step.parents) == 1 and not step.factors:
        if step.name in _SQUASHES:
            return step
        step = step.parents[0]
    return None


def largest(holds: Callable[[int], bool], known: int, limit: int) -> int:
    """The greatest number up to `limit` for which a test holds, as it does for `known`."""
    beyond, stride = limit + 1, 1
    while known + 1 < beyond:
        # Strides double until one fails, so that nothing far above the answer is ever tried.
        trial = min(known + stride, limit) if beyond > limit else (known + beyond) // 2
        known, beyond = (trial, beyond) if holds(trial) else (known, trial)
        stride = max(known, 1)
    return known


def _tensors(output: Any) -> list[Tensor]:
    if isinstance(output, Tensor):
        return [output] if output.is_floating_point() else []
    if dataclasses.is_dataclass(output) and not isinstance(output, Mapping):
        output = vars(output)
    if isinstance(output, Mapping):
        output = [output["logits"]] if "logits" in output else list(output.values())
    parts = output if isinstance(output, list | tuple) else ()
    return [tensor for part in parts for tensor in _tensors(part)]


def _depth(step: Step | None) -> int:
    return 0 if step is None else sum(bool(earlier.factors) for earlier in step.lineage())


class _Detaching(TorchFunctionMode):
    """Modules often keep their last attention pattern, which `deepcopy` alone refuses."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def _copy(module: nn.Module) -> nn.Module:
    try:
        with _Detaching():
            return copy.deepcopy(module)
    except Exception as error:  # It may hold anything, such as an open file.
        raise CircuitsError(
            f"The module is adopted from a copy, and cannot be copied ({cause(error)})."
        ) from error
