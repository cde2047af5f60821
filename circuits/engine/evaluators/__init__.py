"""How `run` evaluates a model. Private: hooks define the result, and the others must agree."""
