"""Check a model on every input of its task, or search for inputs that it gets wrong."""

import lazy_loader

# Each name is imported on first use, from where __init__.pyi says.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

__all__ = ["Verification", "exhaustive", "search"]
