"""Tell relation-based from inventory-based counting."""

import copy
from dataclasses import dataclass
from typing import Any, Literal

import torch

from circuits import CircuitsError, Data, Table, patch, run
from circuits.model import Model
from circuits.table import number
from models import Histogram, Mixer

COUNTS = 0.9  # the accuracy below which there is no algorithm to diagnose
TRANSFERS, STAYS = 0.8, 0.5  # of the accuracy, with the mixer's output from other letters
KEPT = 0.95  # of the accuracy, that a truncated W₁ must keep


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """`transfer` is the accuracy when the mixer's output comes from the same word in other
    letters. `rank` is how many singular directions of W₁ keep 95% of the accuracy.

    Relation-based counting writes the count where all letters share it, so it transfers and
    needs few directions. An inventory has a neuron for each letter, so it does neither.
    """

    counting: Literal["relation", "inventory", "mixed", "none"]
    accuracy: float
    transfer: float
    rank: int
    spectrum: Table

    def __repr__(self) -> str:
        if self.counting == "none":
            return f"At an accuracy of {number(self.accuracy)}, there is no counting to diagnose."
        verdict = "neither purely relation- nor inventory" if self.counting == "mixed" else None
        return (
            f"Its counting is {verdict or self.counting}-based. With the mixer's output taken "
            f"from the same word in other letters, accuracy goes from {number(self.accuracy)} to "
            f"{number(self.transfer)}; it needs {self.rank} of W₁'s "
            f"{self.spectrum.frame.shape[1]} singular directions."
        )

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("counting", "transfer", "rank")}


def diagnose(model: Model, task: Histogram, n: int = 2000, seed: int = 0) -> Diagnosis:
    """Whether a mixer counts by relation, by inventory, or not at all.

    >>> built = models.constructions.orthogonal("dot")
    >>> diagnose(built.model, built.task, n=100).counting
    'relation'
    """
    spec = getattr(model, "architecture", None)
    if not isinstance(spec, Mixer) or spec.n_layers != 1:
        raise CircuitsError("The diagnosis is for a one-layer Mixer; the two mechanisms are its.")
    data = task.sample(n, seed)
    accuracy = run(model, data).accuracy
    generator = torch.Generator().manual_seed(seed)
    shift = torch.randint(1, task.n_symbols, (n, 1), generator=generator)
    letters = data.holds(task.vocab.symbols)
    twins = task.label(torch.where(letters, (data.tokens + shift) % task.n_symbols, data.tokens))
    transfer = run(model, data, patch.activation("L0.attn", twins)).accuracy

    values, rank = _spectrum(model, data, KEPT * accuracy)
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
    return Diagnosis(counting, accuracy, transfer, rank, spectrum)


def _spectrum(model: Model, data: Data, enough: float) -> tuple[torch.Tensor, int]:
    """W₁'s singular values, and how many of them give `enough` accuracy."""
    truncated = copy.deepcopy(model)
    weight = truncated.blocks[0].mlp.W_in
    U, S, Vh = torch.linalg.svd(weight.detach().clone(), full_matrices=False)
    for rank in range(1, len(S)):
        weight.data = U[:, :rank] * S[:rank] @ Vh[:rank]
        if run(truncated, data).accuracy >= enough:
            return S, rank
    return S, len(S)
