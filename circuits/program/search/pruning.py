"""Find the heads and MLPs whose knowledge of other positions the answers need."""

from circuits.engine.intervention import Intervention
from circuits.program import forcing
from circuits.program.sample import Sample
from circuits.program.search.clock import Clock

_KEPT = 0.97  # of the inputs must keep every answer


def needed(trial: Sample, reference: Sample, clock: Clock) -> list[str]:
    """Reduce parts one after another, the most harmless first, while the answers stay."""
    parts = forcing.parts(trial)
    reference.read(*parts)  # In one pass.
    edits, alone = {}, {}
    for part in clock.while_time(parts):
        edits[part] = forcing.reduced(part, [], trial, reference)
        alone[part] = trial.agreement(trial.answer([edits[part]]))
    gone: dict[str, Intervention] = {}
    for part in clock.while_time(sorted(alone, key=lambda part: -alone[part])):
        if alone[part] < _KEPT:
            break
        if not gone or trial.agreement(trial.answer([*gone.values(), edits[part]])) >= _KEPT:
            gone[part] = edits[part]
    return [part for part in parts if part not in gone]
