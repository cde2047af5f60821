"""Give each variable its positions: where the answers need it, or its heads attend as it says."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import torch

from circuits.language.attention import Keys
from circuits.language.expr import TRUE, Expr, all_of, key, operands
from circuits.language.gathers import EARLIER, Gather, seen
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.loops import equal_to
from circuits.language.program import Program
from circuits.language.tree import substitute
from circuits.language.values import NAME, NOTHING, TRUTH
from circuits.language.variables import Variable
from circuits.program import forcing
from circuits.program.clock import tick
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import Line, turn
from circuits.program.sample import Mask, Sample
from circuits.program.search.heads import is_place
from circuits.program.search.pruning import Pruning
from circuits.rules.alphabet import FEW, Alphabet, after

_FAINT = 0.5  # of the attention that a line's keys get where they get most
_SOME, _MANY = 0.05, 0.3  # of the cells, to be worth a condition; and one on another variable
_LISTED = 3  # symbols; a longer list is mostly an accident of the sample
_RARELY = 0.002  # of inputs, that it may lose


def narrowed(program: Program, sample: Sample, alphabet: Alphabet, pruning: Pruning) -> Program:
    """From the last line to the first, since a line's positions decide where its inputs matter."""
    for name in reversed([variable.name for variable in program.variables if variable.sites]):
        hypothesis = Hypothesis(program, sample, sample)
        line = hypothesis.line(name)
        cells = hypothesis.cells([line], sample)
        options = [
            option
            for divider in _dividers(hypothesis, line, alphabet)
            for option in _divided(hypothesis, line, divider, cells, pruning)
        ]
        where = min(options, key=lambda test: int(sample.values(test)[cells].sum()), default=TRUE)
        if alphabet.fixed_layout and POSITION not in where.below():
            where = _positions(cells & sample.values(where), sample) & where
        if where != TRUE and cells.any():
            program = substitute(
                program, {line.variable: replace(line.variable, where=line.variable.where & where)}
            )
    return program


def pinned(program: Program, sample: Sample) -> Program:
    """A key that is needed from one position only is named by its own position."""
    hypothesis, changed = Hypothesis(program, sample, sample), {}
    for gather in (step for step in program.answer.below() if isinstance(step, Gather)):
        cells = hypothesis.needed(gather, sample)
        if len(sample.values(POSITION)[cells].unique()) == 1:
            tests = operands("or", gather.keys.where)
            named = [equal_to(test, POSITION) for test in tests if is_place(Keys(test))]
            places = [sample.values(place)[cells][0] for place in named if place is not None]
            if len(places) == len(tests):
                fixed = [key(POSITION).eq(int(place)) for place in sorted(places)]
                changed[gather] = replace(gather, keys=Keys(reduce(or_, fixed)))
    return substitute(program, changed)


def _dividers(hypothesis: Hypothesis, line: Line, alphabet: Alphabet) -> list[Expr]:
    first = min(map(turn, line.variable.sites))
    earlier = [
        other.variable
        for other in hypothesis.lines
        if max(map(turn, other.variable.sites)) < first and other.variable.type in (NAME, TRUTH)
    ]
    layout = [POSITION] if alphabet.fixed_layout else []
    for separator in () if alphabet.fixed_layout else alphabet.separators:
        layout += [after(separator), seen(key(TOKEN).eq(separator) & EARLIER)]
    return [*layout, TOKEN, *earlier]


def _divided(
    hypothesis: Hypothesis, line: Line, divider: Expr, cells: Mask, pruning: Pruning
) -> Iterator[Expr]:
    """The divider's values but those at which neither the program nor the heads use the line."""
    sample, variable, values = hypothesis.sample, line.variable, hypothesis.sample.values
    kinds = {
        level: cells & (values(divider) == level)
        for level in values(divider)[cells].unique().tolist()
    }
    if len(kinds) > FEW:  # Then only the special tokens are told from the symbols.
        ids = sample.vocab.ids(sample.alphabet.special) if divider == TOKEN else []
        kinds = {level: kind for level, kind in kinds.items() if level in ids}
    needed = torch.stack([pruning.cells(head, sample) for head in line.heads]).any(0)
    mass, has_key = needed.float(), cells
    if line.carrying:
        keys = forcing.keys_of(hypothesis, line, sample)
        patterns = sample.read(*(f"{head}.pattern" for head in line.heads))
        mass = needed * torch.stack([(pattern * keys).sum(2) for pattern in patterns]).amax(0)
        has_key = keys.any(2)
    means = {
        level: float(mass[kind & has_key].mean().nan_to_num()) for level, kind in kinds.items()
    }
    best = max([float(mass[has_key].mean()), *means.values()])
    dropped: list[float] = []
    gone = torch.zeros_like(cells)
    for level in (level for level, mean in means.items() if mean < _FAINT * best):
        tick()
        without = values(variable).where(~(gone | kinds[level]), NOTHING[variable.type])
        changed = values.given({variable: without})(hypothesis.program.answer)
        lost = (sample.differs(changed) & ~sample.differs(values(hypothesis.program.answer))).any(1)
        if lost.double().mean() <= _RARELY:
            dropped, gone = [*dropped, level], gone | kinds[level]
    least = _MANY if isinstance(divider, Variable) else _SOME
    if not least * cells.sum() <= gone.sum() < cells.sum():
        return
    if divider == POSITION:
        yield _positions(cells & ~gone, sample)
    elif divider.type == TRUTH:
        yield ~divider if dropped[0] else divider
    else:
        kept = values(divider)[cells & ~gone].unique().tolist()
        names = [*map(sample.codes.decode, min(kept, dropped, key=len))]
        if len(set(names) - set(sample.alphabet.special)) <= _LISTED:
            yield divider.among(*names) if len(kept) <= len(dropped) else ~divider.among(*names)


def _positions(cells: Mask, sample: Sample) -> Expr:
    """A condition for the positions of these cells. It is open at the ends that the inputs have."""
    used: Sequence[int] = cells.any(0).nonzero()[:, 0].tolist()
    if not used:
        return TRUE
    if len(used) == 1:
        return POSITION.eq(used[0])
    tests = [used[0] <= POSITION] if used[0] > 1 else []
    tests += [used[-1] >= POSITION] if used[-1] < sample.data.longest - 1 else []
    holes = [position for position in range(used[0], used[-1]) if position not in used]
    if len(holes) >= len(used) / 2:
        return POSITION.among(*used)
    return all_of(TRUE, *tests, *([~POSITION.among(*holes)] if holes else []))
