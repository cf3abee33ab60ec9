"""Turns `--time` or `--within` into an ordinary sample size and settings. No result has any part in the choice."""
