"""Back de Luca et al., "Positional Attention" (arXiv 2410.01686)."""

from pathlib import Path

import models
from circuits import CircuitsError, files
from interp.report import fingerprint
from interp.studies.positional import training
from interp.studies.positional.measure import Seeds, Trained, measure
from interp.studies.positional.runs import task_name
from interp.studies.study import Request, Study, StudyResult
from models.checkpoint import CONFIG
from models.sources import locate

_BUNDLED = [f"bundled:{t}-{v}" for t in ("sum", "sort") for v in ("positional", "standard")]
_TITLE = "Positional attention out of distribution"
_RECORDED = (
    "Seed 0 of the positional and standard models of sum and sort is measured now. The other "
    "models' figures were recorded by the sweeps sweeps/positional-*.toml."
)


def prepare(request: Request) -> Study:
    """`model` is a checkpoint or a folder of them; with `train`, the missing ones go there."""
    subject = {"command": "reproduce", "study": "positional-attention", "seed": request.seed}
    if request.train:
        folder = files.as_path(request.model or f"runs/positional-{request.train}-{request.seed}")
        jobs = training.plan(request.train, request.only, folder, request.seed)

        def train_and_measure() -> StudyResult:
            training.train(jobs, request.seed, request.device)
            trained, seeds = _load([job.folder for job in jobs], request.device)
            return measure(trained, request.seed, seeds)

        subject |= {"train": request.train, "models": [job.folder.name for job in jobs]}
        return Study(_TITLE, subject, [f"The models are in {folder}."], train_and_measure)
    sources: list[str] | list[Path] = _BUNDLED
    if request.model:
        folder = locate(request.model)
        sources = sorted(path.parent for path in folder.glob(f"*/{CONFIG}")) or [folder]
    (trained, seeds), default = _load(sources, request.device), not request.model
    subject["weights"] = [fingerprint(m) for _, its in trained.values() for m in its.values()]
    notices = [_RECORDED] if default else []
    return Study(_TITLE, subject, notices, lambda: measure(trained, request.seed, seeds, default))


def _load(sources: list[str] | list[Path], device: str) -> tuple[Trained, Seeds]:
    trained: Trained = {}
    seeds: Seeds = {}
    for source in sources:
        (model, task), about = models.load(source, device), models.about(source)
        if "unfinished" in about or not isinstance(task, models.Lists | models.Prices):
            raise CircuitsError(f"{source} is not a finished model of a list or price task.")
        name, variant = task_name(task.kind, task.operation), model.architecture.variant
        known, variants = trained.setdefault(name, (task, {}))
        if known != task or variants.setdefault(variant, model) is not model:
            raise CircuitsError(
                f"{source} clashes with another {name} model. Keep one of each kind."
            )
        if isinstance(about.get("seed"), int):
            seeds[name, variant] = about["seed"]
    return trained, seeds
