"""Loads classifiers and wraps them so that they take pixels."""
