"""``benchbook generate``: how fast a language model writes, and what quantizing costs it."""
