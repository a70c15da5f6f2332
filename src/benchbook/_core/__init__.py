"""Statistics, the output check, the machine description and result records."""
