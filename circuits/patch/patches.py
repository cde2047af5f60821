"""Patches of activations and of paths, as interventions."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from circuits.data import Data, Inputs, Task, as_data
from circuits.data.alignment import Alignment
from circuits.engine.intervention import Context, Intervention, Plan, Reader
from circuits.engine.means import Averaging, Wanted
from circuits.engine.references import (
    align,
    check_alike,
    check_keys_line_up,
    check_paired,
    copy_plans,
)
from circuits.errors import CircuitsError
from circuits.model.checks import working
from circuits.model.sites import Site, Sites, parse_sites
from circuits.patch.paths import DirectPath, check_path, path_sites
from circuits.where import At, as_where


def activation(sites: Sites, source: Inputs, at: At = None) -> Intervention:
    """Row i of the run gets the activation that the unedited model has on row i of `source`.

    The two must have one length, unless `at` is `where.ANSWER` or counts from the end.

    >>> originals, twins = patch.twins(task, data, "a")
    >>> patched = run(model, originals, patch.activation("L1H3", twins, at="ANS"))
    >>> round(patched.shift(run(model, originals)))
    -1
    """
    return _Patch(parse_sites(sites), as_where(at), as_data(source).clone())


def path(senders: Sites, receivers: Sites, source: Inputs, at: At = None) -> Intervention:
    """Patch the senders' outputs only as the receivers read them.

    A sender is a head, an MLP (`L0.mlp`), or `embed`. A receiver is a later head's `.q`, `.k` or
    `.v`, an MLP, `logits`, or a stream. This is the direct path through the residual stream:
    everything else, the components in between included, still reads the senders' own outputs.
    Any norm on the way, such as those on a post-norm model's stream, is computed anew.

    >>> unchanged = run(model, data, patch.path("L0H0", "L1H3.q", source=data))
    >>> unchanged.accuracy
    1.0
    """
    starts, ends = _ends(senders, receivers)
    return _Path(ends, as_where(at), as_data(source).clone(), starts)


def mean_path(senders: Sites, receivers: Sites, over: Inputs, at: At = None) -> Intervention:
    """Like `path`, but each sender gives its one mean over the positions that `at` picks in `over`.

    Unlike a patch from another input, this also removes what depends on the position alone.

    >>> run(model, data, patch.mean_path("L1H3", "logits", data, at="ANS")).accuracy < 0.9
    True
    """
    starts, ends = _ends(senders, receivers)
    return _MeanPath(ends, as_where(at), as_data(over).clone(), starts)


def _ends(senders: Sites, receivers: Sites) -> tuple[tuple[Site, ...], tuple[Site, ...]]:
    starts, ends = path_sites(senders), path_sites(receivers)
    check_path(starts, ends)
    return starts, ends


def twins(task: Task, data: Data, symbol: str, seed: int = 0) -> tuple[Data, Data]:
    """The inputs that hold `symbol` and another, and each with that other in its place.

    The other is drawn evenly from the positions that hold one, so a twin has exactly one
    distinct symbol fewer.

    >>> originals, twins = patch.twins(task, data, "a")
    >>> bool((twins.answers == originals.answers - 1).all())
    True
    """
    vocab = data.require_vocab()
    if len(names := vocab.split(symbol)) != 1 or names[0] not in vocab.symbols:
        raise CircuitsError(f"Twins differ in one symbol, which {symbol!r} is not.")
    target = data.holds(symbol)
    others = data.holds(vocab.symbols) & ~target
    keep = target.any(1) & others.any(1)
    originals = data.where(keep, f"containing {symbol} and another symbol")
    draws = torch.rand(originals.tokens.shape, generator=torch.Generator().manual_seed(seed))
    stand_in = originals.tokens.gather(1, (draws + others[keep]).argmax(1, keepdim=True))
    tokens = torch.where(target[keep], stand_in, originals.tokens)
    if originals.padded:
        rows = zip(tokens, originals.unpadded, strict=True)
        changed = Data.concat([task.label(row[real][None]) for row, real in rows])
    else:
        changed = task.label(tokens)
    how = (*originals.subset, f"{symbol} replaced by another of its symbols")
    return originals, replace(changed, distribution=data.distribution, seed=data.seed, subset=how)


@dataclass(frozen=True, eq=False, repr=False)
class _FromTwins(Intervention):
    any_rows = tied_to_rows = True

    source: Data

    def paired(self, data: Data, reader: Reader) -> tuple[Data, Alignment]:
        source = reader.adapter.prepare(self.source)
        alignment = align(self, data, source)
        check_paired(data, source, alignment)
        return source, alignment


@dataclass(frozen=True, eq=False, repr=False)
class _Patch(_FromTwins):
    blind = True

    @property
    def pointwise(self) -> bool:
        return self.source.plain

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        source, alignment = self.paired(data, reader)
        if alignment is not Alignment.START:
            data, twins = data.to("cpu"), source.to("cpu")
            ours, theirs = (way.columns(data, twins)[0] for way in (alignment, Alignment.START))
            check_keys_line_up(self, bool((ours == theirs)[self.at.mask(data)].all()))
        return copy_plans(self.sites, source.__getitem__, alignment)

    def describe(self) -> str:
        return f"patched from {self.source.describe()}"


@dataclass(frozen=True, eq=False, repr=False)
class _Path(_FromTwins):
    senders: tuple[Site, ...]

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        source, alignment = self.paired(data, reader)
        for sender in self.senders:
            sender.check(reader.adapter)

        def plan(receiver: Site) -> Plan:
            path = DirectPath(reader.adapter, self.senders, receiver)
            rows = source.__getitem__
            return Plan(
                path.site, path.patched, rows, self.senders, path.needs, alignment, neutral=True
            )

        return [plan(site) for site in self.sites]

    def describe(self) -> str:
        return (
            f"path from {', '.join(map(str, self.senders))} patched from {self.source.describe()}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class _MeanPath(Averaging):
    senders: tuple[Site, ...]

    def averaged(self, data: Data, over: Data) -> list[Wanted]:
        check_alike(data, over, lengths=False)
        return [(site, self.at) for site in self.senders]

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        for sender in self.senders:
            sender.check(reader.adapter)
        means = {site: mean.by_slot[0] for site, mean in self.means(data, reader).items()}

        def plan(receiver: Site) -> Plan:
            path = DirectPath(reader.adapter, self.senders, receiver)

            def patched(x: Tensor, context: Context) -> Tensor:
                source = {
                    site: mean.to(working(x)).expand(*x.shape[:2], -1)
                    for site, mean in means.items()
                }
                return path.patched(x, replace(context, source=source))

            return Plan(path.site, patched, needs=path.needs)

        return [plan(site) for site in self.sites]

    def describe(self) -> str:
        senders = ", ".join(map(str, self.senders))
        return f"path from {senders} given its pooled mean over {self.over.describe()}"
