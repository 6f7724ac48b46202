"""What a run shows: scores, loggers, curves and games."""
