"""What ablating and patching share: taking activations from other inputs."""

from collections.abc import Callable, Sequence

from torch import Tensor

from circuits.data import Data
from circuits.data.alignment import Alignment
from circuits.data.rows import Index
from circuits.engine.intervention import Context, Intervention, Plan
from circuits.errors import CircuitsError
from circuits.model.sites import Site


def copy_plans(
    sites: Sequence[Site],
    source: Callable[[Index], Data],
    alignment: Alignment = Alignment.START,
) -> list[Plan]:
    def copy(x: Tensor, context: Context) -> Tensor:
        return context.source[context.site]

    return [Plan(site, copy, source, (site,), alignment=alignment, neutral=True) for site in sites]


def align(intervention: Intervention, data: Data, other: Data, remedy: str = "") -> Alignment:
    """How the positions of `other` stand for those of `data`, or an error if they cannot."""
    alignment = intervention.at.alignment.between(data, other)
    unpadded = not (data.padded or other.padded)
    check_alike(data, other, alignment is Alignment.START and unpadded, remedy)
    return alignment


def check_keys_line_up(intervention: Intervention, aligned: bool) -> None:
    """A row of attention means something only where its keys are the same positions."""
    if not aligned and any(site.part == "pattern" for site in intervention.sites):
        raise CircuitsError(
            f"[{intervention}] would move attention between positions whose keys do not line up. "
            "Use the head's output, or inputs of one length."
        )


def one_layout(data: Data, other: Data) -> bool:
    """Whether all these inputs fill the same columns, and are answered in the same ones."""
    if data.padded or other.padded or data.tokens.shape[1] != other.tokens.shape[1]:
        return False
    example = data.answer_positions[:1].cpu()
    return all(bool((each.answer_positions.cpu() == example).all()) for each in (data, other))


def check_alike(data: Data, other: Data, lengths: bool = True, remedy: str = "") -> None:
    """Refuse to take activations from inputs whose positions or tokens mean something else."""
    ours, theirs = data.tokens.shape[1], other.tokens.shape[1]
    if lengths and ours != theirs:
        raise CircuitsError(
            f"The inputs have {ours} positions, but the reference inputs have {theirs}. "
            f"Use the same length{remedy}."
        )
    if data.vocab and other.vocab and data.vocab.tokens != other.vocab.tokens:
        raise CircuitsError("The inputs and the reference inputs have different vocabularies.")


def check_paired(data: Data, source: Data, alignment: Alignment = Alignment.START) -> None:
    """Refuse twins that do not pair up with the inputs, row by row."""
    check_alike(data, source, lengths=False)
    if len(data) != len(source):
        raise CircuitsError(
            f"Patching pairs inputs row by row, but there are {len(data):,} inputs and "
            f"{len(source):,} to patch from. For random pairs, use ablate.resample."
        )
    ours, theirs = (alignment.counts(each).cpu() for each in (data, source))
    # Bare tokens of the same width may be padded too, without saying so.
    undeclared = source.plain and data.padded and data.tokens.shape == source.tokens.shape
    if (alignment is not Alignment.END or undeclared) and not ours.equal(theirs):
        row = int((ours != theirs).nonzero()[0])
        what = "answers" if alignment is Alignment.ANSWER else "positions"
        raise CircuitsError(
            f"Input {row} has {int(ours[row])} {what} and its twin {int(theirs[row])}. Give "
            "twins the same length, with their padding declared, or patch at where.ANSWER."
        )
