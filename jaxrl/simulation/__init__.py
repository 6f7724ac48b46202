"""Stepping many instances, running policies in them, and counting what happens."""
