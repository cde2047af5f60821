"""Variables in activations: whether a site holds one, how, and whether the model uses it."""
