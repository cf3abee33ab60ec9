"""What every layer needs: errors, limits, files, digests and devices."""
