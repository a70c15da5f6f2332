"""Check a model's outputs, and count how many of its answers stay the same."""
