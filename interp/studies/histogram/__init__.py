"""Behrens, Biggio and Zdeborová, "Counting in Small Transformers" (arXiv 2407.11542)."""

import models
from circuits import CircuitsError
from interp.report import fingerprint
from interp.studies.histogram.measure import TRAINED, measure
from interp.studies.study import Request, Study


def prepare(request: Request) -> Study:
    """A model given by the user stands in for the bundled one with the same mixer."""
    loaded = {role: models.load(f"bundled:{b}", request.device) for role, b in TRAINED.items()}
    notices, given = [], []
    if request.model:
        model, task = models.load(request.model, request.device)
        spec = getattr(model, "architecture", None)
        role = spec.mixer if isinstance(spec, models.Mixer) else None
        if (
            role not in loaded
            or task != loaded[role][1]
            or model.cfg.n_layers * model.cfg.n_heads > 1
        ):
            raise CircuitsError(
                "This study takes a +sftm mixer with one layer and one head, for 32 letters and "
                f"length 10, which {request.model} is not."
            )
        loaded[role] = model, task
        given.append(role)
        notices.append(f"{request.model} stands in for the bundled {role} model.")
    weights = [fingerprint(model) for model, _ in loaded.values()]
    return Study(
        "Counting in small transformers: the paper's claims",
        {"command": "reproduce", "study": "histogram", "weights": weights, "seed": request.seed},
        notices,
        lambda: measure(loaded, request.seed, given),
    )
