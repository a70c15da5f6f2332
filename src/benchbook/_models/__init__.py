"""A user's model: loading it, its inputs, and its forms."""
