"""Import a model in a layout of the monthly puzzles at puzzles.baulab.info.

The architecture is recognised from the weights' names, and the task from the configuration.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from einops import rearrange
from torch import Tensor

from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.model import Model
from models.architectures import Transformer
from models.architectures.transformer import construct
from models.checkpoint import CONFIG, check_fit
from models.settings import parse
from models.tasks import MaxOfList, Task, UniqueCount
from models.tasks.puzzles import MaxOfNumbers, MissingSymbol, RemainingSymbols
from models.tasks.unknown import UnknownTask
from models.weights import assign, check_tensors, read_tensors

WEIGHTS = "model.pt"
Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class _Model:
    vocab_size: int
    d_model: int
    n_heads: int
    n_layers: int
    max_seq_len: int
    pos_embed_type: Literal["none", "learned", "rope", "rotary"] = "learned"
    rope_base: float | None = None


def recognises(config: Mapping[str, Any]) -> bool:
    return not {"format_version", "model_type"} & config.keys() and "model" in config


def read(folder: Path, config: Mapping[str, Any], given: Task | None = None) -> tuple[Model, Task]:
    where = str(folder / CONFIG)
    spec = parse(_Model, config["model"], f"{where}, model")
    if spec.n_heads < 1 or spec.d_model % spec.n_heads:
        raise CircuitsError(f"{where}: {spec.n_heads} heads do not divide d_model {spec.d_model}.")
    plain = Transformer(
        d_vocab=spec.vocab_size,
        n_ctx=spec.max_seq_len,
        n_layers=spec.n_layers,
        n_heads=spec.n_heads,
        d_model=spec.d_model,
        d_head=spec.d_model // spec.n_heads,
        positions=spec.pos_embed_type != "none",
    )
    task = given or _task(config, spec, where)
    stored, path = read_tensors(folder / WEIGHTS), str(folder / WEIGHTS)
    rotary = any(name.startswith("blocks.") for name in stored)
    if rotary != (spec.rope_base is not None):
        raise CircuitsError(f"{where}: rope_base goes with weights named blocks.…, and only those.")
    if spec.rope_base is None:
        model = _with_single_heads(plain, stored, path)
    else:
        model = _with_rotary(plain, spec.rope_base, stored, path)
    check_fit(model, task, where)
    return model, task


def _task(config: Mapping[str, Any], spec: _Model, where: str) -> Task:
    def part(name: str) -> Mapping[str, Any]:
        return config[name] if isinstance(config.get(name), dict) else {}

    def number(name: str, key: str) -> int:
        return parse(int, part(name).get(key), f"{where}, {name}.{key}")

    kind = part("vocab").get("type")
    if kind == "unique_count":
        return UniqueCount(number("vocab", "num_symbols"), number("vocab", "seq_len"))
    if kind == "number":
        return MaxOfList(number("vocab", "num_range"), number("training", "list_len"))
    if kind == "digit" and str(size := number("vocab", "num_range")).rstrip("0") == "1":
        return MaxOfNumbers(number("training", "list_len"), digits=len(str(size)) - 1)
    if kind == "set_difference":
        return MissingSymbol(number("vocab", "num_symbols"), number("task", "set_size"))
    if {"k_min", "k_max"} <= part("task").keys():
        sizes = number("task", "k_min"), number("task", "k_max")
        return RemainingSymbols(number("vocab", "num_symbols"), *sizes)
    return UnknownTask(Vocab.numbered(spec.vocab_size, spec.vocab_size), spec.max_seq_len)


def _checked(stored: Tensors, shapes: Mapping[str, tuple[int, ...]], path: str) -> Tensors:
    check_tensors(stored, {f"{name}.weight": shape for name, shape in shapes.items()}, path)
    return {name: stored[f"{name}.weight"] for name in shapes}


def _with_single_heads(sizes: Transformer, stored: Tensors, path: str) -> Model:
    """Each head has its own matrices, and nothing is normalised."""
    d_model, d_head = sizes.d_model, sizes.d_head
    layers, heads = range(sizes.n_layers), range(sizes.n_heads)
    shapes = dict.fromkeys(("tok_embed", "unembed"), (sizes.d_vocab, d_model))
    shapes |= {"pos_embed": (sizes.n_ctx, d_model)} if sizes.positions else {}
    for i in layers:
        shapes[f"layers.{i}.W_O"] = (d_model, d_model)
        shapes |= {f"layers.{i}.heads.{h}.W_{m}": (d_head, d_model) for h in heads for m in "QKV"}
    theirs = _checked(stored, shapes, path)

    ours = {"embed.W_E": theirs["tok_embed"], "unembed.W_U": theirs["unembed"].T}
    ours |= {"pos_embed.W_pos": theirs["pos_embed"]} if sizes.positions else {}
    for i in layers:
        out = theirs[f"layers.{i}.W_O"]
        ours[f"blocks.{i}.attn.W_O"] = rearrange(out, "m (h d) -> h d m", d=d_head)
        for m in "QKV":
            per_head = [theirs[f"layers.{i}.heads.{h}.W_{m}"].T for h in heads]
            ours[f"blocks.{i}.attn.W_{m}"] = torch.stack(per_head)
    model = sizes.build()
    assign(model, ours)
    return model


def _with_rotary(sizes: Transformer, base: float, stored: Tensors, path: str) -> Model:
    """Heads share their matrices, RMS norms come first, and queries and keys are rotated."""
    d_model, d_head, layers = sizes.d_model, sizes.d_head, range(sizes.n_layers)
    shapes: dict[str, tuple[int, ...]] = {"ln_final": (d_model,)}
    shapes |= dict.fromkeys(("tok_embed", "unembed"), (sizes.d_vocab, d_model))
    for i in layers:
        shapes[f"blocks.{i}.ln_attn"] = (d_model,)
        shapes |= {f"blocks.{i}.attn.W_{m}": (d_model, d_model) for m in "QKVO"}
    theirs = _checked(stored, shapes, path)

    ours = {"embed.W_E": theirs["tok_embed"], "unembed.W_U": theirs["unembed"].T}
    ours["ln_final.w"] = theirs["ln_final"]
    for i in layers:
        ours[f"blocks.{i}.ln1.w"] = theirs[f"blocks.{i}.ln_attn"]
        for m in "QKVO":
            name = f"blocks.{i}.attn.W_{m}"
            pattern = "m (h d) -> h d m" if m == "O" else "(h d) m -> h m d"
            ours[name] = rearrange(theirs[name], pattern, d=d_head)
    model = construct(
        d_vocab=sizes.d_vocab,
        n_ctx=sizes.n_ctx,
        n_layers=sizes.n_layers,
        n_heads=sizes.n_heads,
        d_model=d_model,
        d_head=d_head,
        attn_only=True,
        normalization_type="RMS",
        positional_embedding_type="rotary",
        rotary_base=base,
    )
    for name, weight in model.named_parameters():
        weight.requires_grad_(name in ours)  # The biases stay at zero.
    assign(model, ours)
    return model
