"""Import a model in the layout of the monthly puzzles at puzzles.baulab.info."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from einops import rearrange

from circuits.errors import CircuitsError
from circuits.model import Model
from models.architectures import Transformer
from models.checkpoint import CONFIG, check_fit
from models.settings import parse
from models.tasks import MaxOfList, Task, UniqueCount
from models.weights import assign, check_tensors, read_tensors

WEIGHTS = "model.pt"


@dataclass(frozen=True)
class _Model:
    vocab_size: int
    d_model: int
    n_heads: int
    n_layers: int
    max_seq_len: int
    pos_embed_type: Literal["none", "learned"] = "learned"


@dataclass(frozen=True)
class _Vocab:
    type: Literal["unique_count"]
    num_symbols: int
    seq_len: int


@dataclass(frozen=True)
class _Numbers:
    num_range: int


@dataclass(frozen=True)
class _Training:
    list_len: int


def _task(config: Mapping[str, Any], where: str) -> Task:
    vocab = config.get("vocab")
    if isinstance(vocab, dict) and vocab.get("type") == "number":
        size = parse(_Numbers, vocab, f"{where}, vocab").num_range
        length = parse(_Training, config.get("training"), f"{where}, training").list_len
        return MaxOfList(size, length)
    counting = parse(_Vocab, vocab, f"{where}, vocab")
    return UniqueCount(counting.num_symbols, counting.seq_len)


def recognises(config: Mapping[str, Any]) -> bool:
    return "format_version" not in config and "model" in config


def read(folder: Path, config: Mapping[str, Any], given: Task | None = None) -> tuple[Model, Task]:
    where = str(folder / CONFIG)
    spec = parse(_Model, config["model"], f"{where}, model")
    task = given or _task(config, where)
    if spec.n_heads < 1 or spec.d_model % spec.n_heads:
        raise CircuitsError(f"{where}: {spec.n_heads} heads do not divide d_model {spec.d_model}.")
    d_model, d_head = spec.d_model, spec.d_model // spec.n_heads
    learned = spec.pos_embed_type != "none"
    architecture = Transformer(
        d_vocab=spec.vocab_size,
        n_ctx=spec.max_seq_len,
        n_layers=spec.n_layers,
        n_heads=spec.n_heads,
        d_model=d_model,
        d_head=d_head,
        positions=learned,
    )

    layers, heads = range(spec.n_layers), range(spec.n_heads)
    shapes = dict.fromkeys(("tok_embed", "unembed"), (spec.vocab_size, d_model))
    shapes |= {"pos_embed": (spec.max_seq_len, d_model)} if learned else {}
    for i in layers:
        shapes[f"layers.{i}.W_O"] = (d_model, d_model)
        shapes |= {f"layers.{i}.heads.{h}.W_{m}": (d_head, d_model) for h in heads for m in "QKV"}
    stored = read_tensors(folder / WEIGHTS)
    check_tensors(stored, {f"{k}.weight": v for k, v in shapes.items()}, str(folder / WEIGHTS))
    theirs = {name: stored[f"{name}.weight"] for name in shapes}

    ours = {"embed.W_E": theirs["tok_embed"], "unembed.W_U": theirs["unembed"].T}
    ours |= {"pos_embed.W_pos": theirs["pos_embed"]} if learned else {}
    for i in layers:
        out = theirs[f"layers.{i}.W_O"]
        ours[f"blocks.{i}.attn.W_O"] = rearrange(out, "m (h d) -> h d m", d=d_head)
        for m in "QKV":
            per_head = [theirs[f"layers.{i}.heads.{h}.W_{m}"].T for h in heads]
            ours[f"blocks.{i}.attn.W_{m}"] = torch.stack(per_head)
    model = architecture.build()
    check_fit(model, task, where)
    assign(model, ours)
    return model, task
