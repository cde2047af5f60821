"""Which inputs are the same, and so must be paired, split and counted together."""

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.data import Data

Input = tuple[int, ...]


def inputs_of(data: Data) -> list[Input]:
    rows = zip(data.tokens.tolist(), data.first.tolist(), data.last.tolist(), strict=True)
    return [tuple(tokens[first : last + 1]) for tokens, first, last in rows]


def numbered(items: list[Input]) -> Int[Tensor, " n"]:
    """Equal items get the same number, from 0 up."""
    numbers: dict[Input, int] = {}
    return torch.tensor([numbers.setdefault(item, len(numbers)) for item in items])


def partners(inputs: list[Input], seed: int) -> list[Input]:
    """A random other input of each one's length, or itself if there is none.

    They go in twos, and at most one three, so that whole groups can be held out.
    """
    by_length: dict[int, list[Input]] = {}
    for each in dict.fromkeys(inputs):
        by_length.setdefault(len(each), []).append(each)
    generator, found = torch.Generator().manual_seed(seed), dict[Input, Input]()
    for alike in by_length.values():
        order = torch.randperm(len(alike), generator=generator)
        for group in order.tensor_split(max(1, len(alike) // 2)):
            ring = [alike[i] for i in group.tolist()]
            found |= dict(zip(ring, ring[1:] + ring[:1], strict=True))
    return [found[each] for each in inputs]


def linked(clean: list[Input], corrupt: list[Input]) -> Int[Tensor, " n"]:
    """A number for each group of pairs that share inputs, on either side."""
    leads_to = {each: each for each in clean + corrupt}

    def root(each: Input) -> Input:
        while leads_to[each] != each:
            leads_to[each] = each = leads_to[leads_to[each]]
        return each

    for ours, theirs in zip(clean, corrupt, strict=True):
        leads_to[root(ours)] = root(theirs)
    return numbered([*map(root, clean)])


def some_groups(groups: Int[Tensor, " n"], share: float, seed: int) -> Bool[Tensor, " n"]:
    """Random whole groups, neither none nor all, that come nearest to this share of the rows."""
    sizes = groups.bincount()
    order = torch.randperm(len(sizes), generator=torch.Generator().manual_seed(seed))
    count = 1 + int((sizes[order].cumsum(0)[:-1] - share * len(groups)).abs().argmin())
    return torch.isin(groups, order[:count])
