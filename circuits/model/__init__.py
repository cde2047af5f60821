"""One checked view of a model. Nothing outside this package knows a backend's names."""

from circuits.model.adapter import Adapter
from circuits.model.backend import Model

__all__ = ["Adapter", "Model"]
