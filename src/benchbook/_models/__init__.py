"""A user's model: loading it, its inputs, its engines, and the funnel."""
