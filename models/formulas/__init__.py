"""The counting logic's formulas, and the task that one defines. `models.logic` compiles them.

They lie below the compiler, since a checkpoint may name such a task.
"""
