"""Check candidates and time them, and measure the machine's limits."""
