"""What the search learnt of each part, so that a program that fails still teaches."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass

import torch

from circuits.language.program import Program
from circuits.language.tree import substitute
from circuits.language.variables import Variable
from circuits.program.lines import turn
from circuits.program.sample import Mask, Sample, overwrite
from circuits.program.search.heads import some_cells
from circuits.program.search.outputs import Outputs
from circuits.program.search.pool import bare
from circuits.program.search.pruning import Pruning
from circuits.program.search.reading import Reading
from circuits.rules.alphabet import Alphabet
from circuits.table import percent, ranges

_CELLS, _LISTED, _LONGEST = 3000, 8, 200  # names; characters
_WORTH_SAYING = 0.05  # of a part's output


@dataclass(frozen=True)
class Account:
    """A head or an MLP that the answers need, measured on the search's own inputs.

    It is needed at the `positions`, and `reads` the embedding and these earlier parts. Of what it
    writes there beyond what the token and the position predict, the program's variables up to it
    explain the share `explained`. Of the other expressions that were found, `best` adds most, the
    share `added`; that is seen, and not tested.

    >>> print(Account("L1H0", "positions 9 to 12", ("L0.mlp",), 0.4, None, 0.0))
    L1H0 is needed at positions 9 to 12, and reads the embedding and L0.mlp. The program's ...
    """

    part: str
    positions: str
    reads: tuple[str, ...]
    explained: float
    best: str | None
    added: float

    def __str__(self) -> str:
        *others, last = "the embedding", *self.reads
        reads = f"{', '.join(others)} and {last}" if others else last
        said = (
            f"{self.part} is needed at {self.positions}, and reads {reads}. The program's "
            f"variables explain {percent(self.explained, 0)} of what it writes there, beyond the "
            "token and the position, and leave out the rest."
        )
        if self.best is None:
            return f"{said} Nothing else that was found explains much more."
        return f"{said} The best other line, untested, adds {percent(self.added, 0)}: {self.best}"


def accounts(program: Program, reading: Reading) -> Iterator[Account]:
    sample, pruning = reading.sample, reading.pruning
    lines = [variable for variable in program.variables if variable.sites]
    for part in pruning.needed:
        cells = pruning.cells(part, sample)
        mask = some_cells(cells, _CELLS)
        outputs = Outputs.at(sample, mask, {part: (sample.read(part)[0], cells)}, reading.alphabet)
        varies = outputs.left > 0
        own = [line for line in lines if min(map(turn, line.sites)) <= turn(part)]
        columns = [sample.values(line)[mask] for line in own]
        # Many vectors explain some of anything: as much as they do of shuffled cells.
        chance = copy(outputs)
        order = torch.randperm(int(mask.sum()), generator=torch.Generator().manual_seed(0))
        chance.take_out([column[order] for column in columns])
        outputs.take_out(columns)
        share = max(0.0, 1 - outputs.left / chance.left) if varies and chance.left else 1.0
        others = [v for v, offer in reading.pool.items() if _may_serve(v, offer.explained, part)]
        best, added = None, 0.0
        if others:
            most, index = outputs.explained([sample.values(v)[mask] for v in others]).max(0)
            if most >= _WORTH_SAYING:
                best, added = _text(others[int(index)], program), float(most)
        reads = tuple(_senders(part, pruning))
        positions = _positions(cells, sample, reading.alphabet)
        yield Account(part, positions, reads, share, best, added)


def _may_serve(variable: Variable, explained: dict[str, float], part: str) -> bool:
    """A head's own offers; and for an MLP, those of every part up to it."""
    return (
        part in explained
        if not part.endswith(".mlp")
        else turn(min(explained, key=turn)) <= turn(part)
    )


def _text(variable: Variable, program: Program) -> str:
    """In the program's names where it has them."""
    names = {bare(own): own for own in program.variables}
    text = str(substitute(bare(variable), {e: v for e, v in names.items() if e != bare(variable)}))
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"


def _senders(part: str, pruning: Pruning) -> Iterator[str]:
    """The earlier parts without whose edge into it the answers change."""
    trial, layer = pruning.trial, turn(part)[0]
    for sender in pruning.needed:
        if turn(sender) < turn(part if part.endswith(".mlp") else f"L{layer}.resid_pre"):
            without = trial.under([pruning.removal(sender)], part)
            edit = overwrite(part, without, trial.data.unpadded)
            if trial.agreement(trial.answer([edit])) < pruning.settings.pruning_keeps:
                yield sender


def _positions(cells: Mask, sample: Sample, alphabet: Alphabet) -> str:
    if alphabet.fixed_layout:
        used = cells.any(0).nonzero()[:, 0].tolist()
        return f"position{'s' * (len(used) > 1)} {ranges(used)}"
    if not (cells & ~sample.scored).any():
        return "the answers' positions"
    names = [sample.vocab.tokens[i] for i in sample.data.tokens[cells].unique().tolist()]
    if len(names) > _LISTED or len(names) == len(alphabet.tokens):
        return "most positions"
    return f"the token{'s' * (len(names) > 1)} {', '.join(map(repr, names))}"
