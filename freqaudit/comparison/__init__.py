"""Sets finished audits side by side."""
