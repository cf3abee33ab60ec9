"""Turns `--time` or `--within` into an ordinary sample size and settings, without looking at any result."""
