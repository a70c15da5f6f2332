"""``benchbook run``: check and time models on several engines."""
