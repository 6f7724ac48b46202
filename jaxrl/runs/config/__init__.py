"""Reads and checks a config, and builds the agents that it describes."""
