"""What an answer is: a class, a set of classes, or a real number.

A target knows what is right and what the loss is, so that analyses need not. Its methods work
over any leading axes, and what they give where there is no answer means nothing.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from circuits.errors import CircuitsError

__all__ = ["ANY_OF", "CLASS", "LIKELY_SET", "NO_ANSWER", "NUMBER", "POSITIVE_SET", "Target"]

NO_ANSWER = -100
CLOSE = 0.05  # absolute plus relative, for a real-valued answer to count as right

Logits = Float[Tensor, "*any output"]
Answers = Shaped[Tensor, "..."]
Scores = Float[Tensor, "*any"]
Verdicts = Bool[Tensor, "*any"]


@dataclass(frozen=True, repr=False)
class Target(ABC):
    """How outputs are judged against answers. `Data` picks one from the form of its answers."""

    description: ClassVar[str]
    blank: ClassVar[float] = NO_ANSWER
    """What stands where there is no answer."""
    by_input: ClassVar[bool] = False
    """Whether accuracy counts whole inputs, and not single answers."""

    def __repr__(self) -> str:
        return self.description

    def answered(self, answers: Answers) -> Bool[Tensor, "..."]:
        return answers != NO_ANSWER

    @abstractmethod
    def check(self, answers: Answers, outputs: int) -> None:
        """Refuse answers that a model with this many outputs could never give."""

    def predict(self, logits: Logits) -> Answers:
        return argmax(logits)

    def as_answers(self, logits: Logits) -> Answers:
        """The model's own answers, in the form of true ones."""
        return self.predict(logits)

    @abstractmethod
    def right(self, logits: Logits, answers: Answers) -> Verdicts: ...

    def same(self, logits: Logits, other: Logits) -> Verdicts:
        """Whether two runs give the same answer."""
        return self.right(logits, self.as_answers(other))

    @abstractmethod
    def log_probability(self, logits: Logits, answers: Answers) -> Scores: ...

    def loss(self, logits: Logits, answers: Answers) -> Scores:
        return -self.log_probability(logits, answers)

    @abstractmethod
    def margin(self, logits: Logits, answers: Answers) -> Scores:
        """How far the logits are from a wrong answer; negative if they give one."""

    def kl(self, logits: Logits, baseline: Logits) -> Scores:
        ours, theirs = logits.log_softmax(-1), baseline.log_softmax(-1)
        return (theirs.exp() * (theirs - ours)).sum(-1)

    def name(self, answer: Answers, outputs: Sequence[str]) -> Any:
        """One answer or prediction as JSON: an output's name, a list of them, or a number."""
        if answer.ndim:
            return [outputs[i] for i in (answer > 0).nonzero()[:, 0].tolist()]
        return outputs[int(answer)]


class _Class(Target):
    description = "the largest logit"

    def check(self, answers: Answers, outputs: int) -> None:
        if (highest := int(answers.max())) >= outputs:
            raise CircuitsError(
                f"The answer {highest} is not one of the model's outputs (0 to {outputs - 1})."
            )

    def right(self, logits: Logits, answers: Answers) -> Verdicts:
        return self.predict(logits) == answers

    def log_probability(self, logits: Logits, answers: Answers) -> Scores:
        return logits.log_softmax(-1).gather(-1, answers.clamp(min=0)[..., None])[..., 0]

    def margin(self, logits: Logits, answers: Answers) -> Scores:
        truth = answers.clamp(min=0)[..., None]
        return logits.gather(-1, truth)[..., 0] - logits.scatter(-1, truth, -torch.inf).amax(-1)


class _Number(Target):
    description = "a number within 0.05, absolute plus relative"
    blank = math.nan
    by_input = True

    def answered(self, answers: Answers) -> Bool[Tensor, "..."]:
        return ~answers.isnan()

    def check(self, answers: Answers, outputs: int) -> None:
        if outputs != 1:
            raise CircuitsError(
                f"These answers are real numbers, but the model has {outputs} outputs, not one. "
                "Give output ids as integers."
            )

    def predict(self, logits: Logits) -> Answers:
        return logits[..., 0]

    def right(self, logits: Logits, answers: Answers) -> Verdicts:
        return (logits[..., 0] - answers).abs() <= CLOSE * (1 + answers.abs())

    def loss(self, logits: Logits, answers: Answers) -> Scores:
        return (logits[..., 0] - answers).square()

    def log_probability(self, logits: Logits, answers: Answers) -> Scores:
        raise CircuitsError("Real-valued answers have no probability.")

    def margin(self, logits: Logits, answers: Answers) -> Scores:
        raise CircuitsError("Real-valued answers have no margin.")

    def kl(self, logits: Logits, baseline: Logits) -> Scores:
        raise CircuitsError("Real-valued answers have no KL divergence.")

    def name(self, answer: Answers, outputs: Sequence[str]) -> Any:
        return float(answer)


