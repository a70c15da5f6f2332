"""A model's inputs: read from a user's files, prepared from texts or images, or generated."""
