"""What the commands do with a model and its engines."""
