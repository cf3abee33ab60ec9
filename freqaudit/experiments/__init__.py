"""Runs a plugin's experiment, which trains networks of its own, and gives it the usual run folder."""
