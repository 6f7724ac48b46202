"""Weights & Biases and MLflow, as loggers."""
