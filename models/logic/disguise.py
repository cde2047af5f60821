"""Hide how a compiled model was built, to test a method that should find that out."""

import copy

import torch

from circuits.errors import CircuitsError
from circuits.model import Model
from models.logic.compiled import Compiled

_READERS = ("W_Q", "W_K", "W_V", "W_in", "W_U")
_WRITERS = ("W_E", "W_pos", "W_O", "b_O", "W_out", "b_out")


@torch.no_grad()
def disguise(built: Compiled, seed: int = 0) -> Model:
    """The model alone, without its record, and with its stream turned by a random rotation.

    Rotated weights are dense and round more, so compile in float64 for long words.

    >>> built = models.logic.compile("#a > #b", "ab", max_length=10, dtype="float64")
    >>> run(disguise(built), built.task.sample(100)).accuracy
    1.0
    """
    if built.record["normalised"]:
        raise CircuitsError("A normalised model cannot be rotated. Compile without `normalised`.")
    if built.record.get("post_norm"):
        raise CircuitsError("A post-norm model cannot be rotated. Compile without `post_norm`.")
    model, generator = copy.deepcopy(built.model), torch.Generator().manual_seed(seed)
    width = model.cfg.d_model
    rotation = torch.linalg.qr(
        torch.randn(width, width, generator=generator, dtype=torch.float64)
    ).Q
    for path, weight in model.named_parameters():
        if path.endswith(_READERS):
            weight.copy_(rotation.T @ weight.double())
        elif path.endswith(_WRITERS):
            weight.copy_(weight.double() @ rotation)
    return model
