"""The checker that enforces every annotation of the source, tensor shapes included, in tests."""

from beartype import BeartypeConf, beartype

# An int is a float, as in mypy. Random sampling of containers would advance the global state.
typechecked = beartype(conf=BeartypeConf(is_pep484_tower=True, is_random=False))
