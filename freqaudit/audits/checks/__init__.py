"""Checks on the clean predictions, which catch a wrong set-up before the probes turn it into numbers."""
