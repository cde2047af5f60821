"""Ours beside plain TransformerLens: `python -m benchmarks`."""
