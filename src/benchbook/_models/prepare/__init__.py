"""Load a model, choose its samples, and compute the outputs that engines must match."""
