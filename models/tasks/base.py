"""A task: what labels, what samples and what parses, and how its models are made and checked."""

from collections.abc import Mapping
from typing import Any, ClassVar

from circuits.data import Data
from circuits.verify.words import Validity
from models.tasks.labelling import Labeller
from models.tasks.parsing import Parser
from models.tasks.sampling import MAX_SAMPLED_TOKENS, Sampler

__all__ = ["MAX_SAMPLED_TOKENS", "Task", "alphabet"]


class Task(Sampler, Parser):
    """Give it a `vocab`, an `answer` function, and a `length` or a `layout`.

    >>> from circuits import Vocab
    >>> class Largest(Task):
    ...     length, vocab = 3, Vocab.of(range(5))
    ...
    ...     def answer(self, words):
    ...         return words.amax(1)
    >>> Largest().decode(Largest().parse("1 4 2").answers[0])
    '4'
    """

    order_free: ClassVar[bool] = False
    """Whether reordering a word never changes its answer, which lets `verify` use bounds."""
    admits_every_word: ClassVar[bool] = True
    """Set it beside a `draw` of your own that leaves out no kind of word; else write `admits`."""
    architecture: ClassVar[Mapping[str, Any]] = {}
    """How the task's default model differs from a plain `Transformer`."""
    own_answers: bool = False
    """Whether the answers are what the model itself said, so that accuracy is only agreement."""

    def __init_subclass__(cls) -> None:
        cls.kind = getattr(cls, "kind", cls.__name__)
        # What a parent says of its own sampler does not cover a new one.
        names = {"admits_every_word", "draw", "sample"}
        latest = next(vars(each) for each in cls.__mro__ if names & vars(each).keys())
        cls.admits_every_word = latest.get("admits_every_word", False)

    @property
    def sizes(self) -> tuple[int, int]:
        """How many input tokens and outputs a model needs."""
        return len(self.vocab.tokens), len(self.vocab.outputs)

    def default_architecture(self) -> dict[str, Any]:
        """The `kind` and the settings of the model that `train` makes unless told otherwise."""
        tokens, outputs = self.vocab.tokens, self.vocab.outputs
        return {
            "kind": "transformer",
            "d_vocab": len(tokens),
            "n_ctx": self.n_positions,
            "d_vocab_out": None if outputs == tokens else len(outputs),
            **self.architecture,
        }

    def default_recipe(self) -> dict[str, Any]:
        """How the task's training differs from a plain `Recipe`."""
        return {}

    def baselines(self, data: Data) -> dict[str, float]:
        """Scores of trivial predictors, to report beside a model's."""
        return {}

    @property
    def batches_differ(self) -> bool:
        """Whether each training batch has its own shape, so that inputs cannot be reshuffled."""
        return False

    @property
    def word_validity(self) -> Validity:
        """What `verify` may assume about the words that the sampler does not give."""
        if type(self).admits is not Labeller.admits:
            return "declared"
        return "all" if self.admits_every_word else "unknown"

    @property
    def word_lengths(self) -> tuple[int, ...] | None:
        """The layout's, or None if the task makes its inputs without the layout."""
        own = [getattr(type(self), m) is not getattr(Task, m) for m in ("frame", "label", "sample")]
        return None if any(own) else self.layout.lengths


def alphabet(size: int) -> tuple[str, ...]:
    """Letters while they last, else s0, s1, …

    >>> alphabet(3)
    ('a', 'b', 'c')
    """
    return tuple(chr(ord("a") + i) if size <= 26 else f"s{i}" for i in range(size))
