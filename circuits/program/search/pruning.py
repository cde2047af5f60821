"""Find the heads and MLPs whose knowledge of other positions the answers need."""

from functools import partial

from circuits.engine.intervention import Intervention
from circuits.program.hypothesis import keeping, parts_of
from circuits.program.sample import Sample
from circuits.program.search.clock import Clock
from circuits.program.search.settings import SearchSettings


def needed(trial: Sample, reference: Sample, clock: Clock, settings: SearchSettings) -> list[str]:
    """The parts that are left after reducing each in turn, the most harmless first."""
    parts = parts_of(trial.model)
    reference.read(*parts)  # In one pass.
    edits, alone = {}, {}
    for part in clock.while_time(parts):
        (edits[part],) = keeping(trial, reference, part, partial(Sample.live, site=part))
        alone[part] = trial.agreement(trial.answer([edits[part]]))
    gone: dict[str, Intervention] = {}
    for part in clock.while_time(sorted(alone, key=lambda part: -alone[part])):
        if alone[part] < settings.pruning_keeps:
            break
        together = [*gone.values(), edits[part]]
        if not gone or trial.agreement(trial.answer(together)) >= settings.pruning_keeps:
            gone[part] = edits[part]
    return [part for part in parts if part not in gone]
