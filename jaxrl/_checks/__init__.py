"""Checks on settings, shapes and names, whose errors name the cause. None of it is public."""
