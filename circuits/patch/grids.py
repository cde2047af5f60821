"""What a sweep patches, and where each result goes in its table."""

import re
from collections.abc import Mapping, Sequence

import torch

from circuits import where
from circuits.errors import CircuitsError
from circuits.model import Adapter
from circuits.model.sites import Site, Sites, heads, mlps
from circuits.pairs import Pairs
from circuits.patch.paths import EMBED, Receiver, check_path, path_sites, precedes
from circuits.where import At, Where

Columns = Mapping[str, Where]
Cells = Mapping[tuple[str, str], tuple[Site, Where]]
"""The site and the positions of each cell, by its row and its column."""


def listed(adapter: Adapter, over: Sites, into: Site | None) -> list[Site]:
    """The sites that `over` stands for; with `into`, those of a kind that it reads."""
    kind = over.strip().lower() if isinstance(over, str) else ""
    layers, each_head = range(adapter.cfg.n_layers), path_sites(heads(adapter))
    if kind == "senders" and into is None:
        raise CircuitsError("Say whose senders to sweep, as in into='L1H0.q' or into='logits'.")
    if kind == "senders":
        found = sorted([EMBED, *each_head, *path_sites(mlps(adapter))], key=lambda s: s.layer)
    elif kind in ("stream", "attn", "mlps"):
        part = {"stream": "resid_pre", "mlps": "mlp"}.get(kind, kind)
        found = [Site(layer, None, part) for layer in layers]
        found += [Site(layers[-1], None, "resid_post")] * (kind == "stream")
    elif match := re.fullmatch(r"heads(?:\.(q|k|v|z|pattern))?", kind):
        found = [Site(head.layer, head.head, match[1] or "z") for head in each_head]
    elif match := re.fullmatch(r"l(\d+)\.neurons", kind):
        Site.parse(kind).check(adapter)
        width = adapter.weights.trace(int(match[1]), "neurons").shape[-1]
        found = [Site(int(match[1]), None, "neurons", neuron) for neuron in range(width)]
    else:
        return _named(over)
    if into is None:
        return found
    check_path(found, [])
    check_path([EMBED], [into])
    into.check(adapter)
    receiver = Receiver(adapter, into)
    if not (found := [s for s in found if precedes(s, into) and receiver.reads(s)]):
        raise CircuitsError(f"{into} reads none of the {kind}.")
    return found


def _named(over: Sites) -> list[Site]:
    try:
        found = list(path_sites(over))
    except (CircuitsError, TypeError):
        found = []
    if not found:
        raise CircuitsError(
            f"Cannot sweep over {over!r:.60}. Give stream, heads, heads.q (k, v, pattern), attn, "
            "mlps, a layer's neurons as L0.neurons, senders, or a list of sites such as L1H0."
        )
    return found


def each_position(pairs: Pairs) -> tuple[Columns, str]:
    """Columns that are labelled with tokens, and a note on how to read the labels."""
    data = pairs.clean
    shortest, from_end = int(data.lengths.min()), len(data.lengths.unique()) > 1
    starts = data.last + 1 - shortest
    if (pairs.differing.byte().argmax(1) < starts).any():
        raise CircuitsError(
            f"These inputs have only their last {shortest} positions in common, and some pairs "
            "differ earlier. Choose one length with pairs.where, or name positions, as in "
            "at={'changed': pairs.differing, 'answer': where.ANSWER}."
        )
    tokens, columns = data.tokens.gather(1, starts[:, None] + torch.arange(shortest)), {}
    for index, ids in enumerate(tokens.T):
        position = index - shortest * from_end
        name = data.vocab.tokens[ids[0]] if data.vocab else int(ids[0])
        varies = "*" if len(ids.unique()) > 1 else ""
        columns[f"{position}:{name}{varies}"] = where.position(position)
    note = "* marks a token that varies, and the first input's is shown"
    if from_end:
        note = f"the last {shortest}, from the end, since lengths differ; {note}"
    return columns, note


def named_positions(at: Mapping[str, At]) -> Columns:
    if not at:
        raise CircuitsError("Name at least one position, as in at={'answer': where.ANSWER}.")
    return {str(name): where.as_where(each) for name, each in at.items()}


def by_position(sites: Sequence[Site], columns: Columns, embed: str) -> Cells:
    return {
        (embed if site == EMBED else str(site), name): (site, at)
        for site in sites
        for name, at in columns.items()
    }


def by_layer(sites: Sequence[Site], at: Where) -> Cells:
    def cell(site: Site) -> tuple[str, str]:
        if site == EMBED:
            return "embed", "embed"
        return f"L{site.layer}", "mlp" if site.head is None else f"H{site.head}"

    return {cell(site): (site, at) for site in sites}
