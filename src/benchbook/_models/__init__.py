"""The model commands, and all that knows about a user's model."""
