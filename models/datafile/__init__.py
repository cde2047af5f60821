"""Files of inputs: `records` reads rows, `rows` gives them ids, and `reading` makes a task."""

import lazy_loader

# Each name is imported on first use, from where __init__.pyi says.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

__all__ = ["Record", "as_task", "check_rows", "read_pairs", "read_records", "read_task"]
