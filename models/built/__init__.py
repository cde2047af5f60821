"""Models with hand-set weights, whose circuits are known. They are constructions, not evidence."""

from models.built import histogram as constructions  # noqa: F401
from models.built import pcoc  # noqa: F401
