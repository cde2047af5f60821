"""A whole program: it runs, prints, traces and saves."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuits import files
from circuits.data import Data
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.language import listing
from circuits.language.expr import Expr, require_plain
from circuits.language.interpreter import Interpreter
from circuits.language.tree import Node
from circuits.language.values import NAME, NONE, SET
from circuits.language.variables import Variable
from circuits.model.sites import Site
from circuits.runtime import notebook

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Program(Node, kind="program"):
    """`answer` gives an output's name, or a set of them, at each position.

    Where it gives None, the program says `otherwise`. With `ahead`, for a model that is not causal,
    keys include later positions. `mlps` are those that take part; by default, all. If `tokens`
    lists those that it was made for, any other is refused.

    >>> from circuits.program import TOKEN, count, key, name
    >>> Program(name(count(key(TOKEN).eq(TOKEN)))).answers("abaa")
    ['1', '1', '2', '3']
    """

    answer: Expr
    otherwise: str | None = None
    ahead: bool = False
    mlps: tuple[str, ...] | None = None
    tokens: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if require_plain(self.answer, "An answer").type not in (NAME, SET):
            raise CircuitsError(
                f"An answer is an output's name or a set of them, not a {self.answer.type}. "
                "Use name(...) for a number, and choose(...) for a condition."
            )
        if unknown := [part for part in self.answer.below() if not part._stands_alone]:
            raise CircuitsError(
                f"A program knows only the names of an input's tokens, so cannot use {unknown[0]}. "
                "Say it with TOKEN and POSITION."
            )
        if not isinstance(self.otherwise, str | None):
            raise CircuitsError(f"`otherwise` is an output's name, not {self.otherwise!r}.")
        if self.otherwise is not None and self.answer.type == SET:
            raise CircuitsError("`otherwise` is for names. A set has its own, in members(...).")
        for name, times in Counter(variable.name for variable in self.variables).items():
            if times > 1:
                raise CircuitsError(f"Two different variables are called {name}.")
            if listing.is_reserved(name):
                raise CircuitsError(f"A printed program needs the name {name}. Choose another.")
        if self.tokens is not None:
            object.__setattr__(self, "tokens", tuple(map(str, self.tokens)))
        if self.mlps is not None:
            listed = [self.mlps] if isinstance(self.mlps, str) else self.mlps
            object.__setattr__(self, "mlps", tuple(str(Site.parse(mlp)) for mlp in listed))
            if strays := [site for site in self.mlps if not site.endswith(".mlp")]:
                raise CircuitsError(f"{strays[0]} is no MLP. A head takes part by a variable.")

    @property
    def variables(self) -> list[Variable]:
        """Those that the answer depends on, each after the ones that it reads."""
        return [expr for expr in self.answer.below() if isinstance(expr, Variable)]

    def source(self) -> str:
        """A Python module whose `answers(tokens)` and `trace(tokens)` agree with this program's."""
        return listing.source(self.answer, self.ahead, self.otherwise, self.mlps or (), self.tokens)

    def outline(self) -> str:
        """The part of `source()` that is worth reading: each variable, the answer, their tables."""
        functions, constants = self.functions()
        return "\n\n".join([*functions.values(), *constants])

    def functions(self, comments: bool = True) -> tuple[dict[str, str], list[str]]:
        """The outline in pieces: each function by its name, and the constants."""
        readers = self.mlps if comments else None
        functions, constants = listing.functions(self.answer, self.ahead, readers or (), comments)
        if self.otherwise is not None:
            functions["answer"] += f"\n    # For None, the answer is {self.otherwise!r}."
        return functions, constants

    __str__ = __repr__ = source

    def _repr_html_(self) -> str:
        whole = notebook.folded("The whole module", notebook.code(self.source()))
        return notebook.output(notebook.code(self.outline()), whole)

    def answers(self, tokens: Sequence[str]) -> list[Any]:
        """For the names of all an input's tokens, each position's answer: a name, or a list."""
        if not len(tokens):
            return []
        values = self._on(tokens)
        return [_plain(values.codes.decode(code)) for code in self.evaluate(values)[0].tolist()]

    def trace(self, tokens: Sequence[str]) -> "pd.DataFrame":
        """Every variable's value at each position of one input, or None where it has none."""
        import pandas as pd

        if not len(tokens):
            raise CircuitsError("An input without tokens has nothing to trace.")
        values = self._on(tokens)
        columns: dict[str, list[Any]] = {"token": list(tokens)}
        for variable in self.variables:
            cells = zip(
                values(variable)[0].tolist(), values(variable.where)[0].tolist(), strict=True
            )
            columns[variable.name] = [
                _plain(values.codes.decode(code, variable.type)) if exists else None
                for code, exists in cells
            ]
        columns["answer"] = self.answers(tokens)
        return pd.DataFrame(columns, dtype=object).rename_axis("position")

    def evaluate(self, values: Interpreter) -> Float[Tensor, "n pos"]:
        """The codes of its answers on the interpreter's inputs."""
        codes = values(self.answer)
        if self.otherwise is None:
            return codes
        given = (codes != NONE) & (codes != values.codes.of(""))  # As the printed `or` has it.
        return codes.where(given, values.codes.of(self.otherwise))

    def interpreter(self, data: Data) -> Interpreter:
        """What `evaluate` takes, for these inputs."""
        return Interpreter(data, self.ahead)

    def save(self, path: files.PathLike) -> None:
        """Write it as JSON, with its sites and attention. `source()` is for reading and running."""
        file = files.as_path(path)
        files.write_files(file.parent, {file.name: files.to_json(self.to_json())})

    @classmethod
    def load(cls, path: files.PathLike) -> "Program":
        """What `save` wrote, or the `program.json` of `interp decompile`."""
        return cls.from_json(files.read_json(files.as_path(path)))

    def _on(self, tokens: Sequence[str]) -> Interpreter:
        if isinstance(tokens, str) and " " in tokens:
            raise CircuitsError("A text is read letter by letter. Give a list of tokens' names.")
        if strays := [token for token in tokens if not isinstance(token, str)]:
            raise CircuitsError(f"A program takes the names of tokens, not {strays[0]!r}.")
        if self.tokens is not None and (new := [t for t in tokens if t not in self.tokens]):
            raise CircuitsError(f"This program never saw the token {new[0]!r}.")
        vocab = Vocab(tuple(dict.fromkeys(tokens)), ())
        ids = torch.tensor([[vocab.token_ids[token] for token in tokens]])
        return self.interpreter(Data(ids, vocab=vocab))


def _plain(value: Any) -> Any:
    """A set of outputs is a list, as in the printed program."""
    return list(value) if isinstance(value, tuple) else value
