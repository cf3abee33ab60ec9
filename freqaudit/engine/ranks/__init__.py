"""Starts the processes, and keeps them in step."""
