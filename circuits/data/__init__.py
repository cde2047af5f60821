"""Inputs with their answers, their vocabulary and a record of where they came from."""

from circuits.data.inputs import Data, Inputs, as_data
from circuits.data.task import Task
from circuits.targets import NO_ANSWER

__all__ = ["NO_ANSWER", "Data", "Inputs", "Task", "as_data"]
