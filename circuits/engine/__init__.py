"""How `run` evaluates a model. Private: hooks define the result, and `fast` must agree."""
