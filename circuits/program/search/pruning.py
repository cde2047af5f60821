"""Find where each head and MLP is needed: the positions at which the answers use what it knows."""

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.engine.intervention import Intervention
from circuits.program.coding import Coding
from circuits.program.hypothesis import parts_of
from circuits.program.lines import turn
from circuits.program.sample import Mask, Sample, overwrite
from circuits.program.search.settings import SearchSettings
from circuits.rules.alphabet import FEW, Alphabet

_KINDS = 2 * (FEW + 1)


class Pruning:
    """Parts go first, the most harmless first; then each one's kinds of position.

    What goes keeps only what the token and the position predict. All share one budget.
    """

    def __init__(
        self, trial: Sample, reference: Sample, alphabet: Alphabet, settings: SearchSettings
    ) -> None:
        self.trial, self.alphabet, self.settings = trial, alphabet, settings
        self.parts = parts_of(trial.model)
        self.reference, self._kinds = reference, self.kinds(trial)
        self._gone = dict.fromkeys(self.parts, torch.zeros(_KINDS, dtype=torch.bool))
        self._share = 1.0

    @property
    def needed(self) -> list[str]:
        return [part for part in self.parts if not self._gone[part].all()]

    def prune(self) -> None:
        trial, reference, settings = self.trial, self.reference, self.settings
        reference.read(*self.parts)  # In one pass.
        everywhere = torch.ones_like(trial.scored)
        self._means = {
            part: Coding(reference, [part], reference.live(part), ())
            .predict(trial.values, everywhere)
            .view(*everywhere.shape, -1)
            .float()
            for part in self.parts
        }
        every = torch.ones(_KINDS, dtype=torch.bool)
        alone = {part: self._kept({part: every}) for part in self.parts}
        for part in sorted(self.parts, key=lambda part: -alone[part]):
            if alone[part] >= settings.pruning_keeps:
                self._drop(part, every, settings.pruning_keeps)
        for part in reversed(self.needed):
            present = self._kinds[trial.live(part)].unique()
            groups = [present[present % 2 == 0], present[present % 2 == 1], *present[:, None]]
            # What the last layer does at an answer is nearly always needed.
            for group in groups if turn(part)[0] + 1 < trial.model.cfg.n_layers else ():
                kinds = torch.isin(torch.arange(_KINDS), group)
                left = ~self._gone[part][present]
                if 0 < (kinds[present] & left).sum() < left.sum():
                    least = max(self._share, settings.pruning_keeps) - settings.position_loses
                    self._drop(part, kinds, least)

    def kinds(self, sample: Sample) -> Int[Tensor, "n pos"]:
        """By position in a fixed layout, and else by token; and odd where an answer is scored."""
        if self.alphabet.fixed_layout:
            kind = sample.data.positions.clamp(max=FEW)
        else:
            named = sample.vocab.ids(self.alphabet.named[:FEW])
            places = torch.full([len(sample.vocab.tokens)], FEW)
            places[named] = torch.arange(len(named))
            kind = places[sample.data.tokens]
        return 2 * kind + sample.scored

    def cells(self, part: str, sample: Sample) -> Mask:
        """Where the part is needed."""
        return sample.live(part) & ~self._gone[part][self.kinds(sample)]

    def removal(self, part: str, cells: Mask | None = None) -> Intervention:
        """On the trial, the part keeps only what the token and the position predict."""
        return overwrite(
            part, self._means[part], self.trial.data.unpadded if cells is None else cells
        )

    def _drop(self, part: str, kinds: Bool[Tensor, " kind"], least: float | int) -> None:
        gone = self._gone | {part: self._gone[part] | kinds}
        if (share := self._kept(gone)) >= least:
            self._gone, self._share = gone, share

    def _kept(self, gone: dict[str, Tensor]) -> float:
        edits = [self.removal(p, kinds[self._kinds]) for p, kinds in gone.items() if kinds.any()]
        return self.trial.agreement(self.trial.answer(edits))
