"""Models with hand-set weights, whose circuits are known. They are constructions, not evidence."""
