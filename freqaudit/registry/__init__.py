"""Finds the installed plugins, and applies the user's settings to their probes."""
