"""Runs probes over a sample: ranks, batches, sweeps and the checks that come before them."""
