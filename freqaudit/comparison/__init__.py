"""Compares finished runs on one sample. Start with `comparison.py`."""
