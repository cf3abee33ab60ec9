"""Turns results into a model-card section, figures and a run's folder. Needs neither the model nor torch."""
