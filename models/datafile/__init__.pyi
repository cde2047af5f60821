from .checking import check_rows as check_rows
from .given import as_task as as_task
from .pairs import read_pairs as read_pairs
from .reading import read_task as read_task
from .records import Record as Record
from .records import read_records as read_records
