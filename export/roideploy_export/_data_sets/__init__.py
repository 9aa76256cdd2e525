"""Data sets: reading their annotations, matching a model to them, and scoring it."""
