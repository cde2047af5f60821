"""How a histogram counter degrades under entangled embeddings and noisy mixing weights."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from circuits import CircuitsError, Data, Intervention, Table, edit, heads, run
from circuits.engine.intervention import Context
from circuits.model import Model
from interp.histogram.diagnosis import check_bos
from models import Histogram

Counters = Mapping[str, tuple[Model, Histogram]]
LEVELS = (0.0, 0.02, 0.05, 0.1, 0.2, 0.4)


def entanglement(
    counters: Counters, levels: Sequence[float] = LEVELS, n: int = 2000, seed: int = 0
) -> Table:
    """Add to each letter's embedding `level` times a random unit combination of the others'.

    >>> built = models.constructions.orthogonal("dot")
    >>> accuracy = entanglement({"dot": (built.model, built.task)}, (0, 0.5), n=100)
    >>> accuracy["dot", "0"], accuracy["dot", "0.5"] < 0.9
    (1.0, True)
    """

    def entangled(model: Model, data: Data, level: float, rng: torch.Generator) -> Intervention:
        size = len(data.names.symbols)
        mix = torch.randn(size, size, generator=rng).fill_diagonal_(0)
        change = torch.zeros_like(model.W_E)
        change[:size] = (mix / mix.norm(dim=1, keepdim=True)).to(change) @ model.W_E[:size].detach()
        return edit("L0.resid_pre", lambda x, context: x + level * change[context.data.tokens])

    title = "Accuracy as embeddings are entangled"
    return _table(title, "share of other letters", entangled, counters, levels, n, seed)


def noise(
    counters: Counters, levels: Sequence[float] = LEVELS, n: int = 2000, seed: int = 0
) -> Table:
    """Multiply each query's α for each token by exp(level × N(0, 1)); a softmax renormalises.

    >>> built = models.constructions.orthogonal("dot")
    >>> accuracy = noise({"dot": (built.model, built.task)}, (0, 0.5), n=100)
    >>> accuracy["dot", "0"], accuracy["dot", "0.5"] < 0.9
    (1.0, True)
    """

    def noisy(model: Model, data: Data, level: float, rng: torch.Generator) -> Intervention:
        same = data.tokens[:, :, None] == data.tokens[:, None, :]
        # Copies of a token share one draw: the one at its first position.
        first = same.int().argmax(-1)[:, None, :].expand_as(same)
        factors = (level * torch.randn(same.shape, generator=rng)).exp().gather(2, first)

        def perturb(pattern: Tensor, context: Context) -> Tensor:
            pattern = pattern * factors[context.rows].to(pattern)
            return pattern / pattern.sum(-1, keepdim=True) if model.cfg.softmax else pattern

        return edit([f"{head}.pattern" for head in heads(model)], perturb)

    return _table("Accuracy with noise in α", "relative noise", noisy, counters, levels, n, seed)


def _table(
    title: str,
    axis: str,
    damage: Callable[[Model, Data, float, torch.Generator], Intervention],
    counters: Counters,
    levels: Sequence[float],
    n: int,
    seed: int,
) -> Table:
    if not isinstance(counters, Mapping) or not all(
        isinstance(pair, tuple | list) for pair in counters.values()
    ):
        raise CircuitsError("Give each model a name and its task, as in {'dot': (model, task)}.")
    rows, method = [], {}
    for name, (model, task) in counters.items():
        check_bos(model, task, f"Cannot measure {name}")
        data = task.sample(n, seed)
        edits = [damage(model, data, x, torch.Generator().manual_seed(seed)) for x in levels]
        rows.append([run(model, data, each).accuracy for each in edits])
        method = data.method
    columns = (axis, [f"{level:g}" for level in levels])
    return Table.of(title, rows, ("model", list(counters)), columns, method)
