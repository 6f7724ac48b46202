"""Takes a config to a run folder. docs/development.md follows one run through the modules."""
