"""Timing, worker processes, sweeps and their store."""
