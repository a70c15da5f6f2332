"""Results from other runs and machines: reading them, and setting them side by side."""
