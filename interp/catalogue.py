"""The studies by name. Help lists them, and a slip is refused, without importing any."""

from circuits.errors import CircuitsError

STUDY_MODULES = {
    "unique-count": "interp.studies.unique_count",
    "histogram": "interp.studies.histogram",
    "counting-logic": "interp.studies.counting_logic",
    "positional-attention": "interp.studies.positional",
}


def check_study(name: str) -> None:
    if name not in STUDY_MODULES:
        raise CircuitsError(f"Unknown study {name!r}; the studies are {', '.join(STUDY_MODULES)}.")
