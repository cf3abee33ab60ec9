"""Takes a probe over the sample in batches, and stores what is done."""
