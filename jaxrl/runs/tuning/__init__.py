"""Searches for good settings: Optuna draws them, and batches of trials train together."""
