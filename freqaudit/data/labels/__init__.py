"""Matches a dataset's classes to a model's outputs."""
