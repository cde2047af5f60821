"""Files of inputs: `records` reads rows, `rows` gives them ids, and `reading` makes a task."""

from models.datafile.checking import check_rows
from models.datafile.given import as_task
from models.datafile.pairs import read_pairs
from models.datafile.reading import read_task
from models.datafile.records import Record, read_records

__all__ = ["Record", "as_task", "check_rows", "read_pairs", "read_records", "read_task"]
