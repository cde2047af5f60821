"""Import one file of weights, beside a `config.json` of `HookedTransformerConfig`'s arguments."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model import Model
from models import foreign, names
from models.architectures.transformer import construct
from models.checkpoint import CONFIG, check_fit
from models.state_dict import arguments
from models.state_dict.stored import StateDict
from models.tasks import Task
from models.tasks.unknown import UnknownTask
from models.weights import assign, check_tensors

_ROTARY_TOLERANCE = 1e-2  # The tables may have been saved in half precision.


def recognises(config: Mapping[str, Any]) -> bool:
    """Whether a configuration that is in no other layout is meant as TransformerLens's."""
    return bool({"d_model", "d_head", "n_ctx", "n_layers", "act_fn"} & config.keys())


def read(source: Path, config: Mapping[str, Any], given: Task | None = None) -> tuple[Model, Task]:
    """The model in a folder with one weight file, or in one such file of several."""
    stored = StateDict.read(_weight_file(source))
    folder = stored.path.parent
    model = _construct(arguments.checked(config, stored, folder / CONFIG), folder / CONFIG)
    shapes = {name: weight.shape for name, weight in model.named_parameters()}
    absent = {name: torch.zeros(shapes[name]) for name in shapes if stored.is_zero(name)}
    weights = absent | stored.weights
    where = f"{stored.path} does not fit its {CONFIG}"
    check_tensors(weights, shapes, where)
    _check_buffers(model, stored.buffers, where)
    assign(model, weights)
    for name in absent.keys() - stored.weights.keys():
        model.get_parameter(name).requires_grad_(False)
    if given is not None:
        check_fit(model, given, str(folder))
        return model, given
    vocab = names.vocabulary(folder, model.cfg.d_vocab, model.cfg.d_vocab_out)
    return model, UnknownTask(vocab, model.cfg.n_ctx)


def refuse_unconfigured(source: Path) -> NoReturn:
    """Refuse weights that have no configuration, and give one to complete."""
    folder = source if source.is_dir() else source.parent
    try:
        template = arguments.template(StateDict.read(_weight_file(source)))
    except CircuitsError as error:
        raise CircuitsError(f"{folder}: {CONFIG} is missing. {error}") from None
    raise CircuitsError(
        f"{folder}: {CONFIG} is missing, and a bare state dict does not show all that a model "
        f"computes. Save this as {folder / CONFIG}, after making each choice in it as the "
        f"model's code does. It may hold any argument of HookedTransformerConfig.\n{template}"
    )


def _weight_file(source: Path) -> Path:
    paths = foreign.weight_files(source) if source.is_dir() else [source]
    if not paths:
        foreign.refuse_files(source, "a weight file (.pt, .pth, .bin or .safetensors)")
    if len(paths) > 1:
        listed = ", ".join(path.name for path in paths[:4]) + (", …" if len(paths) > 4 else "")
        raise CircuitsError(
            f"{source} holds {len(paths)} weight files ({listed}). Give the path of the one "
            "that is the whole model, in place of the folder."
        )
    return paths[0]


def _construct(options: dict[str, Any], path: Path) -> Model:
    try:
        return construct(**options)
    except (AssertionError, ValueError, TypeError, IndexError) as error:
        raise CircuitsError(f"{path}: TransformerLens refuses these settings: {error}") from None


def _check_buffers(model: Model, buffers: Mapping[str, Tensor], where: str) -> None:
    """The author's code used these tables, and ours are made from the configuration."""
    cfg, modules = model.cfg, dict(model.named_modules())
    for name, table in buffers.items():
        owner, _, kind = name.rpartition(".")
        if (attention := modules.get(owner)) is None:
            raise CircuitsError(f"{where}: {name} is not part of this architecture.")
        if kind == "mask" and cfg.attention_dir == "causal" and table.numel():
            expected = torch.ones(table.shape[-2:], dtype=torch.bool).tril()
            if attention.attn_type == "local":
                expected = expected.triu(1 - cfg.window_size)
            if (table.bool() != expected).any():
                raise CircuitsError(
                    f"{where}: {name} is not the mask that attention_dir, use_local_attn, "
                    "attn_types and window_size describe."
                )
        elif kind.startswith("rotary") and not _same_angles(table, getattr(attention, kind, None)):
            raise CircuitsError(
                f"{where}: {name} is not the table that positional_embedding_type, rotary_dim, "
                "rotary_base and rotary_adjacent_pairs describe."
            )


def _same_angles(theirs: Tensor, ours: Tensor | None) -> bool:
    if ours is None or ours.shape[1:] != theirs.shape[1:]:
        return False
    rows = min(len(ours), len(theirs))  # TransformerLens extends its table when it is needed.
    return torch.allclose(ours[:rows].float(), theirs[:rows].float(), 0, _ROTARY_TOLERANCE)
