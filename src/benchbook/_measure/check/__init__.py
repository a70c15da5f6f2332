"""The output check, and the checks that a call does the work that was asked for."""
