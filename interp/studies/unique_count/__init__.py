"""The post that explains the released distinct-symbol counter."""

import models
from circuits import CircuitsError
from circuits.runtime.progress import notice
from interp.report import fingerprint
from interp.report.wording import caveats
from interp.studies.study import Request, Study
from interp.studies.unique_count.measure import measure
from models.loading import check_device
from models.sources import locate

RELEASED, STAND_IN = "andyrdt/05_2026_puzzle_1", "bundled:unique-count-built"
_ONE_MODEL = "Every figure is of this one model, and none is a mean over training seeds."


def prepare(request: Request) -> Study:
    name, notices = request.model or RELEASED, []
    check_device(request.device)
    try:
        folder = locate(name)
    except CircuitsError as error:
        if request.model:
            raise
        name, folder = STAND_IN, locate(STAND_IN)
        notices.append("The released model could not be had, so this runs on unique-count-built.")
        notice(f"{notices[0]} {error}")
    model, task = models.load(folder, request.device)
    if not isinstance(task, models.UniqueCount):
        raise CircuitsError(f"This study needs a unique-count model; {name} is for {task.kind}.")
    subject = {"command": "reproduce", "study": "unique-count", "weights": fingerprint(model)}
    return Study(
        f"The post's claims, measured on {name.removeprefix('bundled:')}",
        subject | {"seed": request.seed},
        [*notices, *caveats(models.about(folder)), _ONE_MODEL],
        lambda: measure(model, task, request.seed),
    )
