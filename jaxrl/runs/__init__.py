"""Configs, run folders, checkpoints, logs and pictures: the only layer that does I/O."""
