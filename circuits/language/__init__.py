"""One tree of expressions, for conditions on positions, attention rules and programs."""
