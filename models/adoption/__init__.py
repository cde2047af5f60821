"""Turn a plain PyTorch transformer into a hooked model.

One pass of the module is recorded (`tape`), and split where all of it goes through one tensor
(`stream`). Each piece is then measured by putting vectors into it (`probing`), so neither names
nor the way in which it is written matter.
"""

import warnings
from collections.abc import Iterator

import torch
from torch import nn

from circuits.data import Data, Inputs, as_data
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.runtime.progress import notice
from circuits.runtime.threads import ONE_AT_A_TIME
from models.adoption.agreement import Agreement, other_inputs
from models.adoption.blueprint import Blueprint, measure
from models.adoption.original import Original, Tokens, largest
from models.adoption.stream import RecordedStream
from models.adoption.tape import Differs
from models.architectures import PostNorm
from models.architectures.base import require_small
from models.loading import move
from models.settings import require_range

USUAL_CONTEXT = 2048  # Checking a mask takes memory in its square.


def adopt(module: object, tokens: Inputs, context: int | None = None) -> Model:
    """A hooked model that computes what a plain PyTorch transformer does in evaluation mode.

    The two are compared on `tokens`, which are [n, pos], and on random inputs up to the longest
    that the model will take. That is the module's own context, up to 2,048 unless `context` says
    otherwise. The module is left as it was. One that is not a standard transformer is refused,
    with the first place that differs.

    >>> from torch import nn
    >>> layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    >>> module = nn.Sequential(nn.Embedding(5, 16), layer, nn.Linear(16, 3)).eval()
    >>> tokens = torch.tensor([[0, 1, 4, 2]])
    >>> hooked = adopt(module, tokens, context=8)
    >>> hooked.cfg.n_heads, torch.allclose(hooked(tokens), module(tokens), atol=1e-4)
    (2, True)
    """
    module = getattr(module, "_orig_mod", module)  # The module behind a compiled one.
    if not isinstance(module, nn.Module):
        raise CircuitsError(f"adopt takes a torch.nn.Module, not a {type(module).__name__}.")
    require_small(sum(weight.numel() for weight in module.parameters()))
    given = list(_by_length(as_data(tokens)))
    length = given[-1].shape[1]
    if context is not None:
        require_range(max(2, length), 2**16, context=context)

    with (
        ONE_AT_A_TIME,
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # The module's own, which its author has seen.
        original = Original(module, given[-1])
        limit = context or max(USUAL_CONTEXT, length)
        blueprint = measure(_whole_stream(original, given[-1], limit))
        dtype = "float64" if original.double else "float32"
        agreement = Agreement(original, blueprint, blueprint.build(dtype=dtype))
        for inputs in given:
            _check_given(original, inputs, blueprint.architecture.d_vocab)
            agreement.compare(inputs)
        for inputs in other_inputs(blueprint, original, length):
            agreement.compare(inputs)
        model = blueprint.build(dtype=dtype, answer_at=agreement.position)
    notice(_summary(type(module).__name__, blueprint, agreement, cut=context is None))
    return move(model, str(original.device))


def _by_length(data: Data) -> Iterator[Tokens]:
    """The inputs without their padding, in groups of rising length."""
    if data.tokens.is_floating_point():
        raise CircuitsError(
            "adopt takes a module that reads token ids, and these are not integers."
        )
    tokens, real = data.tokens.cpu(), data.unpadded.cpu()
    if data.mask is None:  # An early answer does not end what the module reads.
        real = torch.ones_like(real)
    for length in real.sum(1).unique().tolist():
        rows = real.sum(1) == length
        yield tokens[rows][real[rows]].view(-1, length)


def _whole_stream(original: Original, example: Tokens, limit: int) -> RecordedStream:
    """The stream of an input that is as long as the module takes, so that no mask is hidden."""

    def stretched(length: int) -> Tokens:
        return example.flatten()[torch.arange(length) % example.numel()][None]

    length = largest(lambda n: original.takes(stretched(n)), example.shape[1], limit)
    stream = RecordedStream(original.trace(stretched(length)))
    if example.shape[1] <= stream.start.rows < length:  # It crops what is too long.
        length = stream.start.rows
        stream = RecordedStream(original.trace(stretched(length)))
    if stream.start.rows != length or length < 2:
        raise Differs(
            "L0.resid_pre",
            stream.start.step,
            f"for {length} tokens, the stream has shape {list(stream.start.step.shape)}. It needs "
            "one vector for each token, and at least two.",
        )
    return stream


def _check_given(original: Original, inputs: Tokens, size: int) -> None:
    if inputs.min() < 0 or inputs.max() >= size:
        stray = int(inputs.min() if inputs.min() < 0 else inputs.max())
        raise CircuitsError(f"Token id {stray} is outside the module's table (0 to {size - 1}).")
    if not original.takes(inputs[:2]):
        raise CircuitsError(
            f"The module does not take the given inputs of {inputs.shape[1]} tokens."
        )


def _summary(name: str, blueprint: Blueprint, agreement: Agreement, cut: bool) -> str:
    spec, position = blueprint.architecture, agreement.position
    traits = [
        f"heads L0H0 to L{spec.n_layers - 1}H{spec.n_heads - 1}",
        f"{spec.activation} MLPs" if spec.d_mlp else "no MLPs",
        "causal" if spec.causal else "bidirectional",
        "post-norm" if isinstance(spec, PostNorm) else spec.normalization or "no norms",
        *([] if position is None else [f"answering at position {position}"]),
        *(["less its final softmax"] if agreement.original.squash else []),
    ]
    lengths = " to ".join(
        f"{n:,}" for n in sorted({min(agreement.lengths), max(agreement.lengths)})
    )
    precision = "float64" if agreement.original.double else "float32"
    longer = " For longer ones, pass context=." if cut and spec.n_ctx == USUAL_CONTEXT else ""
    return (
        f"Adopted {name}: {', '.join(traits)}. In {precision}, the logits differ by up to "
        f"{agreement.gap:.2g} of their size, on {agreement.inputs:,} inputs of {lengths} tokens."
        f"{longer}"
    )
