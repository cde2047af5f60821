"""A compiled model with its record: read its named directions, or generate from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuits import Intervention, Table, attention, run
from circuits.errors import CircuitsError
from circuits.files import PathLike
from circuits.model import Model
from models import loading
from models.checkpoint import save
from models.formulas.expression import Expression, spell
from models.formulas.interpreter import evaluate
from models.formulas.parser import parse_expression
from models.formulas.task import Language
from models.logic.channels import dense
from models.settings import require_range


@dataclass(frozen=True, repr=False)
class Compiled:
    """A program's model and its task, with a `record` of what its heads and directions hold."""

    model: Model
    task: Language
    record: Mapping[str, Any]

    @property
    def heads(self) -> Mapping[str, str]:
        """What each head in use counts. Counting BOS gives 1/(n+1), the unit of every count."""
        return self.record["heads"]

    @property
    def dtype(self) -> str:
        """`float32` or `float64`."""
        return str(self.model.W_E.dtype).removeprefix("torch.")

    def __repr__(self) -> str:
        cfg, dtype = self.model.cfg, self.dtype
        return (
            f"{cfg.n_layers} blocks of {cfg.n_heads} heads, d_model {cfg.d_model}, {dtype}, for "
            f"words of up to {self.task.max_length:,} symbols; modal depth {self.task.parsed.depth}"
        )

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        caveat = "This model was compiled from a program, not trained."
        save(self.model, self.task, folder, {"caveat": caveat, "compiled": self.record}, overwrite)

    def accepts(self, word: str) -> bool:
        if self.task.next_token:
            raise CircuitsError("This is a language model. Use generate or allowed.")
        return self.task.decode(run(self.model, self.task.parse(word)).predicted[0])

    def site(self, expression: str) -> str:
        """Where its `direction` applies: the final stream, unless post-norm erases it earlier."""
        final = f"L{self.model.cfg.n_layers - 1}.resid_post"
        return self.record.get("sites", {}).get(self._recorded(expression), final)

    def direction(self, expression: str) -> Float[Tensor, "part d_model"]:
        """For a formula, one row: it holds where the stream's projection is above ½ at its `site`.
        For a term, two: its value is the ratio of the two projections.
        """
        parts = self.record["directions"][self._recorded(expression)]
        return dense([dict(part) for part in parts], self.model.cfg.d_model)

    def read(self, expression: str, word: str, *interventions: Intervention) -> Table:
        """A name or a subformula at each position, from the stream and by the interpreter."""
        data, node = self.task.parse(word), self._node(expression)
        site = self.site(expression)
        out = run(self.model, data, list(interventions), read=site)
        found = self.direction(expression) @ out.activations[site][0].double().T
        value = found[0] / found[1] if len(found) == 2 else found[0].clamp(0, 1)
        truth = evaluate([node], self.task.vocab.split(word))[node]
        rows = ("", ["residual stream", "interpreter"])
        columns = ("position", attention.position_labels(data))
        return Table.of(expression, [value.tolist(), truth], rows, columns, out.method)

    def _recorded(self, expression: str) -> str:
        """The expression as the record spells it."""
        roots = [*self.task.parsed.definitions.values(), *self.task.formulas]
        text = spell(self.task.parsed.definitions, roots)[1].get(self._node(expression), "")
        if text not in self.record["directions"]:
            raise CircuitsError(
                f"The model does not hold {expression!r}. Define it in the program to read it."
            )
        return text

    def _node(self, expression: str) -> Expression:
        return parse_expression(expression, self.task.parsed.definitions)

    def allowed(self, prefix: str) -> list[str]:
        """The tokens that a language model permits next."""
        logits = self._next(self.task.parse(prefix).tokens)[0]
        return [
            name for name, logit in zip(self.task.vocab.outputs, logits, strict=True) if logit > 0
        ]

    def generate(
        self, prompt: str = "", seed: int | None = None, limit: int = 100
    ) -> tuple[str, bool]:
        """The word, and whether EOS ended it before `limit` symbols did.

        With a `seed`, tokens are sampled from the permitted ones; without, decoding is greedy.
        """
        require_range(0, 10**6, limit=limit)
        tokens, generator = self.task.parse(prompt).tokens, torch.Generator().manual_seed(seed or 0)
        while True:
            logits, text = self._next(tokens)[0], self.task.vocab.text(tokens[0].tolist())
            if not (logits > 0).any():
                raise CircuitsError(f"The program permits no token after {text!r}.")
            masked = logits.masked_fill(logits <= 0, -torch.inf).softmax(0)
            choice = masked.argmax() if seed is None else masked.multinomial(1, generator=generator)
            if choice == 0 or tokens.shape[1] > min(limit, self.task.max_length):
                return text, bool(choice == 0)
            tokens = torch.cat([tokens, choice.view(1, 1) - 1], 1)

    def _next(self, tokens: Tensor) -> Float[Tensor, "n output"]:
        if not self.task.next_token:
            raise CircuitsError("This model accepts words. To generate, compile with next_token.")
        return run(self.model, tokens).logits


def load(source: PathLike) -> Compiled:
    """A saved compiled model, with its record.

    >>> models.logic.compile("#a > #b", "ab", max_length=10).save("majority")
    >>> load("majority").accepts("aab")
    True
    """
    (model, task), record = loading.load(source), loading.about(source).get("compiled")
    if not isinstance(task, Language) or not isinstance(record, dict):
        raise CircuitsError(f"{source} has no record of a compilation. Use models.load.")
    return Compiled(model, task, record)
