"""Trains and scores agents, for one seed or many. It knows no files."""
