"""The workflow of an audit. Start with `single.py`, which reads from top to bottom."""
