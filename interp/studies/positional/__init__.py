"""Back de Luca et al., "Positional Attention" (arXiv 2410.01686)."""

from pathlib import Path

import models
from circuits import CircuitsError
from interp.report import fingerprint
from interp.studies.positional import training
from interp.studies.positional.measure import Trained, measure
from interp.studies.study import Request, Study
from models.checkpoint import CONFIG
from models.loading import locate

_BUNDLED = [f"bundled:{t}-{v}" for t in ("sum", "sort") for v in ("positional", "standard")]
_TITLE = "Positional attention out of distribution"


def prepare(request: Request) -> Study:
    """`model` is a checkpoint or a folder of them; with `train`, the missing ones go there."""
    subject = {"command": "reproduce", "study": "positional-attention", "seed": request.seed}
    if request.train:
        folder = Path(request.model or f"runs/positional-{request.train}-{request.seed}")
        jobs = training.plan(request.train, request.only, folder, request.seed)

        def train_and_measure() -> object:
            training.train(jobs, request.seed, request.device)
            return measure(_load([job.folder for job in jobs], request.device), request.seed)

        subject |= {"train": request.train, "models": [job.folder.name for job in jobs]}
        return Study(_TITLE, subject, [f"The models are in {folder}."], train_and_measure)  # type: ignore[arg-type]
    sources: list[str] | list[Path] = _BUNDLED
    if request.model:
        folder = locate(request.model)
        sources = sorted(path.parent for path in folder.glob(f"*/{CONFIG}")) or [folder]
    trained = _load(sources, request.device)
    weights = [fingerprint(model) for _, its in trained.values() for model in its.values()]
    return Study(_TITLE, subject | {"weights": weights}, [], lambda: measure(trained, request.seed))


def _load(sources: list[str] | list[Path], device: str) -> Trained:
    trained: Trained = {}
    for source in sources:
        model, task = models.load(source, device)
        finished = "unfinished" not in models.about(source)
        if not finished or not isinstance(task, models.Lists | models.Prices):
            raise CircuitsError(f"{source} is not a finished model of a list or price task.")
        name = f"price-{task.operation}" if isinstance(task, models.Prices) else task.operation
        known, variants = trained.setdefault(name, (task, {}))
        if known != task or variants.setdefault(model.architecture.variant, model) is not model:
            raise CircuitsError(
                f"{source} clashes with another {name} model. Keep one of each kind."
            )
    return trained
