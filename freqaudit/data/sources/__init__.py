"""Finds a dataset's splits, however it is stored."""
