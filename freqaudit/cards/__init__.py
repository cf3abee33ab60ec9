"""Puts a section into a model card, and reads it out again. Editing needs neither the model nor torch."""
