"""The dense evaluator: a model's forward pass in plain, differentiable torch.

`run` and the trainer use it where it applies. Call it yourself for gradients.
"""

from circuits.dense.gradients import logits, obstacle

__all__ = ["logits", "obstacle"]
