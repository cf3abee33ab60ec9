"""The machinery beneath audits and experiments. It knows of neither."""