class SetTarget(Target):
    """An answer has 1 for each output of the set and 0 for the others; it may stop early."""

    def answered(self, answers: Answers) -> Bool[Tensor, "..."]:
        return answers[..., 0] != NO_ANSWER

    def check(self, answers: Answers, outputs: int) -> None:
        if answers.shape[-1] > outputs:
            raise CircuitsError(
                f"The sets of answers range over {answers.shape[-1]} outputs; "
                f"the model has {outputs}."
            )

    def right(self, logits: Logits, answers: Answers) -> Verdicts:
        return (self.predict(logits) == _members(answers, logits)).all(-1)

    def log_probability(self, logits: Logits, answers: Answers) -> Scores:
        return logits.log_softmax(-1).where(_members(answers, logits), -torch.inf).logsumexp(-1)


class _PositiveSet(SetTarget):
    description = "exactly the outputs with a positive logit"

    def predict(self, logits: Logits) -> Answers:
        return logits > 0

    def log_probability(self, logits: Logits, answers: Answers) -> Scores:
        return logsigmoid(logits.where(_members(answers, logits), -logits)).sum(-1)

    def margin(self, logits: Logits, answers: Answers) -> Scores:
        return logits.where(_members(answers, logits), -logits).amin(-1)

    def kl(self, logits: Logits, baseline: Logits) -> Scores:
        ours, theirs = (logsigmoid(torch.stack([x, -x])) for x in (logits, baseline))
        return (theirs.exp() * (theirs - ours)).sum((0, -1))


class _LikelySet(SetTarget):
    description = "exactly the outputs with at least half the largest probability"

    def _above_half(self, logits: Logits) -> Logits:
        return logits - logits.amax(-1, keepdim=True) + math.log(2)

    def predict(self, logits: Logits) -> Answers:
        return self._above_half(logits) >= 0

    def loss(self, logits: Logits, answers: Answers) -> Scores:
        members = _members(answers, logits)
        return -(logits.log_softmax(-1) * members).sum(-1) / members.sum(-1).clamp(min=1)

    def margin(self, logits: Logits, answers: Answers) -> Scores:
        lead = self._above_half(logits)
        return lead.where(_members(answers, logits), -lead).amin(-1)


class _AnyOf(SetTarget):
    description = "the largest logit, which may be any of a set"

    def as_answers(self, logits: Logits) -> Answers:
        return self.predict(logits)[..., None] == torch.arange(logits.shape[-1]).to(logits.device)

    def right(self, logits: Logits, answers: Answers) -> Verdicts:
        return _members(answers, logits).gather(-1, self.predict(logits)[..., None])[..., 0]

    def margin(self, logits: Logits, answers: Answers) -> Scores:
        members = _members(answers, logits)
        inside, outside = (logits.where(mask, -torch.inf).amax(-1) for mask in (members, ~members))
        return inside - outside


def _members(answers: Answers, logits: Logits) -> Bool[Tensor, "*any output"]:
    return pad(answers > 0, (0, logits.shape[-1] - answers.shape[-1]))


def argmax(logits: Logits, among: Any = slice(None)) -> Int[Tensor, "*any"]:
    if not logits.is_cpu or logits.ndim < 2:
        return logits[..., among].argmax(-1)
    # On short rows, NumPy is several times quicker.
    plain = logits if logits.dtype == torch.float64 else logits.float()
    return torch.from_numpy(plain.detach().numpy()[..., among].argmax(-1))


CLASS: Target = _Class()
"""An answer is one output's id, and the largest logit must be that output's."""
NUMBER: Target = _Number()
"""An answer is a real number, which the model's one output must be close to."""
POSITIVE_SET: Target = _PositiveSet()
"""An answer is a set: exactly its outputs must have a positive logit. The default for sets."""
LIKELY_SET: Target = _LikelySet()
"""An answer is a set: exactly its outputs must have half the largest probability, or more."""
ANY_OF: Target = _AnyOf()
"""An answer is a set, and the largest logit may be any of its outputs."""
