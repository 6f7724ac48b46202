"""What every other layer builds on: environments, transitions, spaces and seeds."""
