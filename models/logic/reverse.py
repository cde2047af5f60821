"""The reverse direction: a fixed-precision one-layer transformer as a formula."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from jaxtyping import Int
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model import Model
from models.architectures import Transformer, architecture_of
from models.architectures.base import later_settings
from models.formulas.program import Program
from models.formulas.syntax import FALSE, TRUE, Formula, count, make, symbol
from models.formulas.task import split_alphabet
from models.settings import require_range

MAX_CASES = 2048


def log10_width(bits: int, d_model: int) -> float:
    """How wide a layer's formula is in general: a bit for each bit of each possible vector."""
    return math.log10(bits * d_model) + bits * d_model * math.log10(2)


class FixedPoint:
    """A transformer whose activations are `bits`-bit multiples of 2^−`fraction`, rounded down.

    Attention's exponentials are such numbers too, of at least one step; its sums are exact.
    The model's tokens are the alphabet and then BOS, and its outputs false and true.
    """

    def __init__(
        self, model: Model, alphabet: str | Sequence[str], bits: int = 3, fraction: int = 1
    ) -> None:
        require_range(1, 64, bits=bits)
        require_range(0, bits, fraction=fraction)
        self.model, self.alphabet, cfg = model, split_alphabet(alphabet), model.cfg
        self.top, self.step, width = 2 ** (bits - 1), 2.0**-fraction, cfg.n_heads * cfg.d_head
        if cfg.n_layers > 1 or (len(self.alphabet) + 1) << (bits * width) > MAX_CASES:
            size = log10_width(bits, max(width, cfg.d_model))
            raise CircuitsError(
                f"A formula for this model would be about 10^{size:.0f} wide for each of its "
                f"{cfg.n_layers} layers. The limit is one layer and {MAX_CASES:,} cases: "
                "tokens × 2^(bits × heads × d_head)."
            )
        spec = architecture_of(model)
        if not isinstance(spec, Transformer) or spec.normalization or spec.positions:
            raise CircuitsError(
                "The model must be a HookedTransformer with no normalisation and no positions."
            )
        if varied := [name for name, used in later_settings(spec).items() if used]:
            raise CircuitsError(f"The model must have the default {varied[0]}.")
        if (cfg.d_vocab, cfg.d_vocab_out) != (len(self.alphabet) + 1, 2):
            raise CircuitsError("The model needs a token for each symbol and BOS, and two outputs.")
        self.w = {
            name.split(".", 2)[-1]: w.detach().double().cpu()
            for name, w in model.named_parameters()
        }
        self.embed = self._round(self.w["W_E"])
        q, k, v = (
            self._round(self.embed @ self.w[f"attn.W_{m}"] + self.w[f"attn.b_{m}"][:, None])
            for m in "QKV"
        )
        # In steps: [head, query, key] and [head, key, d_head].
        exponentials = self._round(self._round(q @ k.mT / cfg.d_head**0.5).exp())
        self.weights, self.values = (
            (exponentials / self.step).long().clamp(min=1),
            (v / self.step).long(),
        )

    def _round(self, x: Tensor) -> Tensor:
        return (x / self.step).floor().clamp(-self.top, self.top - 1) * self.step

    def _decide(self, token: int, z: Int[Tensor, "head d_head"]) -> bool:
        w = self.w
        x = self._round(
            self.embed[token]
            + (z.flatten() * self.step).double() @ w["attn.W_O"].flatten(0, 1)
            + w["attn.b_O"]
        )
        if "mlp.W_in" in w:
            hidden = self._round(x @ w["mlp.W_in"] + w["mlp.b_in"]).relu()
            x = self._round(x + hidden @ w["mlp.W_out"] + w["mlp.b_out"])
        logits = x @ w["W_U"] + w["b_U"]
        return bool(logits[1] > logits[0])

    def accepts(self, word: Sequence[str]) -> bool:
        """Run the transformer, position by position."""
        if strays := set(word) - set(self.alphabet):
            raise CircuitsError(f"The symbol {min(strays)!r} is not in the alphabet.")
        tokens = [len(self.alphabet), *map(self.alphabet.index, word)]
        weights = self.weights[:, tokens[-1], tokens, None]
        return self._decide(tokens[-1], (weights * self.values[:, tokens]).sum(1) // weights.sum(1))

    def program(self) -> Program:
        """Some last token and some attention output that together accept are the case."""
        heads, _, d_head = self.values.shape
        counts = [*map(count, self.alphabet), make("constant", value=1)]
        lasts, cases = [*map(symbol, self.alphabet), count(TRUE).eq(0)], []

        def at_least(token: int, head: int, index: int, level: int) -> Formula:
            factors = self.weights[head, token] * (self.values[head, :, index] - level)
            return make("+", [f * c for f, c in zip(factors.tolist(), counts, strict=True)]) >= 0

        places = list(product(range(heads), range(d_head)))
        for token, last in enumerate(lasts):
            for z in product(range(-self.top, self.top), repeat=len(places)):
                if self._decide(token, torch.tensor(z).view(heads, d_head)):
                    pairs = list(zip(places, z, strict=True))
                    floors = [at_least(token, *place, level) for place, level in pairs]
                    ceilings = [~at_least(token, *place, level + 1) for place, level in pairs]
                    cases.append(make("and", [last, *floors, *ceilings]))
        return Program(make("or", [FALSE, FALSE, *cases]))
