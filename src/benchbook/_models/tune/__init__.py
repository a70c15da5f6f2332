"""``tune``: search for the fastest variant of a model that keeps its answers, and ship it."""
