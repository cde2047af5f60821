"""Activation patching: give a site the activation that it has on a twin input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from circuits.data import Data, Inputs, Task, as_data
from circuits.errors import CircuitsError
from circuits.intervention import Context, Intervention, Plan, Reader
from circuits.sites import Site, Sites, parse_head, parse_sites
from circuits.weights import Norm, agree, matrix, projection
from circuits.where import At, as_where

__all__ = ["activation", "path", "twins"]


def activation(sites: Sites, source: Inputs, at: At = None) -> Intervention:
    """Row i of the run gets the activation that the unedited model has on row i of `source`."""
    return _Patch(parse_sites(sites), as_where(at), as_data(source).clone())


def path(senders: Sites, receivers: Sites, source: Inputs, at: At = None) -> Intervention:
    """Patch the senders' outputs only as the receivers (`L1H3.q`, `.k` or `.v`) read them.

    This is the direct path through the residual stream: everything else, the components in
    between included, still reads the senders' own outputs.
    """
    heads, inputs = parse_sites(senders), parse_sites(receivers)
    if not heads:
        raise CircuitsError("A path needs at least one sender, such as L0H0.")
    for receiver in inputs:
        if receiver.part not in ("q", "k", "v"):
            raise CircuitsError(f"A path ends in a head's .q, .k or .v, not in {receiver}.")
        if late := [head for head in heads if parse_head(head)[0] >= receiver.layer]:
            raise CircuitsError(f"{late[0]} is not in an earlier layer than {receiver}.")
    return _Path(inputs, as_where(at), heads, as_data(source).clone())


def twins(task: Task, data: Data, symbol: str, seed: int = 0) -> tuple[Data, Data]:
    """The inputs that hold `symbol` and another, and each with that other in its place.

    The other is drawn evenly from the positions that hold one, so a twin has exactly one
    distinct symbol fewer.
    """
    if len(names := data.names.split(symbol)) != 1 or names[0] not in data.names.symbols:
        raise CircuitsError(f"Twins differ in one symbol, which {symbol!r} is not.")
    target = data.holds(symbol)
    others = data.holds(data.names.symbols) & ~target
    keep = target.any(1) & others.any(1)
    originals = data.where(keep, f"containing {symbol} and another symbol")
    draws = torch.rand(originals.tokens.shape, generator=torch.Generator().manual_seed(seed))
    stand_in = originals.tokens.gather(1, (draws + others[keep]).argmax(1, keepdim=True))
    changed = task.label(torch.where(target[keep], stand_in, originals.tokens))
    how = (*originals.subset, f"{symbol} replaced by another of its symbols")
    return originals, replace(changed, distribution=data.distribution, seed=data.seed, subset=how)


@dataclass(frozen=True, eq=False, repr=False)
class _Patch(Intervention):
    source: Data

    @property
    def tied_to_rows(self) -> bool:
        return True

    @property
    def pointwise(self) -> bool:
        return self.source.answer_at is None

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        check_paired(data, self.source)
        return copy_plans(self.sites, self.source.__getitem__)

    def describe(self) -> str:
        return f"patched from {self.source.describe()}"


@dataclass(frozen=True, eq=False, repr=False)
class _Path(Intervention):
    senders: tuple[Site, ...]
    source: Data

    @property
    def tied_to_rows(self) -> bool:
        return True

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        check_paired(data, self.source)
        for sender in self.senders:
            sender.check(reader.model)
        return [self._plan(site, reader.model) for site in self.sites]

    def _plan(self, site: Site, model: object) -> Plan:
        stream, norm = Site(site.layer, None, "resid_pre"), Norm(model, site.layer)
        weight, bias = projection(model, site.layer, site.head or 0, site.part)
        outputs = {sender: matrix(model, "W_O", *parse_head(sender)) for sender in self.senders}

        def patched(activation: Tensor, context: Context) -> Tensor:
            x = context.current[stream].cpu()
            if not agree(norm(x) @ weight + bias, activation.cpu()):
                raise CircuitsError(
                    f"{site} is not the projection of the stream that path patching assumes: "
                    "it is edited too, or this architecture computes it differently."
                )
            for sender, W_O in outputs.items():
                x = x + (context.source[sender] - context.current[sender]).cpu() @ W_O
            return norm(x) @ weight + bias

        return Plan(site, patched, self.source.__getitem__, self.senders, (stream, *self.senders))

    def describe(self) -> str:
        return (
            f"path from {', '.join(map(str, self.senders))} patched from {self.source.describe()}"
        )


def copy_plans(sites: Sequence[Site], source: Callable[[slice], Data]) -> list[Plan]:
    return [Plan(site, lambda x, ctx: ctx.source[ctx.site], source, (site,)) for site in sites]


def check_alike(data: Data, other: Data, lengths: bool = True, remedy: str = "") -> None:
    """Refuse to take activations from inputs whose positions or tokens mean something else."""
    ours, theirs = data.tokens.shape[1], other.tokens.shape[1]
    if lengths and ours != theirs:
        raise CircuitsError(
            f"The inputs have {ours} positions, but the reference inputs have {theirs}. "
            f"Use the same length{remedy}."
        )
    if data.vocab and other.vocab and data.vocab.tokens != other.vocab.tokens:
        raise CircuitsError("The inputs and the reference inputs have different vocabularies.")


def check_paired(data: Data, source: Data) -> None:
    check_alike(data, source)
    if len(data) != len(source):
        raise CircuitsError(
            f"Patching pairs inputs row by row, but there are {len(data):,} inputs and "
            f"{len(source):,} to patch from. For random pairs, use ablate.resample."
        )
    if not torch.equal(data.last.cpu(), source.last.cpu()):
        raise CircuitsError("Each input and its twin must be answered at the same position.")
