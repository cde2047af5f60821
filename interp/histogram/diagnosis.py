"""Tell relation-based from inventory-based counting."""

import copy
from dataclasses import dataclass
from typing import Any, Literal

import torch
from jaxtyping import Float
from torch import Tensor

from circuits import CircuitsError, Data, Intervention, Table, edit, patch, run
from circuits.model import Model
from circuits.table import number
from models import Histogram, Mixer

COUNTS = 0.9  # the accuracy below which there is no algorithm to diagnose
TRANSFERS, STAYS = 0.8, 0.5  # of the accuracy, with the mixer's output from other letters
KEPT = 0.95  # of the accuracy, that a truncated W₁ or an idle mixer must keep


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """`transfer` is the accuracy when the mixer's output comes from the same word in other
    letters. `rank` is how many singular directions of W₁ keep 95% of the accuracy.

    Relation-based counting writes the count where all letters share it, so it transfers and
    needs few directions. An inventory has a neuron for each letter, so it does neither.

    Of several layers, `layer` is the one whose W₁ is judged: the first whose mixer is needed and
    does not transfer, or else the last that is needed. `transfer` is then the least among them.
    """

    counting: Literal["relation", "inventory", "mixed", "none"]
    accuracy: float
    transfer: float
    rank: int
    spectrum: Table
    layer: int | None = None

    def __repr__(self) -> str:
        if self.counting == "none":
            return f"At an accuracy of {number(self.accuracy)}, there is no counting to diagnose."
        verdict = "neither purely relation- nor inventory" if self.counting == "mixed" else None
        place = "" if self.layer is None else f", in layer {self.layer}"
        return (
            f"Its counting is {verdict or self.counting}-based{place}. With the mixer's output "
            f"taken from the same word in other letters, accuracy goes from "
            f"{number(self.accuracy)} to {number(self.transfer)}; it needs {self.rank} of W₁'s "
            f"{self.spectrum.frame.shape[1]} singular directions."
        )

    def to_json(self) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in ("counting", "transfer", "rank")}
        return found if self.layer is None else found | {"layer": self.layer}


def diagnose(model: Model, task: Histogram, n: int = 2000, seed: int = 0) -> Diagnosis:
    """Whether a mixer counts by relation, by inventory, or not at all.

    >>> built = models.constructions.orthogonal("dot")
    >>> diagnose(built.model, built.task, n=100).counting
    'relation'
    """
    spec = getattr(model, "architecture", None)
    if not isinstance(spec, Mixer):
        raise CircuitsError("Only a Mixer can be diagnosed. Try interp.explain on this model.")
    check_bos(model, task, "Cannot diagnose")
    data = task.sample(n, seed)
    accuracy = run(model, data).accuracy
    generator = torch.Generator().manual_seed(seed)
    shift = torch.randint(1, task.n_symbols, (n, 1), generator=generator)
    letters = data.holds(task.vocab.symbols)
    twins = task.label(torch.where(letters, (data.tokens + shift) % task.n_symbols, data.tokens))
    transfers = []
    for layer in _needed(model, data, KEPT * accuracy):
        patched = run(model, data, patch.activation(f"L{layer}.attn", twins)).accuracy
        transfers.append(patched)
        if patched < TRANSFERS * accuracy:
            break
    transfer = min(transfers)

    values, rank = _spectrum(model, layer, data, KEPT * accuracy)
    room = min(task.n_symbols, spec.d_model)
    counting: Literal["relation", "inventory", "mixed", "none"] = "mixed"
    if accuracy < COUNTS:
        counting = "none"
    elif transfer >= TRANSFERS * accuracy and rank <= max(1, room / 4):
        counting = "relation"
    elif transfer <= STAYS * accuracy and rank >= room / 2:
        counting = "inventory"
    indices = ("index", [str(i + 1) for i in range(len(values))])
    spectrum = Table.of("Singular values of W₁", values, ("", ["W₁"]), indices, {})
    return Diagnosis(
        counting, accuracy, transfer, rank, spectrum, layer if spec.n_layers > 1 else None
    )


def check_bos(model: Model, task: Histogram, where: str) -> None:
    """Refuse a task whose BOS is not the mixer's. Its id is the number of letters."""
    spec = getattr(model, "architecture", None)
    if isinstance(spec, Mixer):
        own = spec.task
        if own.bos != task.bos or (own.bos and own.n_symbols != task.n_symbols):
            raise CircuitsError(
                f"{where}: the mixer was built for {own!r}, and this task's BOS does not match."
            )


def _needed(model: Model, data: Data, enough: float) -> list[int]:
    """The layers whose mixer tells a position something about the other positions.

    A mixer that only repeats the position's own letter would fail to transfer, without counting.
    """
    layers = list(range(model.cfg.n_layers))
    if len(layers) == 1:
        return layers
    blinded = {layer: run(model, data, _letter_means(model, layer, data)) for layer in layers}
    # Where each mixer can stand in for the others, none is needed alone, and all are tested.
    return [layer for layer, out in blinded.items() if out.accuracy < enough] or layers


def _letter_means(model: Model, layer: int, data: Data) -> Intervention:
    """Replace a mixer's output by its mean over the positions that hold the same token."""
    site = f"L{layer}.attn"
    output = run(model, data, read=[site]).activations[site].flatten(0, 1)
    holds = torch.nn.functional.one_hot(data.tokens.flatten()).to(output)
    means = holds.T @ output / holds.sum(0).clamp(min=1)[:, None]
    return edit(site, lambda x, context: means.to(x)[context.data.tokens])


def _spectrum(
    model: Model, layer: int, data: Data, enough: float
) -> tuple[Float[Tensor, " direction"], int]:
    """W₁'s singular values, and how many of them give `enough` accuracy."""
    truncated = copy.deepcopy(model)
    weight = truncated.blocks[layer].mlp.W_in
    U, S, Vh = torch.linalg.svd(weight.detach().clone(), full_matrices=False)
    for rank in range(1, len(S)):
        weight.data = U[:, :rank] * S[:rank] @ Vh[:rank]
        if run(truncated, data).accuracy >= enough:
            return S, rank
    return S, len(S)
