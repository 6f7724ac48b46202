"""What a run shows: loggers, tables, curves and games."""
