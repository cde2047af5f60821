"""Learn the subspaces whose swaps give the program's answers, by gradient descent.

All ranks share each forward pass, which holds the sources and then a copy of the inputs for each.
"""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits import dense
from circuits.data import Data
from circuits.dense.checking import checked_arrangement
from circuits.errors import CircuitsError
from circuits.model import Adapter
from circuits.model.sites import Site
from circuits.probe.subspaces.counterfactuals import Counterfactuals
from circuits.probe.subspaces.swap import Basis, swapped
from circuits.runtime.progress import progress
from circuits.targets import Target

_PAIRS = 48  # in a step
_RATE = 0.3  # Divided by the root of the width, since that is how the entries of a basis shrink.
_NUMBERS = 2**24  # in a pass's widest activation, unless a batch size is given


def random_basis(width: int, rank: int, generator: torch.Generator) -> Basis:
    return _orthonormal(torch.randn(width, rank, generator=generator, dtype=torch.float32))


class Learner:
    """The search at one site of one model. It uses the dense evaluator if it can, or else hooks."""

    def __init__(
        self,
        adapter: Adapter,
        site: Site,
        pairs: Counterfactuals,
        target: Target,
        batch_size: int | None,
    ) -> None:
        self.adapter, self.site, self.pairs, self.target = adapter, site, pairs, target
        self.dense = not isinstance(checked_arrangement(adapter, pairs.inputs.longest), str)
        if not self.dense and any(weight.is_inference() for weight in adapter.model.parameters()):
            raise CircuitsError(
                "The model's weights were made under torch.inference_mode, so no gradient can pass "
                "them. Make or load it outside that mode."
            )
        cfg, length = adapter.cfg, pairs.cells.shape[1]
        widest = max(adapter.n_outputs, cfg.n_layers * max(4 * cfg.d_model, cfg.n_heads * length))
        self.batch_size = batch_size or _NUMBERS // (length * widest)

    def learn(self, starts: Sequence[Basis], steps: int, seed: int) -> list[Basis]:
        """A basis from each start. No gradient reaches the model's weights."""
        pairs, generator = self.pairs, torch.Generator().manual_seed(seed)
        matrices = [start.clone().requires_grad_() for start in starts]
        optimiser = torch.optim.Adam(matrices, _RATE / len(starts[0]) ** 0.5, betas=(0.9, 0.95))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        with (
            progress("learning subspaces", steps, unit=" steps") as bar,
            self.adapter.evaluating(),
            torch.enable_grad(),
        ):
            for _ in range(steps):
                drawn = torch.randint(len(pairs), (_PAIRS,), generator=generator)
                # Answers that change weigh as much as those that stay, however few they are.
                kinds = pairs.change[drawn], pairs.stay[drawn]
                weights = torch.stack([kind / kind.sum().clamp(min=1) for kind in kinds]).sum(0)
                optimiser.zero_grad()
                size = max(1, self.batch_size // (len(starts) + 1))
                for rows, columns in self.adapter.batches(pairs.inputs[drawn], size):
                    losses = self._losses(drawn[rows], columns, [*map(_orthonormal, matrices)])
                    (losses * weights[rows].to(losses)).sum().backward(inputs=matrices)
                optimiser.step()
                schedule.step()
                bar.update()
        if not all(matrix.isfinite().all() for matrix in matrices):
            raise CircuitsError(f"The gradient at {self.site} is not finite. Use float32 weights.")
        return [_orthonormal(matrix.detach()) for matrix in matrices]

    def _losses(
        self, rows: Int[Tensor, " pair"], columns: slice | None, bases: Sequence[Basis]
    ) -> Float[Tensor, "basis pair answer"]:
        pairs, device = self.pairs, self.adapter.device
        cells, wanted = pairs.cells[rows].to(device), pairs.after[rows].to(device)

        def change(x: Tensor) -> Tensor:
            source, *copies = x.detach().chunk(len(bases) + 1)
            edited = [
                swapped(copy, source, basis).to(x.dtype).where(cells[..., None], copy)
                for copy, basis in zip(copies, bases, strict=True)
            ]
            return torch.cat([source, *edited])

        batch = Data.concat([pairs.sources[rows], *[pairs.inputs[rows]] * len(bases)]).to(device)
        logits = self._logits(batch, columns, change).float()
        logits = logits.view(len(bases) + 1, *wanted.shape[:2], -1)[1:]
        return self.target.loss(logits, wanted.expand(len(bases), *wanted.shape))

    def _logits(
        self, batch: Data, columns: slice | None, change: Callable[[Tensor], Tensor]
    ) -> Float[Tensor, "n *pos output"]:
        if self.dense:
            return dense.logits(self.adapter.model, batch, edit={str(self.site): change})

        def visit(activation: Tensor) -> Tensor:
            edited = activation.clone()
            self.site.share(edited).copy_(change(self.site.share(activation)))
            return edited

        logits = self.adapter.forward(batch, {self.site.hook: visit}, columns)
        return (
            logits if batch.per_position else logits[torch.arange(len(batch)), batch.answer_column]
        )


def _orthonormal(matrix: Float[Tensor, "d rank"]) -> Basis:
    return torch.linalg.qr(matrix).Q
