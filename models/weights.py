"""Read tensors from a file, and refuse any that are not exactly what a model needs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model import Model

_MAX_BYTES = 2**31
# Settings, losses and random states, as training scripts keep them. None is rebuilt.
_RECORDS = (
    "argparse.Namespace",
    "types.SimpleNamespace",
    "torch.torch_version.TorchVersion",
    "pathlib.PosixPath",
    "pathlib.WindowsPath",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.scalar" for core in ("core", "_core")),
    *(f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")),
    *(
        f"transformer_lens.{module}.HookedTransformerConfig"
        for module in (
            "HookedTransformerConfig",
            "config.HookedTransformerConfig",
            "config.hooked_transformer_config",
        )
    ),
)


class Misshapen(CircuitsError):
    """Tensors that are whole, and are of another architecture."""


class InertObject:
    """It stands for an object that a training script saved beside its weights, and runs nothing."""

    fields: object = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.fields = state


def read_stored(path: Path) -> object:
    """What a safetensors file holds, or one from `torch.save`. No code in it can run."""
    if not path.is_file():
        raise CircuitsError(f"{path} is missing.")
    if path.stat().st_size > _MAX_BYTES:
        raise CircuitsError(f"{path} is larger than the limit of {_MAX_BYTES >> 30} GB.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load(path.read_bytes())
        with torch.serialization.safe_globals([(InertObject, name) for name in _RECORDS]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise CircuitsError(f"Cannot read {path}: no permission.") from None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        if foreign := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise CircuitsError(
                f"{path} holds something other than plain tensors ({foreign[1]}), and opening "
                "that could run code. Save model.state_dict() alone, or give the module itself "
                "to models.adopt."
            ) from None
        raise CircuitsError(
            f"{path} is truncated or damaged, or holds something other than plain tensors."
        ) from None


def read_tensors(path: Path) -> dict[str, Tensor]:
    """A file that holds tensors by name, and nothing else."""
    tensors = read_stored(path)
    if not isinstance(tensors, dict) or not all(isinstance(t, Tensor) for t in tensors.values()):
        raise CircuitsError(f"{path} is not a plain state dict of tensors.")
    return tensors


def check_tensors(
    tensors: Mapping[str, Tensor], shapes: Mapping[str, Sequence[int]], where: str
) -> None:
    problems = [f"{name} is missing" for name in shapes if name not in tensors]
    for name, tensor in tensors.items():
        if name not in shapes:
            problems.append(f"{name} is not part of this architecture")
        elif list(tensor.shape) != list(shapes[name]):
            problems.append(f"{name} has shape {list(tensor.shape)}, not {list(shapes[name])}")
        elif not tensor.is_floating_point():
            problems.append(f"{name} holds {tensor.dtype}, not floating-point numbers")
        elif not tensor.isfinite().all():
            problems.append(f"{name} holds NaN or infinite values")
    if problems:
        more = f"; and {len(problems) - 4} more" if len(problems) > 4 else ""
        fit = {n: list(t.shape) for n, t in tensors.items()} == {n: [*s] for n, s in shapes.items()}
        raise (CircuitsError if fit else Misshapen)(f"{where}: {'; '.join(problems[:4])}{more}.")


def assign(model: Model, tensors: Mapping[str, Tensor]) -> None:
    with torch.no_grad():
        for name, tensor in tensors.items():
            model.get_parameter(name).copy_(tensor)
