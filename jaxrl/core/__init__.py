"""The contracts that every layer builds on: environments, transitions, spaces and seeds."""
