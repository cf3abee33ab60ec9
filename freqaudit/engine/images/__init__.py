"""Reads and checks the sample, and loads it as probes see it."""
