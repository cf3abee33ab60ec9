"""All that a plugin's author reads. Nothing here knows of ranks, stored work or reports."""
