"""The category and price task of Back de Luca et al. (arXiv 2410.01686)."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.data import Data
from circuits.errors import CircuitsError
from models.settings import require_known
from models.tasks.numeric import NumericTask, between_endpoints

# Identifiers are the characters 0..39; these follow them.
_CHARACTERS = "CatSumMinx+-*_"
_IDENTIFIERS, _LISTED, _ASKED, _NUISANCE = 40, 8, 4, 2
_QUERIES = {"sum": ["Sum"], "min": ["Min"], "multitask": ["Min", "Max"]}
_NAMES = 4 * _LISTED + 5 * _NUISANCE
N_TEXT, N_CHARACTERS = _NAMES + 3 + 4 * _ASKED, _IDENTIFIERS + len(_CHARACTERS)


def _ids(text: str) -> list[int]:
    return [_IDENTIFIERS + _CHARACTERS.index(character) for character in text]


@dataclass(frozen=True)
class Prices(NumericTask):
    """Eight category names with two nuisance names among them, a query about four categories,
    eight prices from [0, 5 × scale], and a scratchpad. The answer is at the first position.

    Above scale 1, the identifiers and nuisance signs are ones that training never shows.
    Compare every error with `baselines`, which ignores the query.
    """

    kind: ClassVar[str] = "prices"

    operation: str = "sum"

    def __post_init__(self) -> None:
        require_known("operation", self.operation, _QUERIES)

    @property
    def n_positions(self) -> int:
        return N_TEXT + _LISTED + 1

    @property
    def sizes(self) -> tuple[int, int]:
        return N_CHARACTERS, 1

    def default_architecture(self) -> dict[str, Any]:
        sizes = {"n_layers": 3, "d_model": 32, "d_mlp": 32}
        return super().default_architecture() | sizes | {"n_text": N_TEXT, "d_vocab": N_CHARACTERS}

    def default_recipe(self) -> dict[str, Any]:
        return super().default_recipe() | {"steps": 3000}

    def takes(self, length: int) -> bool:
        return True

    def inputs(self, n: int, scale: float, rng: np.random.Generator) -> Float[Tensor, "n pos"]:
        def choose(options: int, k: int) -> np.ndarray:
            return np.sort(rng.random((n, options)).argsort(1)[:, :k], 1)

        def named(identifiers: np.ndarray, signs: np.ndarray | int = -1) -> np.ndarray:
            return np.stack(np.broadcast_arrays(*_ids("Cat"), signs, identifiers), -1)

        unseen, half = scale > 1, _IDENTIFIERS // 2
        listed = choose(half, _LISTED) + (half if unseen else 0)
        signs = rng.choice(_ids("*_" if unseen else "+-"), (n, _NUISANCE))
        copies, asked = (
            np.take_along_axis(listed, choose(_LISTED, k), 1) for k in (_NUISANCE, _ASKED)
        )
        order = np.concatenate(
            [np.tile(np.arange(_LISTED), (n, 1)), rng.uniform(-1, _LISTED, signs.shape)], 1
        )
        names = np.concatenate([named(listed), named(copies, signs)], 1)
        names = np.take_along_axis(names, order.argsort(1)[..., None], 1)
        verbs = rng.choice(np.array([_ids(verb) for verb in _QUERIES[self.operation]]), n)
        text = np.concatenate([part.reshape(n, -1) for part in (names, verbs, named(asked))], 1)
        prices = between_endpoints(rng.uniform(0, 5 * scale, (n, 2)), _LISTED, rng)
        characters = torch.from_numpy(text[text >= 0].reshape(n, N_TEXT))
        return torch.cat([characters.float(), prices, torch.zeros(n, 1)], 1)

    def answer(self, words: Float[Tensor, "n pos"]) -> Float[Tensor, "n pos"]:
        names = words[:, :_NAMES]
        real = (names[:, 1:] < _IDENTIFIERS) & (names[:, :-1] == _ids("t")[0])
        if (real.sum(1) != _LISTED).any():
            raise CircuitsError(f"An input lists {_LISTED} categories.")
        listed = names[:, 1:][real].view(-1, _LISTED)
        asked = (listed[..., None] == words[:, None, _NAMES + 6 : N_TEXT : 4]).any(-1)
        if (asked.sum(1) != _ASKED).any():
            raise CircuitsError(f"A query names {_ASKED} of the listed categories.")
        chosen = words[:, N_TEXT:-1][asked].view(-1, _ASKED)
        highest = words[:, _NAMES + 2] == _ids("x")[0]
        extreme = torch.where(highest, chosen.amax(1), chosen.amin(1))
        answers = torch.full_like(words, torch.nan)
        answers[:, 0] = chosen.sum(1) if self.operation == "sum" else extreme
        return answers

    def label(self, tokens: Tensor) -> Data:
        if Data(tokens).tokens.shape[1] != self.n_positions:
            raise CircuitsError(f"An input of this task has {self.n_positions} positions.")
        return Data(tokens.float(), self.answer(tokens.float()))

    def baselines(self, data: Data) -> dict[str, float]:
        """The MSE of the best predictor that sees the prices and ignores the whole query."""
        prices = data.tokens[:, N_TEXT:-1]
        subsets = prices[:, torch.tensor(list(combinations(range(_LISTED), _ASKED)))]
        low, high = subsets.amin(-1), subsets.amax(-1)
        guess = {"sum": subsets.sum(-1), "min": low, "multitask": (low + high) / 2}[self.operation]
        return {"mse_ignoring_query": float((guess.mean(1) - data.truth[:, 0]).square().mean())}

    def parse(self, *texts: str) -> Data:
        raise CircuitsError("Inputs of the prices task cannot be typed; use its sample().")

    def decode(self, answer: Tensor) -> Any:
        return super().decode(answer[:1])[0]
