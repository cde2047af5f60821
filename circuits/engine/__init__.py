"""Running a model: an intervention goes in, an evaluator applies it, and a result comes out."""
