"""Find the stored models, and analyses of them, from which cells can go on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from circuits import CircuitsError, files
from interp.sweep import record
from interp.sweep.analyses import ANALYSES
from interp.sweep.cell import TASK_COPY, Cell, Draft, model_key
from models.checkpoint import CONFIG, WEIGHTS
from models.weights import read_tensors


@dataclass(frozen=True)
class Stored:
    """A cell's folder that has a model."""

    place: Path
    content: record.Record

    def has(self, analysis: str) -> bool:
        whole = all((self.place / name).is_file() for name in ANALYSES[analysis].files)
        return whole and analysis in self.content["columns"]

    def serves(self, cell: Cell) -> bool:
        """Whether the model is readable, and nothing that the cell lacks needs the training."""
        if not all(self.has(name) or ANALYSES[name].measure for name in cell.analyses):
            return False
        try:
            files.read_json(self.place / CONFIG)
            read_tensors(self.place / WEIGHTS)
        except CircuitsError:
            return False
        return True

    def draft(self, cell: Cell) -> Draft:
        """What is here for this cell. If the folder is another cell's, its files are copied."""
        results, columns = self.content["results"], self.content["columns"]
        analysed = {column for its in columns.values() for column in its}
        scores = {column: value for column, value in results.items() if column not in analysed}
        kept = [name for name in cell.analyses if self.has(name)]
        measured = {name: {column: results[column] for column in columns[name]} for name in kept}
        names = [CONFIG, WEIGHTS, *(file for name in kept for file in ANALYSES[name].files)]
        if (self.place / TASK_COPY).is_file():
            names.append(TASK_COPY)
        try:
            found = {name: (self.place / name).read_bytes() for name in names}
        except OSError as error:
            raise CircuitsError(f"Cannot read {error.filename}: {error.strerror}.") from None
        unsaved = {} if self.place.name == cell.key else found
        return Draft(cell, scores, found[WEIGHTS], measured, unsaved=unsaved)


def find(folder: Path, cells: Sequence[Cell]) -> dict[str, Stored]:
    """By key, for the cells that need no training: the folder that has most of their analyses."""
    by_model: dict[str, list[Stored]] = {}
    for place in sorted(folder.glob("cells/[0-9a-f]*")) if cells else ():
        with suppress(CircuitsError):  # A damaged cell of an earlier spec must not stop this one.
            content = record.read(place / record.UNFINISHED) or record.read(place / record.RESULT)
            if content and content["results"]:
                alike = by_model.setdefault(model_key(content["settings"]), [])
                alike.append(Stored(place, content))
    found = {}
    for cell in cells:
        usable = [each for each in by_model.get(model_key(cell.settings), ()) if each.serves(cell)]
        if usable:
            found[cell.key] = max(usable, key=lambda each: _merit(each, cell))
    return found


def _merit(stored: Stored, cell: Cell) -> tuple[int, bool]:
    return sum(map(stored.has, cell.analyses)), stored.place.name == cell.key
