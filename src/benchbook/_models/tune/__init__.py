"""``tune``: search for the fastest form of a model that keeps its answers, and ship it."""
